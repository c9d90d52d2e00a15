"""A Transformer decoder that cross-attends to an image tower's patch features or embeddings."""

import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from numpy.typing import ArrayLike, NDArray
from torch import Tensor, nn
from torch.nn.utils.rnn import pad_sequence
from transformers import LogitsProcessorList, MBartConfig, MBartForCausalLM

from medkco.captioning.concepts import ConceptHead
from medkco.captioning.guidance import BeamCache, ConceptGuidance
from medkco.captioning.pooled_tower import PooledTowerConfig, build_pooled_tower
from medkco.data.batching.tokens import Tokens
from medkco.models.config import ImageTowerConfig
from medkco.models.optimizations.packing import group_by_length
from medkco.models.towers.factory import build_image_encoder, build_image_tower
from medkco.models.towers.heads import StandardizedHead
from medkco.objective.similarity import pool_features
from medkco.schema import Schema
from medkco.settings.captioning import DecoderSettings

# The overhead of one more decoder pass, as the number of tokens that take the same time.
_CPU_PASS_COST, _GPU_PASS_COST = 160, 8192
# Prevents repetition loops in beam search. Shorter n-grams, such as "There is no", recur in
# real reports.
_NO_REPEAT_NGRAM_SIZE = 6
_IGNORE_INDEX = -1


class CaptionerConfig(Schema):
    """The architecture of a `CaptionNetwork`.

    Attributes:
        image: The image tower's config.
        decoder: The decoder's dimensions, dropout and maximum length.
        vocabulary_size: The tokenizer's vocabulary size, which excludes the boundary token.
        max_study_images: The maximum number of images per report. 1 if trained on single images.
        pooled_tower: If given, the decoder attends to each image's embedding, as its only patch.
        concept_count: The number of concepts that the decoder is conditioned on.
    """

    image: ImageTowerConfig
    decoder: DecoderSettings
    vocabulary_size: int
    max_study_images: int = 1
    pooled_tower: PooledTowerConfig | None = None
    concept_count: int = 0


