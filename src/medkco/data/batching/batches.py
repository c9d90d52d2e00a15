"""Assembly of the pretraining batch of a step: images, augmentation parameters and texts."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd
import torch
from tokenizers import Tokenizer
from torch import Tensor

from medkco.curriculum.sampler import CurriculumSampler
from medkco.data.batching.augmentation import Augmentation, sample_augmentation
from medkco.data.batching.label_targets import LabelTargets
from medkco.data.batching.static_tokens import HostTokens, PackedTokens, PaddedTokens
from medkco.data.batching.texts import TextSampler
from medkco.data.batching.tokens import Tokens, tokenize_texts
from medkco.data.images.cache import ImageCache
from medkco.data.images.inputs import get_image_refs
from medkco.knowledge.laterality import mentions_laterality


class LabelBatch(NamedTuple):
    """The `LabelTerms` of a step, as tensors.

    Attributes:
        text_indices: The index of each label's prompt among the unique texts, int64 of shape
            (labels,).
        targets: float32 of shape (pairs, labels).
        weights: float32 of shape (pairs, labels).
        offsets: float32 of shape (pairs, labels).
    """

    text_indices: Tensor
    targets: Tensor
    weights: Tensor
    offsets: Tensor


class Batch(NamedTuple):
    """The input of one pretraining step.

    The first four fields and the last one are this process's shard. The others describe the global
    batch.

    Attributes:
        row_indices: The index of each local pair's row in `Pairs.rows`.
        pixels: uint8 of shape (local pairs, size, size, 3), or None if they were not loaded.
        augmentation: Augmentation parameters for `pixels`, or None for no augmentation.
        texts: A shard of the unique texts, so that each is encoded once, by one process. A
            `StaticBatchDataset` converts the `Tokens`. A task replaces `HostTokens` by features.
        pair_text_indices: Index of each pair's text among the unique texts, followed by the indices
            of the unpaired texts. int64 of shape (pairs + unpaired texts,).
        group_ids: int64 of shape (pairs,). Pairs with equal ids are positives for each other.
        negative_mask: Bool of shape (pairs, pairs + unpaired texts), True where a text is a valid
            negative for an image.
        source_indices: The source of each pair, int64 of shape (pairs,).
        labels: The terms of the label loss, or None without that loss.
        image_features: The cached features that a task adds in place of `pixels`.
    """

    row_indices: list[int]
    pixels: Tensor | None
    augmentation: Augmentation | None
    texts: Tokens | PackedTokens | PaddedTokens | HostTokens | Tensor
    pair_text_indices: Tensor
    group_ids: Tensor
    negative_mask: Tensor
    source_indices: Tensor
    labels: LabelBatch | None
    image_features: Tensor | None = None


@dataclass(frozen=True, eq=False)
class BatchDataset(torch.utils.data.Dataset[Batch]):
    """A dataset of whole batches, indexed by training step.

    All randomness derives from the seed and the step, so a resumed run gets identical batches.

    Attributes:
        text_sampler: Provides the pairs and generates their texts.
        pair_sampler: Selects the pairs of each step, and provides the seed and the rank.
        image_cache: Loads resized images. If None, batches have no pixels.
        tokenizer: The text tower's tokenizer.
        augment: Whether to apply the pack's augmentation.
        label_targets: Provides the terms of the label loss, or None.
    """

    text_sampler: TextSampler
    pair_sampler: CurriculumSampler
    image_cache: ImageCache | None
    tokenizer: Tokenizer
    augment: bool = True
    label_targets: LabelTargets | None = None

    def __getitem__(self, step: int) -> Batch:
        rng = np.random.default_rng([self.pair_sampler.seed, step])
        pairs = self.text_sampler.pairs
        pair_indices = self.pair_sampler.get_batch_indices(step)
        row_indices = pairs.row_indices[pair_indices]
        rows = pairs.rows.take(row_indices)
        captions = rows["caption"].tolist()
        texts, group_ids, negative_mask = self.text_sampler.sample_texts(
            pair_indices, captions, rng
        )
        label_terms = self.label_targets and self.label_targets.sample_terms(row_indices, rng)
        prompts = label_terms.prompts if label_terms else []
        text_indices, unique_text_array = pd.factorize(np.array([*texts, *prompts], object))
        labels = None
        if label_terms:
            labels = LabelBatch(
                *map(torch.from_numpy, (text_indices[len(texts) :], *label_terms[1:]))
            )
        unique_texts = unique_text_array.tolist()
        # Pad to a multiple of the world size, so that all shards have the same size.
        unique_texts += unique_texts[:1] * (-len(unique_texts) % self.pair_sampler.world_size)
        local_pair_slice = self.pair_sampler.get_local_slice(len(pair_indices))
        local_text_slice = self.pair_sampler.get_local_slice(len(unique_texts))
        pixels = augmentation = None
        if self.image_cache:
            pixels = stack_pixels(self.image_cache, rows[local_pair_slice])
        if self.augment:
            # Laterality in a row's caption disables the flip for the row's label pair too.
            is_flippable = [
                not (mentions_laterality(text) or mentions_laterality(caption))
                for text, caption in zip(texts, captions, strict=False)
            ]
            augmentation = sample_augmentation(
                self.text_sampler.pack.augmentation, np.array(is_flippable), rng, local_pair_slice
            )
        return Batch(
            row_indices=row_indices[local_pair_slice].tolist(),
            pixels=pixels,
            augmentation=augmentation,
            texts=tokenize_texts(self.tokenizer, unique_texts).slice_rows(local_text_slice),
            pair_text_indices=torch.from_numpy(text_indices[: len(texts)]),
            group_ids=torch.from_numpy(group_ids),
            negative_mask=torch.from_numpy(negative_mask),
            source_indices=torch.from_numpy(pairs.source_indices[row_indices]),
            labels=labels,
        )


def stack_pixels(image_cache: ImageCache, rows: pd.DataFrame) -> Tensor:
    """Load the images of manifest rows into one tensor.

    Args:
        image_cache: Loads resized images.
        rows: Rows with the columns `image` and `frame`.

    Returns:
        uint8 of shape (rows, size, size, 3).

    Raises:
        InputError: If an image is unreadable.
    """
    pixel_arrays = [image_cache.load_pixels(image) for image in get_image_refs(rows)]
    return torch.from_numpy(np.stack(pixel_arrays))
