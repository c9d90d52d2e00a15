"""Selects the tower classes for a config and applies the optimizations to their encoders.

The modules that import transformers are imported on use, since an image tower does not need them.
"""

from importlib import import_module
from importlib.util import find_spec
from types import ModuleType
from typing import Any

from timm.models.vision_transformer import VisionTransformer
from torch import nn

from medkco.errors import InputError
from medkco.models.config import ImageTowerConfig, Library, ModelConfig
from medkco.models.optimizations.dropout import replace_dropout
from medkco.models.optimizations.resnet import reorder_stem_pooling
from medkco.models.optimizations.winograd import enable_winograd_convolutions
from medkco.models.towers import timm_image
from medkco.models.towers.base import ImageTower, TextTower
from medkco.models.towers.published import (
    PublishedImageTower,
    PublishedPatchTower,
    PublishedTextTower,
)
from medkco.models.towers.timm_image import TimmImageTower
from medkco.models.towers.timm_vit import TimmVitTower


def build_towers(
    config: ModelConfig,
    *,
    image_encoder: nn.Module | None = None,
    text_encoder: nn.Module | None = None,
) -> tuple[ImageTower, TextTower]:
    """Build the towers that `config` describes, with randomly initialized projections.

    Args:
        config: The model's config.
        image_encoder: An encoder from `load_image_encoder`, which is optimized in place. If None,
            a randomly initialized one is built.
        text_encoder: An encoder from `load_text_encoder`, or None to build a random one.

    Returns:
        The image tower and the text tower.
    """
    if config.image.library:
        return _build_published_towers(config, image_encoder, text_encoder)
    # Seeded results depend on this order: both encoders first, then both projections.
    if image_encoder is None:
        image_encoder = build_image_encoder(config.image)
    if text_encoder is None:
        text_encoder = _build_text_encoder(config)
    image_tower = build_image_tower(
        config.image, image_encoder, config.embedding_size, per_patch=config.framework == "filip"
    )
    return image_tower, build_text_tower(config, text_encoder)


def build_text_tower(config: ModelConfig, encoder: nn.Module | None = None) -> TextTower:
    """Return the text tower of `build_towers`, for a `config` without a library."""
    from medkco.models.optimizations.packing import enable_packed_attention
    from medkco.models.towers.transformers_text import TransformersTextTower

    if encoder is None:
        encoder = _build_text_encoder(config)
    replace_dropout(encoder)
    use_packing = enable_packed_attention(encoder)
    return TransformersTextTower(
        encoder,
        config.embedding_size,
        per_token=config.framework == "filip",
        use_packing=use_packing,
        pooling=config.text.pooling,
        is_frozen=config.text.frozen_layers == "all",
    )


def build_image_encoder(config: ImageTowerConfig) -> nn.Module:
    """Return the image encoder that `config` describes, with randomly initialized weights."""
    backend = _import_backend(config.library) if config.library else timm_image
    return backend.build_image_encoder(config)


def build_image_tower(
    config: ImageTowerConfig, encoder: Any, embedding_dim: int, *, per_patch: bool
) -> TimmImageTower | PublishedPatchTower:
    """Return a tower with a new projection, as in `TimmImageTower`. It may optimize `encoder`.

    A published model's encoder requires `per_patch`.
    """
    if config.library:
        assert per_patch
        return PublishedPatchTower(encoder, config, embedding_dim)
    reorder_stem_pooling(encoder)
    enable_winograd_convolutions(encoder)
    tower_type = TimmVitTower if type(encoder) is VisionTransformer else TimmImageTower
    return tower_type(encoder, config, embedding_dim, per_patch=per_patch)


def check_library_is_installed(library: Library | None) -> None:
    """Raise `InputError` if `library` is open_clip, which is optional, and it is not installed."""
    if library == "open_clip" and find_spec(library) is None:
        raise InputError(
            "An open_clip model requires one more package: pip install open_clip_torch"
        )


def _build_text_encoder(config: ModelConfig) -> nn.Module:
    from medkco.models.towers.transformers_loading import build_text_encoder

    return build_text_encoder(config.text)


def _build_published_towers(
    config: ModelConfig, image_encoder: Any, text_encoder: Any
) -> tuple[ImageTower, TextTower]:
    assert config.image.library is not None
    backend = _import_backend(config.image.library)
    if image_encoder is None:
        image_encoder = backend.build_image_encoder(config.image)
    if text_encoder is None:
        text_encoder = backend.build_text_encoder(config.text)
    return (
        PublishedImageTower(image_encoder, config.image, config.embedding_size),
        PublishedTextTower(text_encoder, config.text, config.embedding_size),
    )


def _import_backend(library: Library) -> ModuleType:
    """Imported on demand, because open_clip is optional."""
    check_library_is_installed(library)
    return import_module(f"medkco.models.towers.{library}_encoders")
