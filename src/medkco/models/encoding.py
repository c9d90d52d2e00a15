"""Batched inference of the two towers, through the disk caches."""

from collections.abc import Iterator, Sequence
from dataclasses import KW_ONLY, dataclass, replace
from functools import partial
from itertools import islice
from typing import Self

import numpy as np
import torch
from numpy.typing import NDArray
from tokenizers import Tokenizer
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from medkco.data.batching.image_batches import iterate_image_batches, map_image_batches
from medkco.data.batching.tokens import Tokens, tokenize_texts
from medkco.data.images.cache import ImageCache
from medkco.data.images.inputs import ImageInput, to_image_refs
from medkco.data.images.reading import READER_VERSION
from medkco.data.images.scan import compute_image_digests
from medkco.errors import InputError, check_is_list
from medkco.knowledge.pack import ImageSettings
from medkco.models.devices import Precision, enable_autocast, select_precision
from medkco.models.dual_encoder import DualEncoder
from medkco.models.feature_cache import FeatureCache
from medkco.objective.similarity import pad_tokens
from medkco.progress import track_progress

# The CPU value keeps a ResNet's activations below 32 MiB, above which malloc maps new pages.
_CPU_BATCH_PIXEL_COUNT, _GPU_BATCH_PIXEL_COUNT = 24 * 128**2, 64 * 512**2
_MIN_IMAGE_BATCH_SIZE = 4
_TEXT_BATCH_SIZE, _VECTOR_BATCH_SIZE = 256, 256
# With fewer images, optimizing the image tower takes more time than it saves.
_MIN_IMAGE_COUNT_TO_OPTIMIZE = 64


class NonFiniteOutputError(InputError):
    """A tower's output has a NaN or an infinity, so it must be neither scored nor stored."""