class CaptionNetwork(nn.Module):
    """An image tower and an autoregressive text decoder.

    Args:
        config: The architecture.
        encoder: The image encoder. If None, a randomly initialized one is built.

    Attributes:
        boundary_token_id: The start and end token of every report. It is outside the tokenizer's
            vocabulary, so no text can produce it.
        patch_count: The number of patches per image.
        feature_dim: The dimension of the encoder's patch features.
        places: Learned position embeddings of the patches, shape (patch_count, decoder width).
        embedding_projection: Maps a pooled tower's embeddings to the decoder's width, or None.
        concepts: The classifier and the embeddings of the concepts, or None.
    """

    def __init__(self, config: CaptionerConfig, encoder: nn.Module | None = None) -> None:
        super().__init__()
        if encoder is None:
            encoder = build_image_encoder(config.image)
        hidden_dim, image_size = config.decoder.width, config.image.input.size
        self.config = config
        self.boundary_token_id = config.vocabulary_size
        self.image: Any = (
            build_pooled_tower(config.pooled_tower, config.image, encoder)
            if config.pooled_tower
            else build_image_tower(config.image, encoder, hidden_dim, per_patch=True)
        ).eval()
        with torch.no_grad():
            patch_features = self.compute_patch_features(torch.zeros(1, 3, image_size, image_size))
        _, self.patch_count, self.feature_dim = patch_features.shape
        # CNN patch features carry little location information, but reports describe locations.
        self.places = nn.Parameter(torch.randn(self.patch_count, hidden_dim) * 0.2)
        self.decoder = MBartForCausalLM(_build_decoder_config(config))
        self.embedding_projection = (
            StandardizedHead(self.feature_dim, hidden_dim, config.decoder.embedding_dropout)
            if config.pooled_tower
            else None
        )
        self.concepts = (
            ConceptHead(config.concept_count, self.feature_dim, hidden_dim)
            if config.concept_count
            else None
        )

    def compute_patch_features(self, images: Tensor) -> Tensor:
        """Run the image encoder without its projection, or else the whole pooled tower.

        Args:
            images: Float pixels in [0, 1], shape (batch, 3, size, size).

        Returns:
            Float features, shape (batch, patch_count, feature_dim).
        """
        if self.config.pooled_tower:
            return pool_features(self.image(images))[:, None]
        return self.image.extract_patch_features(self.image.compute_feature_map(images))

    def forward(
        self,
        patch_features: Tensor,
        reports: Tokens,
        image_counts: Sequence[int],
        concept_mask: Tensor | None = None,
    ) -> Tensor:
        """Compute the teacher-forced loss, one pass per group of similar length to limit padding.

        Args:
            patch_features: Float features, shape (images, patch_count, feature_dim).
            reports: The tokenized reports.
            image_counts: The number of consecutive images that belong to each report.
            concept_mask: True where a report has a concept, shape (reports, concept_count).

        Returns:
            The cross-entropy summed over all target tokens, as a float32 scalar.
        """
        device = patch_features.device
        lengths, target_counts = np.array(reports.lengths), self.count_targets(reports.lengths)
        pass_cost = _CPU_PASS_COST if device.type == "cpu" else _GPU_PASS_COST
        groups = group_by_length(target_counts, pass_cost)
        order, group_sizes = np.concatenate(groups), [len(group) for group in groups]
        # Stacked so that they take one transfer to the device.
        indices_and_lengths = torch.from_numpy(np.stack([order, lengths[order]]))
        sort_indices, sorted_lengths = indices_and_lengths.to(device, non_blocking=True)

        token_ids = F.pad(reports.ids[sort_indices], (1, 1), value=self.boundary_token_id)
        end_offsets = torch.arange(token_ids.shape[1] - 1, device=device) - sorted_lengths[:, None]
        targets = token_ids[:, 1:].masked_fill(end_offsets == 0, self.boundary_token_id)
        targets = targets.masked_fill(end_offsets > 0, _IGNORE_INDEX)
        memory, memory_mask = self._compute_memory(patch_features, image_counts, concept_mask)

        loss = torch.zeros((), device=device)
        for group, group_token_ids, group_targets, indices in zip(
            groups,
            token_ids.split(group_sizes),
            targets.split(group_sizes),
            sort_indices.split(group_sizes),
            strict=True,
        ):
            max_length = target_counts[group[-1]]
            # Causal attention never attends to right padding, so no mask is needed.
            logits = self.decoder(
                group_token_ids[:, :max_length],
                encoder_hidden_states=memory.index_select(0, indices),
                encoder_attention_mask=None if memory_mask is None else memory_mask[indices],
                use_cache=False,
            ).logits
            loss = loss + F.cross_entropy(
                logits.flatten(0, 1),
                group_targets[:, :max_length].flatten(),
                ignore_index=_IGNORE_INDEX,
                reduction="sum",
            )
        return loss

    def count_targets(self, lengths: ArrayLike) -> NDArray[np.integer]:
        """Count the tokens that the loss covers in each report.

        Args:
            lengths: The token count of each report, shape (reports,).

        Returns:
            Integer counts, shape (reports,). They include the end token, except for a report of
            the maximum length, which may be truncated.
        """
        return np.minimum(np.asarray(lengths) + 1, self.config.decoder.max_tokens)

    def generate_token_ids(
        self, patch_features: Tensor, image_counts: Sequence[int], beam_count: int
    ) -> list[list[int]]:
        """Decode reports with beam search, conditioned on any predicted concepts.

        Args:
            patch_features: Float features, shape (images, patch_count, feature_dim).
            image_counts: The number of consecutive images that belong to each report.
            beam_count: The beam width; 1 is greedy decoding.

        Returns:
            The token ids of each best report, without boundary tokens.
        """
        boundary_id = self.boundary_token_id
        concept_mask = guidance = None
        if self.concepts:
            embeddings = pool_patch_features(patch_features, image_counts)
            concept_mask = self.concepts.predict_concepts(embeddings)
            if concept_mask.any():
                guidance = ConceptGuidance(
                    self.decoder,
                    *self._compute_image_memory(patch_features, image_counts),
                    concept_mask.any(dim=1),
                    beam_count,
                )
        memory, memory_mask = self._compute_memory(patch_features, image_counts, concept_mask)
        start_ids = torch.full((len(memory), 1), boundary_id, device=memory.device)
        # The replacement for a deprecated cache keyword does not exist in the oldest supported
        # transformers version.
        with warnings.catch_warnings(action="ignore", category=FutureWarning):
            sequences = self.decoder.generate(
                start_ids,
                attention_mask=torch.ones_like(start_ids),
                encoder_hidden_states=memory,
                encoder_attention_mask=memory_mask,
                past_key_values=BeamCache(guidance.cache if guidance else None),
                logits_processor=LogitsProcessorList([guidance] if guidance else []),
                num_beams=beam_count,
                min_new_tokens=1,
                max_new_tokens=self.config.decoder.max_tokens,
                no_repeat_ngram_size=_NO_REPEAT_NGRAM_SIZE,
                pad_token_id=boundary_id,
            )
        return [
            [token_id for token_id in sequence if token_id != boundary_id]
            for sequence in sequences.tolist()
        ]

    def _compute_memory(
        self,
        patch_features: Tensor,
        image_counts: Sequence[int],
        concept_mask: Tensor | None = None,
    ) -> tuple[Tensor, Tensor | None]:
        """Append the embeddings of each report's concepts to `_compute_image_memory`."""
        memory, mask = self._compute_image_memory(patch_features, image_counts)
        if self.concepts is None or concept_mask is None:
            return memory, mask
        if mask is None:
            mask = concept_mask.new_ones(memory.shape[:2])
        concept_memory = self.concepts.embeddings.expand(len(memory), -1, -1)
        return torch.cat([memory, concept_memory], dim=1), torch.cat([mask, concept_mask], dim=1)

    def _compute_image_memory(
        self, patch_features: Tensor, image_counts: Sequence[int]
    ) -> tuple[Tensor, Tensor | None]:
        """Concatenate the patches of each report's images. Their order has no effect.

        Returns:
            The decoder's cross-attention input, of shape (reports, patches, width), and its
            attention mask, which is None if all reports have equally many images.
        """
        projected = (self.embedding_projection or self.image.projection)(patch_features)
        memory = F.layer_norm(projected, projected.shape[-1:]) + self.places
        if len(set(image_counts)) == 1:
            return memory.reshape(len(image_counts), -1, memory.shape[-1]), None
        patch_counts = torch.tensor(image_counts) * self.patch_count
        mask = torch.arange(int(patch_counts.max())) < patch_counts[:, None]
        sequences = memory.flatten(0, 1).split(patch_counts.tolist())
        return pad_sequence(list(sequences), batch_first=True), mask.to(memory.device)


