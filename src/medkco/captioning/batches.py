"""The training batches of a captioner."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd
import torch
from numpy.typing import ArrayLike
from tokenizers import Tokenizer
from torch import Tensor

from medkco.captioning.captioner import Captioner
from medkco.captioning.image_groups import ImageGroups
from medkco.curriculum.sampler import CurriculumSampler
from medkco.data.batching.augmentation import AugmentationParameters, sample_augmentation
from medkco.data.batching.batches import stack_pixels
from medkco.data.batching.tokens import Tokens, tokenize_texts
from medkco.data.images.cache import ImageCache
from medkco.data.images.inputs import ImageInput
from medkco.knowledge.laterality import mentions_laterality
from medkco.knowledge.pack import AugmentationSettings

_MAX_PRECOMPUTED_BYTES = 2 * 2**30


class ImageBatch(NamedTuple):
    """uint8 `pixels` of shape (images, height, width, 3), with their `augmentation`."""

    pixels: Tensor
    augmentation: AugmentationParameters


class CaptionBatch(NamedTuple):
    """One process's shard of a training batch.

    Attributes:
        images: The pixels, or precomputed patch features of shape (images, patches, dimension).
        captions: The tokenized captions.
        image_counts: The number of consecutive images that belong to each caption.
        global_lengths: The caption lengths of all processes, which normalize the loss.
        concept_mask: True where a caption has a concept, shape (captions, concepts), or None.
    """

    images: ImageBatch | Tensor
    captions: Tokens
    image_counts: tuple[int, ...]
    global_lengths: tuple[int, ...]
    concept_mask: Tensor | None


@dataclass(frozen=True, eq=False)
class CaptionBatchDataset(torch.utils.data.Dataset[CaptionBatch]):
    """Batches indexed by step. Each is a pure function of the seed and the step.

    Attributes:
        rows: The `image`, `frame` and `caption` of each training row.
        groups: The rows that share each report.
        sampler: Gives the group indices of each step.
        tokenizer: The captioner's tokenizer.
        augmentation: The ranges of the augmentation parameters.
        image_source: The pixel cache, or the precomputed patch features of the grouped rows.
        concept_mask: True where a group's report has a concept, shape (groups, concepts), or None.
    """

    rows: pd.DataFrame
    groups: ImageGroups
    sampler: CurriculumSampler
    tokenizer: Tokenizer
    augmentation: AugmentationSettings
    image_source: ImageCache | Tensor
    concept_mask: Tensor | None = None

    def __getitem__(self, step: int) -> CaptionBatch:
        group_indices = self.sampler.get_batch_indices(step)
        local_slice = self.sampler.get_local_slice(len(group_indices))
        groups = self.groups.select_groups(group_indices)
        captions = self.rows["caption"].take(groups.first_row_indices).tolist()
        tokens = tokenize_texts(self.tokenizer, captions)
        images: ImageBatch | Tensor
        if isinstance(self.image_source, Tensor):
            feature_indices = self.groups.locate_groups(group_indices[local_slice])
            images = self.image_source[torch.from_numpy(feature_indices)].float()
        else:
            rng = np.random.default_rng([self.sampler.seed, step])
            is_flippable = np.array([not mentions_laterality(caption) for caption in captions])
            first_index, last_index = groups.locate_groups(local_slice)[[0, -1]].tolist()
            image_slice = slice(first_index, last_index + 1)
            images = ImageBatch(
                stack_pixels(self.image_source, self.rows.take(groups.row_indices[image_slice])),
                sample_augmentation(
                    self.augmentation, is_flippable.repeat(groups.image_counts), rng, image_slice
                ),
            )
        image_counts = tuple(groups.image_counts[local_slice].tolist())
        concept_mask = self.concept_mask
        if concept_mask is not None:
            concept_mask = concept_mask[torch.from_numpy(group_indices[local_slice])]
        return CaptionBatch(
            images, tokens.slice_rows(local_slice), image_counts, tokens.lengths, concept_mask
        )


def compute_caption_weights(captions: pd.Series, patient_indices: ArrayLike) -> pd.Series:
    """Compute sampling weights that sum to 1 over the samples of one patient with one caption.

    Without them, a report that is repeated for many images would be memorized.

    Args:
        captions: The caption of each sample.
        patient_indices: The patient of each sample.

    Returns:
        One weight per sample.
    """
    return 1 / captions.groupby([patient_indices, captions]).transform("size")


def precompute_patch_features(captioner: Captioner, images: Sequence[ImageInput]) -> Tensor | None:
    """Run the frozen image encoder of `captioner` once on all `images`.

    Returns:
        bfloat16 features of shape (images, patches, dimension), or None if they would exceed 2 GiB.
        A pooled tower's embeddings have no such limit.
    """
    network = captioner.network.eval()
    shape = (len(images), network.patch_count, network.feature_dim)
    byte_count = np.prod(shape) * torch.bfloat16.itemsize
    if byte_count > _MAX_PRECOMPUTED_BYTES and not network.config.pooled_tower:
        return None
    all_features, start = torch.empty(shape, dtype=torch.bfloat16), 0
    for features in captioner.iterate_patch_features(images):
        all_features[start : start + len(features)] = features
        start += len(features)
    return all_features