@dataclass(frozen=True, eq=False)
class EncodingModel:
    """Encodes images and texts in batches. `Model` adds labels and the public interface.

    Attributes:
        network: The towers and the logit scale.
        tokenizer: The text tower's tokenizer, with its padding and truncation settings.
        image_precision: The autocast precision of the image tower.
        cache: The disk cache through which images are read, or None to read them directly.
        image_feature_cache: The disk cache of the image tower's frozen layers, or None.
        text_feature_cache: The disk cache of a frozen text encoder, or None.
    """

    network: DualEncoder
    tokenizer: Tokenizer
    _: KW_ONLY
    image_precision: Precision = "fp32"
    cache: ImageCache | None = None
    image_feature_cache: FeatureCache | None = None
    text_feature_cache: FeatureCache | None = None

    @property
    def device(self) -> torch.device:
        """The device that holds the weights."""
        return self.network.log_scale.device

    def with_image_cache(self) -> Self:
        """Return this model with the image cache enabled, for images that are read repeatedly."""
        return replace(self, cache=ImageCache(self.network.config.image.input))

    def with_feature_caches(self) -> Self:
        """Return this model with the outputs of its frozen layers, if any, cached on disk."""
        network, config = self.network, self.network.config
        image_cache = text_cache = None
        if network.image.has_frozen_features:
            image_config = config.image.model_dump_json(
                exclude={"origin", "standardize_features", "feature_dropout"}
            )
            image_cache = FeatureCache(
                partial(getattr, network, "image"), config.framework, image_config, READER_VERSION
            )
        if config.text.frozen_layers == "all":
            text_config = config.text.model_dump_json(exclude={"origin"})
            get_tower = partial(getattr, network, "text")
            text_cache = FeatureCache(get_tower, config.framework, text_config)
        return replace(self, image_feature_cache=image_cache, text_feature_cache=text_cache)

    def with_caches(self) -> Self:
        """Return this model with its feature caches, and with the image cache if it needs one."""
        model = self.with_feature_caches()
        return model if model.image_feature_cache else model.with_image_cache()

    def with_half_precision(self) -> Self:
        """Return this model with 16-bit image encoding, if that is faster on its device."""
        return replace(self, image_precision=select_precision(self.device))

    @torch.no_grad()
    def iterate_image_features(self, images: Sequence[ImageInput]) -> Iterator[Tensor]:
        """Read and encode `images` in batches.

        Yields:
            float32 features, shape (batch, dim) for CLIP or (batch, patches, dim) for FILIP.

        Raises:
            InputError: An image cannot be read.
        """
        tower = self.network.image
        for features in self.iterate_encoder_features(images):
            with enable_autocast(self.device, self.image_precision):
                embeddings = tower.embed_features(features)
            yield _check_finite(embeddings, "image")

    @torch.no_grad()
    def iterate_encoder_features(
        self,
        images: Sequence[ImageInput],
        digests: NDArray[np.uint64] | None = None,
        *,
        evict: bool = True,
    ) -> Iterator[Tensor]:
        """Yield the image tower's `compute_features` in batches, from the cache if it is enabled.

        Args:
            images: The images.
            digests: The `ImageScan.digests` of `images`. If None, they are computed.
            evict: Evict older cache entries as needed. If False, the caller reserves capacity.

        Raises:
            InputError: An image cannot be read.
        """
        if self.image_feature_cache is None:
            yield from self._compute_encoder_features(images)
            return
        if digests is None:
            digests = compute_image_digests(to_image_refs(images))

        def encode_images(indices: list[int]) -> Iterator[Tensor]:
            for batch in self._compute_encoder_features([images[index] for index in indices]):
                yield from batch.cpu()

        features = self.image_feature_cache.iterate_features(
            self.build_image_ids(digests), encode_images, evict=evict
        )
        for first in features:
            batch_size = _VECTOR_BATCH_SIZE if first.ndim == 1 else self._image_batch_size
            yield torch.stack([first, *islice(features, batch_size - 1)]).to(self.device)

    def build_image_ids(self, digests: NDArray[np.uint64]) -> list[object]:
        """Return the ids under which `image_feature_cache` stores the images with `digests`."""
        return [(digest, self.image_precision) for digest in digests.tolist()]

    def encode_tokens(self, tokens: Tokens) -> Tensor:
        """Run the text tower on `tokens`, with a frozen encoder's features from the cache."""
        tower = self.network.text
        if self.text_feature_cache is None:
            return tower(tokens)
        features = self.iterate_cached_text_features(tokens)
        batch = pad_sequence(list(features), batch_first=True).to(self.device)
        return pad_tokens(tower.embed_features(batch), tokens.ids.shape[1])

    def iterate_cached_text_features(self, tokens: Tokens) -> Iterator[Tensor]:
        """Yield each text's unpadded `compute_features` on the CPU, from `text_feature_cache`."""
        assert self.text_feature_cache is not None
        tower = self.network.text

        @torch.no_grad()
        def encode_texts(indices: list[int]) -> list[Tensor]:
            missing_tokens = tokens.select_rows(indices).to(self.device)
            with enable_autocast(self.device, "fp32"):
                batch = _check_finite(tower.compute_features(missing_tokens).cpu(), "text")
            return [
                features if features.ndim == 1 else features[:length]
                for features, length in zip(batch, missing_tokens.lengths, strict=True)
            ]

        return self.text_feature_cache.iterate_features(tokens.list_ids(), encode_texts)

    @torch.no_grad()
    def iterate_text_features(self, texts: Sequence[str]) -> Iterator[Tensor]:
        """Tokenize and encode `texts` in batches.

        Yields:
            float32 features, shape (batch, dim) for CLIP or (batch, tokens, dim) for FILIP.

        Raises:
            InputError: `texts` is not a list of non-empty strings.
        """
        check_is_list(texts, "texts")
        texts = list(texts)
        for text in texts:
            if not isinstance(text, str) or not text.strip():
                raise InputError(
                    f"Every text must be a string with at least one word, got {text!r}."
                )
        for start in track_progress(range(0, len(texts), _TEXT_BATCH_SIZE), "Encoding texts"):
            tokens = tokenize_texts(self.tokenizer, texts[start : start + _TEXT_BATCH_SIZE])
            yield _check_finite(self.encode_tokens(tokens.to(self.device)), "text")

    def iterate_image_batches(self, images: Sequence[ImageInput]) -> Iterator[Tensor]:
        """Read and resize `images` in batches.

        Yields:
            float32 pixels in [0, 1] on the model's device, shape (batch, 3, size, size).

        Raises:
            InputError: An image cannot be read.
        """
        return iterate_image_batches(
            images, self._image_source, batch_size=self._image_batch_size, device=self.device
        )

    @property
    def _image_source(self) -> ImageCache | ImageSettings:
        return self.cache or self.network.config.image.input

    @property
    def _image_batch_size(self) -> int:
        pixel_count = (
            _CPU_BATCH_PIXEL_COUNT if self.device.type == "cpu" else _GPU_BATCH_PIXEL_COUNT
        )
        return max(_MIN_IMAGE_BATCH_SIZE, pixel_count // self.network.config.image.input.size**2)

    def _compute_encoder_features(self, images: Sequence[ImageInput]) -> Iterator[Tensor]:
        tower = self.network.image
        if len(images) >= _MIN_IMAGE_COUNT_TO_OPTIMIZE:
            tower = tower.optimize_for_inference()

        @torch.no_grad()
        def encode_batch(pixels: Tensor) -> Tensor:
            with enable_autocast(self.device, self.image_precision):
                return _check_finite(tower.compute_features(pixels), "image")

        return map_image_batches(
            encode_batch,
            images,
            self._image_source,
            batch_size=self._image_batch_size,
            device=self.device,
        )


def _check_finite(features: Tensor, tower_name: str) -> Tensor:
    if not features.isfinite().all():
        raise NonFiniteOutputError(
            f"The model's {tower_name} tower returned non-finite values (NaN or infinity). Its "
            "weights are corrupt or have diverged, or they overflow in 16-bit precision."
        )
    return features