def pool_patch_features(patch_features: Tensor, image_counts: Sequence[int]) -> Tensor:
    """Average patch features over groups of images.

    Args:
        patch_features: Shape (images, patch_count, feature_dim).
        image_counts: The number of consecutive images in each group.

    Returns:
        L2-normalized float32 embeddings on the CPU, shape (groups, feature_dim).
    """
    means = patch_features.mean(dim=1).float().cpu()
    sums = torch.segment_reduce(means, "sum", lengths=torch.tensor(image_counts))
    return F.normalize(sums, dim=1)


def _build_decoder_config(config: CaptionerConfig) -> MBartConfig:
    """Configure mBART's decoder, which is a standard pre-norm Transformer decoder."""
    settings = config.decoder
    return MBartConfig(
        vocab_size=config.vocabulary_size + 1,
        d_model=settings.width,
        decoder_layers=settings.layers,
        decoder_attention_heads=settings.heads,
        decoder_ffn_dim=settings.feed_forward,
        dropout=settings.dropout,
        max_position_embeddings=settings.max_tokens,
        bos_token_id=config.vocabulary_size,
        eos_token_id=config.vocabulary_size,
        pad_token_id=None,
        forced_eos_token_id=None,
        tie_word_embeddings=False,
        # The fused kernel gains little on short texts, and its backward pass is slow on a CPU.
        attn_implementation="eager",
    )
