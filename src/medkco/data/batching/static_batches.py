"""Pretraining batches with static shapes, which compile once and replay as CUDA graphs."""

import math
from dataclasses import dataclass
from typing import Literal

import torch
import torch.nn.functional as F
from torch import Tensor

from medkco.data.batching.augmentation import AugmentationParameters, convert_indices_to_masks
from medkco.data.batching.batches import Batch, BatchDataset
from medkco.data.batching.static_tokens import (
    HostTokens,
    PackedTokens,
    PaddedTokens,
    build_host_tokens,
    build_packed_tokens,
    build_padded_tokens,
    pad_to_length_bucket,
)
from medkco.data.batching.tokens import Tokens, get_max_tokens

type TextLayout = Literal["packed", "padded", "host"]


@dataclass(frozen=True, eq=False)
class StaticBatchDataset(torch.utils.data.Dataset[Batch]):
    """Pads and masks the batches of a `BatchDataset`, without changing their loss.

    Only the shapes of the tokens vary between steps. The numbers of unique and of unpaired texts
    are padded to their maxima, so the logits always have the same shape.

    Attributes:
        batches: The batches with dynamic shapes.
        text_layout: Selects `PackedTokens`, `PaddedTokens` or `HostTokens`.
    """

    batches: BatchDataset
    text_layout: TextLayout

    def __getitem__(self, step: int) -> Batch:
        batch, text_sampler = self.batches[step], self.batches.text_sampler
        tokens, labels, augmentation = batch.texts, batch.labels, batch.augmentation
        assert isinstance(tokens, Tokens)
        if isinstance(augmentation, AugmentationParameters):
            augmentation = convert_indices_to_masks(augmentation)
        column_count = len(batch.group_ids) + text_sampler.unseen_negative_count
        max_unique_count = column_count + (len(labels.text_indices) if labels else 0)
        shard_size = len(tokens.ids)
        padded_shard_size = math.ceil(max_unique_count / self.batches.pair_sampler.world_size)

        def shift_indices(indices: Tensor) -> Tensor:
            """Skip the padding that follows the shard of each process."""
            return indices // shard_size * padded_shard_size + indices % shard_size

        column_padding = (0, column_count - len(batch.pair_text_indices))
        return batch._replace(
            augmentation=augmentation,
            texts=self._convert_tokens(tokens, padded_shard_size),
            pair_text_indices=F.pad(shift_indices(batch.pair_text_indices), column_padding),
            # The sampler's mask is sometimes column-major, and other strides would recompile.
            negative_mask=F.pad(batch.negative_mask, column_padding).contiguous(),
            labels=labels and labels._replace(text_indices=shift_indices(labels.text_indices)),
        )

    def _convert_tokens(
        self, tokens: Tokens, text_count: int
    ) -> PackedTokens | PaddedTokens | HostTokens:
        tokenizer = self.batches.tokenizer
        assert tokenizer.padding is not None
        max_length = get_max_tokens(tokenizer)
        tokens = pad_to_length_bucket(tokens, max_length, tokenizer.padding["pad_id"])
        if self.text_layout == "packed":
            return build_packed_tokens(tokens, text_count, max_length)
        if self.text_layout == "padded":
            return build_padded_tokens(tokens, text_count)
        return build_host_tokens(tokens, text_count)
