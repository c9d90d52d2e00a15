"""Sequence packing: BERT encodes a batch as one concatenated sequence, without padding.

Only attention depends on text boundaries. It runs on padded groups of texts of similar length.
"""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import torch
import torch.nn.functional as F
import transformers
from numpy.typing import NDArray
from torch import Tensor, nn
from transformers.integrations.sdpa_attention import sdpa_attention_forward

from medkco.models.optimizations.dropout import apply_dropout

_ATTENTION_IMPLEMENTATION = "medkco_packed"
# The overhead of one more attention call, as the number of tokens that take the same time.
_CPU_GROUP_COST, _GPU_GROUP_COST = 96, 8192


@dataclass(frozen=True)
class PackingLayout:
    """The mapping between a packed sequence and its padded groups.

    A slot is one (text, position) element of a padded group. Slots are numbered across all groups.

    Attributes:
        text_indices: The text of each packed token; int64, shape (tokens,).
        position_ids: The position of each packed token in its text; int64, shape (tokens,).
        pad_indices: The packed token of each slot; int64, shape (slots,). Padding slots repeat
            their text's last token.
        unpad_indices: The slot of each packed token; int64, shape (tokens,).
        attention_masks: One bool mask per group, shape (texts, positions); False at padding.
    """

    text_indices: Tensor
    position_ids: Tensor
    pad_indices: Tensor
    unpad_indices: Tensor
    attention_masks: list[Tensor]

    @classmethod
    def from_lengths(cls, lengths: NDArray[np.integer], device: torch.device) -> Self:
        """Return the layout on `device` for texts with the token counts `lengths`."""
        offsets = np.cumsum(lengths) - lengths
        text_indices = np.repeat(np.arange(len(lengths)), lengths)
        position_ids = np.arange(len(text_indices)) - offsets[text_indices]
        group_cost = _CPU_GROUP_COST if device.type == "cpu" else _GPU_GROUP_COST
        group_token_indices, attention_masks = [], []
        for group in group_by_length(lengths, group_cost):
            positions, group_lengths = np.arange(lengths[group].max()), lengths[group, None]
            clamped_positions = np.minimum(positions, group_lengths - 1)
            group_token_indices.append(offsets[group, None] + clamped_positions)
            attention_masks.append(positions < group_lengths)
        pad_indices = np.concatenate(group_token_indices, axis=None)
        unpad_indices = np.unique(pad_indices, return_index=True)[1]

        def copy_to_device(array: NDArray[Any]) -> Tensor:
            return torch.from_numpy(array).to(device, non_blocking=True)

        return cls(
            text_indices=copy_to_device(text_indices),
            position_ids=copy_to_device(position_ids),
            pad_indices=copy_to_device(pad_indices),
            unpad_indices=copy_to_device(unpad_indices),
            attention_masks=[copy_to_device(mask) for mask in attention_masks],
        )

    def unpack_groups(self, packed: Tensor) -> list[Tensor]:
        """Split `packed` (1, heads, tokens, dim) into groups of (texts, heads, positions, dim)."""
        slots = packed.squeeze(0).transpose(0, 1).index_select(0, self.pad_indices)
        groups = slots.split([mask.numel() for mask in self.attention_masks])
        return [
            group.unflatten(0, mask.shape).transpose(1, 2)
            for group, mask in zip(groups, self.attention_masks, strict=True)
        ]

    def pack_groups(self, groups: list[Tensor]) -> Tensor:
        """Merge padded `groups` into (1, tokens, heads, dim), transformers' attention output."""
        slots = torch.cat([group.transpose(1, 2).flatten(0, 1) for group in groups])
        return slots.index_select(0, self.unpad_indices)[None]


def enable_packed_attention(encoder: Any) -> bool:
    """Make `encoder` accept a `packing_layout` argument, if it is a bidirectional BERT.

    Args:
        encoder: A transformers model, modified in place. It still accepts padded batches.

    Returns:
        True if packed attention was enabled.
    """
    is_supported = encoder.config.model_type == "bert" and not encoder.config.is_decoder
    if is_supported:
        encoder.set_attn_implementation(_ATTENTION_IMPLEMENTATION)
    return is_supported


def group_by_length(lengths: NDArray[np.integer], group_cost: int) -> list[NDArray[np.intp]]:
    """Partition sequences into groups of similar length.

    Args:
        lengths: The token count of each sequence, shape (sequences,).
        group_cost: A group is split only if that saves more padding tokens than this.

    Returns:
        The sequence indices of each group. Groups and their elements are in ascending length.
    """

    def split_group(indices: NDArray[np.intp]) -> list[NDArray[np.intp]]:
        saved_padding = np.arange(1, len(indices) + 1) * (lengths[indices[-1]] - lengths[indices])
        if saved_padding.max() <= group_cost:
            return [indices]
        split_index = saved_padding.argmax() + 1
        return split_group(indices[:split_index]) + split_group(indices[split_index:])

    return split_group(np.argsort(lengths, kind="stable"))


def _compute_packed_attention(
    module: nn.Module,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attention_mask: Tensor | None,
    packing_layout: PackingLayout | None = None,
    **options: Any,
) -> tuple[Tensor, None]:
    """Implement transformers' attention interface. Without a layout, delegate to its SDPA."""
    if packing_layout is None:
        return sdpa_attention_forward(module, query, key, value, attention_mask, **options)
    queries, keys, values = map(packing_layout.unpack_groups, (query, key, value))
    outputs = [
        _compute_group_attention(*group, dropout_probability=options["dropout"])
        for group in zip(queries, keys, values, packing_layout.attention_masks, strict=True)
    ]
    return packing_layout.pack_groups(outputs), None


def _compute_group_attention(
    query: Tensor, key: Tensor, value: Tensor, attention_mask: Tensor, *, dropout_probability: float
) -> Tensor:
    key_mask = attention_mask[:, None, None]
    if query.is_cuda or not dropout_probability:
        return F.scaled_dot_product_attention(query, key, value, key_mask, dropout_probability)
    # With dropout, PyTorch's CPU attention would fall back to float32.
    scores = (query * query.shape[-1] ** -0.5) @ key.mT
    weights = scores.masked_fill_(~key_mask, -torch.inf).softmax(dim=-1)
    return apply_dropout(weights, dropout_probability) @ value


transformers.AttentionInterface.register(_ATTENTION_IMPLEMENTATION, _compute_packed_attention)
transformers.AttentionMaskInterface.register(
    _ATTENTION_IMPLEMENTATION, transformers.masking_utils.sdpa_mask
)
