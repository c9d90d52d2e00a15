"""A text tower around any transformers encoder."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

from medkco.data.batching.static_tokens import PackedTokens
from medkco.data.batching.tokens import Tokens
from medkco.errors import InputError
from medkco.models.optimizations.packing import PackingLayout, group_by_length
from medkco.models.towers.base import TextTower
from medkco.objective.similarity import pad_tokens
from medkco.settings.pretraining import TextPooling

type _Projection = Callable[[Tensor], Tensor]

# The overhead of one more encoder pass, as the number of tokens that take the same time.
_CPU_PASS_COST, _GPU_PASS_COST = 384, 8192
# These accept an additive 4-D mask. transformers inspects a 2-D mask for padding, which
# synchronizes with the GPU.
_ADDITIVE_MASK_MODEL_TYPES = ("bert", "distilbert", "roberta", "xlm-roberta")


class TransformersTextTower(TextTower):
    """A transformers encoder, mean pooling and a linear projection.

    Padding does not affect the result.

    Args:
        encoder: A transformers model without a task head.
        embedding_dim: The output dimension of the projection.
        per_token: Return one embedding per token instead of pooling.
        use_packing: Concatenate a batch into one sequence. Requires that
            `enable_packed_attention(encoder)` returned True.
        pooling: The hidden states to average, as in `TextTowerConfig`.
        is_frozen: Whether training leaves the encoder unchanged.
    """

    def __init__(
        self,
        encoder: Any,
        embedding_dim: int,
        *,
        per_token: bool,
        use_packing: bool = False,
        pooling: TextPooling = "mixed",
        is_frozen: bool = False,
    ) -> None:
        super().__init__()
        self.encoder = encoder
        self.per_token = per_token
        self.use_packing = use_packing
        self.pooling = pooling
        self.has_frozen_features = is_frozen
        self.projection = nn.Linear(encoder.config.hidden_size, embedding_dim, bias=False)

    def forward(self, tokens: Tokens) -> Tensor:
        """Encode `tokens` as `encode_padded` does, with little computation on padding."""
        return self._encode_tokens(tokens, self.embed_features)

    def compute_features(self, inputs: Tokens) -> Tensor:
        """Encode `inputs` as `forward` does, up to the projection. The scale is unspecified."""
        return self._encode_tokens(inputs, nn.Identity())

    def embed_features(self, features: Tensor) -> Tensor:
        """Project and normalize `features`, the result of `compute_features`."""
        return F.normalize(self.projection(features).float(), dim=-1)

    def encode_padded(self, token_ids: Tensor, attention_mask: Tensor) -> Tensor:
        """Encode padded texts in one pass; see `TextTower.encode_padded` for the shapes."""
        return self.embed_features(self._compute_padded_features(token_ids, attention_mask))

    def encode_packed_rows(self, tokens: PackedTokens) -> Tensor:
        """Encode `tokens` as `encode_padded` does, with static shapes. Requires `use_packing`."""
        segment_ids = tokens.segment_ids
        features = self._compute_token_features(
            tokens.ids,
            position_ids=tokens.position_ids,
            attention_mask=segment_ids[:, None, :, None] == segment_ids[:, None, None, :],
        )
        features = features.flatten(0, 1).index_select(0, tokens.token_indices.flatten())
        features = features.unflatten(0, tokens.token_indices.shape)
        return self.embed_features(self._pool_token_features(features, tokens.attention_mask))

    def get_layer_groups(self) -> list[list[nn.Parameter]]:
        """Return the encoder's parameters by depth: the embedding layers, then each block."""
        block_groups = [list(block.parameters()) for block in self._get_blocks()]
        block_parameters = {parameter for group in block_groups for parameter in group}
        embedding_group = [
            parameter
            for name, parameter in self.encoder.named_parameters()
            if parameter not in block_parameters and "emb" in name
        ]
        embedding_group.extend(self.encoder.get_input_embeddings().parameters())
        return [embedding_group, *block_groups]

    def enable_activation_checkpointing(self) -> None:
        """Recompute each block's activations in the backward pass instead of storing them."""
        # transformers' `gradient_checkpointing_enable` rejects some encoders, such as MPNet.
        self.encoder.config.use_cache = False
        for block in self._get_blocks():
            block.forward = partial(checkpoint, block.forward, use_reentrant=False)

    def _encode_tokens(self, tokens: Tokens, project: _Projection) -> Tensor:
        """`project` is applied before the results are padded, to spend no time on padding."""
        encode = self._encode_packed if self.use_packing else self._encode_length_groups
        return encode(tokens.ids, np.array(tokens.lengths), project)

    def _compute_padded_features(self, token_ids: Tensor, attention_mask: Tensor) -> Tensor:
        if self.encoder.config.model_type in _ADDITIVE_MASK_MODEL_TYPES:
            encoder_mask = torch.where(attention_mask, 0.0, -1e4)[:, None, None]
        else:
            encoder_mask = attention_mask.long()
        features = self._compute_token_features(token_ids, attention_mask=encoder_mask)
        return self._pool_token_features(features, attention_mask)

    def _pool_token_features(self, features: Tensor, attention_mask: Tensor) -> Tensor:
        features = features * attention_mask[..., None]
        if self.per_token:
            return features
        return features.sum(dim=1) / attention_mask.sum(dim=1, keepdim=True)

    def _encode_packed(
        self, token_ids: Tensor, lengths: NDArray[np.integer], project: _Projection
    ) -> Tensor:
        layout = PackingLayout.from_lengths(lengths, token_ids.device)
        text_indices, position_ids = layout.text_indices, layout.position_ids
        # Without a mask, transformers would allocate one of shape (tokens, tokens).
        placeholder_mask = token_ids.new_ones((1, 1, 1, 1), dtype=torch.bool)
        features = self._compute_token_features(
            token_ids[text_indices, position_ids][None],
            position_ids=position_ids[None],
            attention_mask=placeholder_mask,
            packing_layout=layout,
        ).squeeze(0)
        text_count, padded_length = token_ids.shape
        if self.per_token:
            embeddings = project(features)
            padded = embeddings.new_zeros(text_count, int(lengths.max()), embeddings.shape[1])
            padded = padded.index_put((text_indices, position_ids), embeddings)
            return pad_tokens(padded, padded_length)
        # The sum equals the mean after L2 normalization.
        sums = features.new_zeros(text_count, features.shape[1])
        return project(sums.index_add(0, text_indices, features))

    def _encode_length_groups(
        self, token_ids: Tensor, lengths: NDArray[np.integer], project: _Projection
    ) -> Tensor:
        """Encode each group of similar length in its own pass, to minimize padding."""
        device, padded_length = token_ids.device, token_ids.shape[1]
        groups = group_by_length(lengths, _GPU_PASS_COST if token_ids.is_cuda else _CPU_PASS_COST)
        order = np.concatenate(groups)
        # Stacked so that they take one transfer to the device.
        indices_and_lengths = torch.from_numpy(np.stack([order, np.argsort(order), lengths[order]]))
        sort_indices, unsort_indices, sorted_lengths = indices_and_lengths.to(
            device, non_blocking=True
        )
        attention_mask = torch.arange(padded_length, device=device) < sorted_lengths[:, None]
        group_sizes = [len(group) for group in groups]
        group_embeddings = []
        for group, group_token_ids, group_mask in zip(
            groups,
            token_ids[sort_indices].split(group_sizes),
            attention_mask.split(group_sizes),
            strict=True,
        ):
            max_length = lengths[group[-1]]
            features = self._compute_padded_features(
                group_token_ids[:, :max_length], group_mask[:, :max_length]
            )
            group_embeddings.append(pad_tokens(project(features), padded_length))
        return torch.cat(group_embeddings).index_select(0, unsort_indices)

    def _compute_token_features(self, token_ids: Tensor, **encoder_inputs: Any) -> Tensor:
        output = self.encoder(input_ids=token_ids, output_hidden_states=True, **encoder_inputs)
        states = output.hidden_states
        if self.pooling == "last":
            return states[-1]
        return (states[1] + states[min(2, len(states) - 1)] + states[-1]) / 3

    def _get_blocks(self) -> nn.ModuleList:
        for module in self.encoder.modules():
            if isinstance(module, nn.ModuleList):
                return module
        raise InputError(
            "The text encoder has no list of blocks, which runtime.checkpoint_activations and a "
            "number in optimizer.freeze_text require."
        )
