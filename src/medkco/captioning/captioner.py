"""The inference interface of a captioner: generates one report per image or study."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import KW_ONLY, dataclass, replace
from itertools import batched, chain, islice
from pathlib import Path
from typing import Self

import numpy as np
import torch
from tokenizers import Tokenizer
from torch import Tensor

from medkco.captioning.image_groups import ImageGroups
from medkco.captioning.network import CaptionNetwork, pool_patch_features
from medkco.captioning.pooled_tower import build_encoding_model
from medkco.captioning.vocabulary import collapse_whitespace
from medkco.data.batching.image_batches import iterate_image_batches
from medkco.data.images.cache import ImageCache
from medkco.data.images.inputs import ImageInput
from medkco.data.samples.image_sources import ImageSources, resolve_images
from medkco.data.samples.studies import Unit, parse_unit
from medkco.errors import InputError
from medkco.knowledge.pack import Pack
from medkco.models.devices import Precision, enable_autocast
from medkco.objective.similarity import pool_features

DEFAULT_BEAM_COUNT = 3

_MAX_BEAM_COUNT = 16
_MAX_BATCH_SIZE = 32
_CPU_BATCH_PIXEL_COUNT = 32 * 256**2


@dataclass(frozen=True, eq=False)
class Captioner:
    """A report generator with its tokenizer, as `medkco.load_captioner` returns it.

    Attributes:
        network: The image tower and the decoder.
        tokenizer: The decoder's tokenizer.
        image_precision: The autocast precision of the image encoder.
        cache: The disk cache through which images are read, or None to read them directly.
        uses_feature_cache: Whether the features of a pooled tower are cached on disk.
        pack: The pack of the pretrained model, for clinical metrics. None before format 3.
        source: The directory that `load_captioner` read, through which leak checks find the run.
    """

    network: CaptionNetwork
    tokenizer: Tokenizer
    image_precision: Precision = "fp32"
    cache: ImageCache | None = None
    _: KW_ONLY
    uses_feature_cache: bool = False
    pack: Pack | None = None
    source: Path | None = None

    @property
    def device(self) -> torch.device:
        """The device that contains the weights."""
        return self.network.places.device

    @property
    def max_study_images(self) -> int:
        """The maximum number of images per report. It is 1 if trained on single images."""
        return self.network.config.max_study_images

    def with_caches(self) -> Self:
        """Return this captioner with the feature cache of a pooled tower, else the image cache."""
        if self.network.config.pooled_tower:
            return replace(self, uses_feature_cache=True)
        return replace(self, cache=ImageCache(self.network.config.image.input))

    def generate(
        self,
        paths: ImageSources,
        frames: Iterable[int] | None = None,
        *,
        beams: int = DEFAULT_BEAM_COUNT,
        studies: Iterable[object] | None = None,
    ) -> list[str]:
        """Generate one report per image, or per study, with beam search.

        Args:
            paths: Image files, directories, manifests, PIL images, arrays or tensors.
            frames: The frame index for each image; -1 for a single-frame file.
            beams: The beam width, from 1 (greedy decoding) to 16.
            studies: A study id for each image. Images with equal ids get one report.

        Returns:
            The reports, in the order in which their images or study ids first appear.

        Raises:
            InputError: `beams` is out of range, an image cannot be read, or `studies` has another
                length or is given to a captioner that was trained on single images.
        """
        images = resolve_images(paths, frames)
        if studies is not None:
            self.resolve_unit("study")
        group_ids = [str(value) for value in (range(len(images)) if studies is None else studies)]
        if len(group_ids) != len(images):
            raise InputError(f"studies has {len(group_ids):,} ids for {len(images):,} images.")
        groups = ImageGroups.from_ids(group_ids, self.max_study_images)
        return self.generate_with_embeddings(images, groups, beams)[0]

    def resolve_unit(self, per: str | None) -> Unit:
        """Parse a `per` argument. None selects the unit that this captioner was trained on.

        Raises:
            InputError: If `per` is invalid, or is "study" and training used single images.
        """
        trained_unit: Unit = "study" if self.max_study_images > 1 else "image"
        unit = trained_unit if per is None else parse_unit(per)
        if unit == "study" and trained_unit == "image":
            raise InputError(
                "This captioner was trained on single images, so it cannot report on a study. "
                "Train one on a manifest with a `study` column."
            )
        return unit

    @torch.no_grad()
    def generate_with_embeddings(
        self, images: Sequence[ImageInput], groups: ImageGroups, beam_count: int
    ) -> tuple[list[str], Tensor]:
        """Return a report for each of the `groups` of `images`, and `compute_mean_embeddings`."""
        if not 1 <= beam_count <= _MAX_BEAM_COUNT:
            raise InputError(f"beams must be from 1 to {_MAX_BEAM_COUNT}, got {beam_count}.")
        reports: list[str] = []
        embeddings = [torch.empty(0, self.network.feature_dim)]
        for features, counts in self.iterate_group_features(images, groups, "Generating reports"):
            token_ids = self.network.generate_token_ids(features, counts, beam_count)
            reports += map(collapse_whitespace, self.tokenizer.decode_batch(token_ids))
            embeddings.append(pool_patch_features(features, counts))
        return reports, torch.cat(embeddings)

    def compute_mean_embeddings(self, images: Sequence[ImageInput], groups: ImageGroups) -> Tensor:
        """Return `pool_patch_features` for each of the `groups` of `images`."""
        batches = self.iterate_group_features(images, groups)
        return torch.cat([pool_patch_features(*batch) for batch in batches])

    def iterate_group_features(
        self,
        images: Sequence[ImageInput],
        groups: ImageGroups,
        description: str = "Encoding images",
    ) -> Iterator[tuple[Tensor, tuple[int, ...]]]:
        """Yield patch features in batches of whole groups, with the image count of each group."""
        selected_images = [images[index] for index in groups.row_indices]
        features = chain.from_iterable(self.iterate_patch_features(selected_images, description))
        group_count = max(1, self._batch_size // int(groups.image_counts.max(initial=1)))
        for counts in batched(groups.image_counts.tolist(), group_count):
            yield torch.stack(list(islice(features, sum(counts)))), counts

    @torch.no_grad()
    def iterate_patch_features(
        self, images: Sequence[ImageInput], description: str = "Encoding images"
    ) -> Iterator[Tensor]:
        """Read and encode images in batches.

        Args:
            images: The images.
            description: The label of the progress bar.

        Yields:
            float32 features, shape (batch, patch_count, feature_dim).

        Raises:
            InputError: An image cannot be read.
        """
        config = self.network.config
        if config.pooled_tower:
            model = build_encoding_model(
                self.network.image, config.pooled_tower, config.image, self.tokenizer
            )
            model = replace(model, image_precision=self.image_precision)
            model = model.with_feature_caches() if self.uses_feature_cache else model
            for features in model.iterate_image_features(images):
                yield pool_features(features)[:, None]
            return
        for pixels in iterate_image_batches(
            images,
            self.cache or config.image.input,
            batch_size=self._batch_size,
            device=self.device,
            description=description,
        ):
            with enable_autocast(self.device, self.image_precision):
                patch_features = self.network.compute_patch_features(pixels)
            yield patch_features.float()

    @property
    def _batch_size(self) -> int:
        if self.device.type != "cpu" or self.network.config.pooled_tower:
            return _MAX_BATCH_SIZE
        image_size = self.network.config.image.input.size
        return int(np.clip(_CPU_BATCH_PIXEL_COUNT // image_size**2, 1, _MAX_BATCH_SIZE))
