"""The configuration from which a model's architecture is rebuilt offline."""

from pathlib import Path
from typing import Any, Literal, Self

from pydantic import Field

from medkco.knowledge.pack import ImageSettings, Pack
from medkco.models.preprocessing import LibraryImageSettings
from medkco.schema import Schema
from medkco.settings.pretraining import FrozenLayers, ImagePooling, TextPooling

type Library = Literal["transformers", "open_clip"]


def _build_optional_field() -> Any:
    """The field is not serialized while it is None, so it does not change earlier cache keys."""
    return Field(default=None, exclude_if=lambda value: value is None)


class ImageTowerConfig(Schema):
    """The architecture and preprocessing of an image tower.

    Attributes:
        origin: The name, Hub id or directory name that the encoder was loaded from.
        architecture: The timm architecture name, or the model type of a published model.
        arguments: Keyword arguments for `timm.create_model`, or the config of `library`.
        input: The size and resize mode of input images.
        mean: Per-channel mean, subtracted from pixels in [0, 1].
        std: Per-channel standard deviation, by which the centered pixels are divided.
        pooling: "encoder" for the encoder's own pooling, or "statistics" for the class token and
            the mean, maximum and minimum over the patches, at three depths of a vision transformer.
        standardize_features: Whether the projection is a `StandardizedHead`.
        feature_dropout: The dropout probability of that head.
        frozen_layers: The number of layer groups that training froze, or "all". It determines the
            features that are cached.
        library: The library that implements a published model's tower, or None for a timm encoder.
    """

    origin: str
    architecture: str
    arguments: dict[str, Any]
    input: LibraryImageSettings | ImageSettings
    mean: tuple[float, float, float] = (0, 0, 0)
    std: tuple[float, float, float] = (1, 1, 1)
    pooling: ImagePooling = "encoder"
    standardize_features: bool = False
    feature_dropout: float = 0
    frozen_layers: FrozenLayers = 0
    library: Library | None = _build_optional_field()

    @property
    def has_variable_grid(self) -> bool:
        """Whether each image gets its own patch grid, which is the fit "patches"."""
        return isinstance(self.input, LibraryImageSettings) and self.input.fit == "patches"


class TextPadding(Schema):
    """The padding that a published text encoder was trained with.

    Attributes:
        token_id: The id of the padding token.
        length: The length to which every text is padded, or None if padding has no effect.
        side: The side on which texts are padded to `length`.
        is_masked: Whether the encoder receives an attention mask.
    """

    token_id: int
    length: int | None = None
    side: Literal["left", "right"] = "right"
    is_masked: bool = False


class TextTowerConfig(Schema):
    """The architecture of a text tower.

    Attributes:
        origin: The Hub id or directory name that the encoder was loaded from.
        architecture: The encoder's transformers config, or the config of `library`.
        pooling: The hidden states that are averaged: "mixed" for 1, 2 and the last, or "last".
        frozen_layers: As in `ImageTowerConfig`.
        library: The library that implements a published model's tower, which has its own pooling.
        padding: The padding of a published model's tower.
    """

    origin: str
    architecture: dict[str, Any]
    pooling: TextPooling = "mixed"
    frozen_layers: FrozenLayers = 0
    library: Library | None = _build_optional_field()
    padding: TextPadding | None = _build_optional_field()


class ModelConfig(Schema):
    """The architecture of a `DualEncoder`.

    Attributes:
        framework: "clip" compares pooled embeddings; "filip" compares patches with tokens.
        embedding_size: The dimension of the shared embedding space.
        image: The image tower's config.
        text: The text tower's config.
        has_logit_bias: Whether a learned bias is added to all logits, as in SigLIP.
    """

    framework: Literal["clip", "filip"]
    embedding_size: int
    image: ImageTowerConfig
    text: TextTowerConfig
    has_logit_bias: bool = False

    def with_windows(self, pack: Pack) -> Self:
        """Return this config with the CT windows of `pack`, unless it has its own."""
        settings = self.image.input
        settings = settings.model_copy(update={"windows": settings.windows or pack.image.windows})
        return self.model_copy(update={"image": self.image.model_copy(update={"input": settings})})


def strip_local_path(encoder_name: str) -> str:
    """Return the base name of `encoder_name` if it is a directory, else `encoder_name` itself.

    Model directories are published, so their configs must not contain local paths. A directory in
    the Hugging Face cache gives its Hub id.
    """
    path = Path(encoder_name).expanduser()
    if not path.is_dir():
        return encoder_name
    path = path.resolve()
    if path.parent.name == "snapshots" and path.parent.parent.name.startswith("models--"):
        return path.parent.parent.name.removeprefix("models--").replace("--", "/")
    return path.name
