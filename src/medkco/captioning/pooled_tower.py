"""A frozen image tower that gives one embedding per image, through the feature cache."""

from typing import Literal

from tokenizers import Tokenizer
from torch import nn

from medkco.models.config import ImageTowerConfig, ModelConfig, TextTowerConfig
from medkco.models.dual_encoder import DualEncoder
from medkco.models.encoding import EncodingModel
from medkco.models.towers.base import ImageTower
from medkco.models.towers.factory import build_image_tower
from medkco.models.towers.published import LibraryEncoder, PublishedImageTower
from medkco.schema import Schema


class PooledTowerConfig(Schema):
    """The part of a `ModelConfig` that its image tower needs.

    Attributes:
        framework: With "filip", the embeddings of the patches are averaged.
        embedding_size: The output dimension of the pretrained projection. None if there is no
            projection, so that the embedding is the encoder's pooled output.
    """

    framework: Literal["clip", "filip"] = "clip"
    embedding_size: int | None = None


def build_pooled_tower(
    config: PooledTowerConfig, image_config: ImageTowerConfig, encoder: nn.Module
) -> ImageTower:
    """Return a frozen tower around `encoder`, with a randomly initialized projection, if any."""
    embedding_dim = config.embedding_size or 1
    tower: ImageTower
    if isinstance(encoder, LibraryEncoder):
        tower = PublishedImageTower(encoder, image_config, embedding_dim)
    else:
        per_patch = config.framework == "filip"
        tower = build_image_tower(image_config, encoder, embedding_dim, per_patch=per_patch)
    if config.embedding_size is None:
        tower.register_module("projection", nn.Identity())
    return tower.requires_grad_(False)


def build_encoding_model(
    tower: ImageTower,
    config: PooledTowerConfig,
    image_config: ImageTowerConfig,
    tokenizer: Tokenizer,
) -> EncodingModel:
    """Wrap `tower` as a model without a text tower, so it shares the pretrained model's cache."""
    model_config = ModelConfig(
        framework=config.framework,
        embedding_size=config.embedding_size or 0,
        image=image_config,
        text=TextTowerConfig(origin="", architecture={}),
    )
    network = DualEncoder(model_config, tower, None)
    return EncodingModel(network.to(next(tower.parameters()).device), tokenizer)
