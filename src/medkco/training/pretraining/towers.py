"""The forward pass of each tower in a pretraining step."""

from typing import Any

import torch
from torch import Tensor

from medkco.data.batching.augmentation import Augmentation, augment_images
from medkco.data.batching.batches import Batch
from medkco.data.batching.static_batches import TextLayout
from medkco.data.batching.static_tokens import PackedTokens, PaddedTokens
from medkco.data.batching.tokens import Tokens
from medkco.models.model import Model
from medkco.settings.runtime import RuntimeSettings
from medkco.training.compilation import compile_with_fallback
from medkco.training.encoding import encode_micro_batches, wrap_image_encoder


class DynamicTowers:
    """Encodes batches whose shapes change at every step, in micro-batches if that is set.

    Args:
        model: The model in training.
        settings: Provides `micro_batch`, and `compile`, which applies to the image tower.
        uses_cached_features: Whether the batches have image features in place of pixels.
    """

    def __init__(self, model: Model, settings: RuntimeSettings, uses_cached_features: bool) -> None:
        tower = model.network.image
        self._model = model
        self._micro_batch_size = settings.micro_batch
        self._encode_images = wrap_image_encoder(
            tower.embed_features if uses_cached_features else tower.forward, settings
        )

    def __call__(self, batch: Batch) -> tuple[Tensor, Tensor]:
        """Return the image and text embeddings of this process's shard of a prepared batch."""
        images = batch.image_features
        if batch.pixels is not None:
            images = augment_images(batch.pixels, batch.augmentation)
        assert images is not None
        assert isinstance(batch.texts, Tokens)
        return self._encode_images(images), encode_micro_batches(
            self._model.encode_tokens, batch.texts, self._micro_batch_size
        )


class StaticTowers:
    """Encodes the batches of a `StaticBatchDataset` without reading a tensor on the host.

    Args:
        model: The model in training.
        should_compile: Compile the image tower with the augmentation, and the text tower.
    """

    def __init__(self, model: Model, should_compile: bool) -> None:
        self._should_compile = should_compile
        self._network = model.network
        self._encode_images, self._encode_texts = _encode_images, _encode_texts
        if should_compile:
            self._encode_images = compile_with_fallback(_encode_images, "the image tower")
            self._encode_texts = compile_with_fallback(_encode_texts, "the text tower")

    def __call__(self, batch: Batch) -> tuple[Tensor, Tensor]:
        """Return the image and text embeddings of this process's shard of a prepared batch."""
        if self._should_compile:
            _mark_bucketed_dimensions(batch.texts)
        image_embeddings = self._encode_images(
            self._network.image, batch.pixels, batch.augmentation, batch.image_features
        )
        return image_embeddings, self._encode_texts(self._network.text, batch.texts)


def select_text_layout(model: Model) -> TextLayout:
    """Return the fastest layout of static batches that the text tower of `model` accepts."""
    if model.text_feature_cache:
        return "host"
    return "packed" if model.network.text.use_packing else "padded"


def _encode_images(
    tower: Any, pixels: Tensor | None, augmentation: Augmentation | None, features: Any
) -> Tensor:
    if pixels is None:
        return tower.embed_features(features)
    return tower(augment_images(pixels, augmentation))


def _encode_texts(tower: Any, texts: Any) -> Tensor:
    if isinstance(texts, PackedTokens):
        return tower.encode_packed_rows(texts)
    if isinstance(texts, PaddedTokens):
        embeddings = tower.encode_padded(texts.ids, texts.attention_mask)
        return embeddings.index_select(0, texts.row_indices)
    return tower.embed_features(texts)


def _mark_bucketed_dimensions(texts: Any) -> None:
    """Make one compilation serve all buckets. Each bucket still has its own CUDA graph."""
    if isinstance(texts, PackedTokens):
        dimensions = [(tensor, 0) for tensor in (texts.ids, texts.position_ids, texts.segment_ids)]
        dimensions += [(texts.token_indices, 1), (texts.attention_mask, 1)]
    elif isinstance(texts, PaddedTokens):
        dimensions = [(texts.ids, 0), (texts.attention_mask, 0)]
        dimensions += [(texts.ids, 1), (texts.attention_mask, 1)]
    else:
        dimensions = [(texts, 1)] if texts.ndim == 3 else []
    for tensor, dimension in dimensions:
        torch._dynamo.maybe_mark_dynamic(tensor, dimension)
