"""Settings schemas for captioner training."""

from collections.abc import Mapping
from typing import Any, Literal, Self

from pydantic import Field, NonNegativeFloat, PositiveInt, model_validator

from medkco.schema import Schema, unflatten_dict, validate_schema
from medkco.settings.pretraining import Fraction, OptimizerSettings
from medkco.settings.runtime import RuntimeSettings

_NO_TEXT_TOWER = "Cannot be changed: a captioner has no text tower."
# The schema's defaults are those of the runs that predate a setting.
_NEW_RUN_VALUES = {"max_study_images": 8}
# With `image_features=pooled`. They are sized to train in minutes on one CPU core.
_POOLED_VALUES = {
    "max_concepts": 32,
    "min_steps": 300,
    "decoder.layers": 2,
    "decoder.width": 128,
    "decoder.heads": 4,
    "decoder.feed_forward": 256,
    "optimizer.learning_rate": 3e-3,
}


class DecoderSettings(Schema):
    """Architecture of the Transformer decoder."""

    layers: PositiveInt = Field(default=3, description="Number of decoder layers.")
    width: PositiveInt = Field(
        default=512, description="Hidden dimension. It must be divisible by `heads`."
    )
    heads: PositiveInt = Field(default=8, description="Number of attention heads.")
    feed_forward: PositiveInt = Field(
        default=512, description="Inner dimension of the feed-forward blocks."
    )
    dropout: float = Field(default=0.1, ge=0, lt=1, description="Dropout probability.")
    embedding_dropout: float = Field(
        default=0.5,
        ge=0,
        lt=1,
        description="Dropout probability of the image embeddings, with `image_features=pooled`.",
    )
    max_tokens: int = Field(
        default=256,
        ge=4,
        le=4096,
        description="Maximum report length in tokens, in training and in generation.",
    )

    @model_validator(mode="after")
    def _check_head_count(self) -> Self:
        if self.width % self.heads:
            raise ValueError(f"width ({self.width}) must be divisible by heads ({self.heads})")
        return self


class CaptionerDataSettings(Schema):
    """Selection of training rows."""

    drop_unreadable: bool = Field(
        default=False,
        description="Exclude rows whose image cannot be read, instead of raising an error.",
    )
    drop_leaks: bool = Field(
        default=False,
        description="Exclude training rows that leak into validation or test rows, instead of "
        "raising an error.",
    )


class CaptionerOptimizerSettings(OptimizerSettings):
    """AdamW, its learning rate schedule, and layer freezing."""

    batch_size: int = Field(
        default=32, ge=2, description="Images or studies per step, summed over all processes."
    )
    learning_rate: NonNegativeFloat = Field(
        default=3e-4, description="Peak learning rate of the decoder."
    )
    image_rate_factor: NonNegativeFloat = Field(
        default=0.5, description="Learning rate of the image encoder, relative to `learning_rate`."
    )
    warmup: Fraction = Field(
        default=0.1, description="Fraction of the steps used for learning rate warm-up."
    )
    text_learning_rate: None = Field(default=None, description=_NO_TEXT_TOWER)
    text_rate_factor: float = Field(default=1, ge=1, le=1, description=_NO_TEXT_TOWER)
    freeze_text: Literal[0] = Field(default=0, description=_NO_TEXT_TOWER)


class CaptionerSettings(Schema):
    """All settings of a captioner training run."""

    seed: int = Field(
        default=0,
        ge=0,
        lt=2**32,
        description="Random seed for initialization, data order and augmentation.",
    )
    steps: PositiveInt | None = Field(
        default=None, description="Number of optimizer steps. If null, computed from `epochs`."
    )
    epochs: float = Field(
        default=5,
        gt=0,
        description="Run length in passes over the training rows. Ignored if `steps` is set.",
    )
    min_steps: PositiveInt = Field(
        default=1, description="Lower bound on the number of steps that `epochs` gives."
    )
    image_features: Literal["patches", "pooled"] = Field(
        default="patches",
        description="What the decoder attends to: the image encoder's `patches`, or one `pooled` "
        "embedding per image. With `optimizer.freeze_image=all`, new runs default to `pooled`, "
        "which selects other defaults for `max_concepts`, `min_steps`, `decoder` and "
        "`optimizer.learning_rate`.",
    )
    max_concepts: int = Field(
        default=0,
        ge=0,
        le=256,
        description="Maximum number of findings, or of words if the pack gives no findings, that "
        "are predicted from the image and condition the decoder. It needs `image_features=pooled`.",
    )
    image_encoder: str | None = Field(
        default=None,
        description="timm encoder to use instead of the model's image tower, with its own "
        "pretrained weights and pixel normalization.",
    )
    vocabulary: Literal["public", "reports"] = Field(
        default="public",
        description="Words that may become tokens. `public`: those of a built-in English word list "
        "and of the model's pack. `reports`: every word in the reports of at least 3 patients, "
        "which can include names.",
    )
    max_study_images: int = Field(
        default=1,
        ge=1,
        le=256,
        description="Maximum number of images of one imaging study that the decoder attends to. Of "
        "a larger study, evenly spaced rows are used. 1 ignores studies. New runs default to 8.",
    )
    decoder: DecoderSettings = DecoderSettings()
    data: CaptionerDataSettings = CaptionerDataSettings()
    optimizer: CaptionerOptimizerSettings = CaptionerOptimizerSettings()
    runtime: RuntimeSettings = RuntimeSettings()

    @model_validator(mode="after")
    def _check_image_features(self) -> Self:
        if self.image_features == "pooled" and self.optimizer.freeze_image != "all":
            raise ValueError(
                "image_features=pooled needs optimizer.freeze_image=all, got "
                f"{self.optimizer.freeze_image}"
            )
        if self.max_concepts and self.image_features != "pooled":
            raise ValueError(f"max_concepts={self.max_concepts} needs image_features=pooled")
        return self

    @classmethod
    def from_overrides(cls, overrides: Mapping[str, Any]) -> Self:
        """Apply overrides to the default settings.

        Args:
            overrides: Setting values by dotted key, such as `decoder.layers`.

        Returns:
            The validated settings.

        Raises:
            InputError: If a key is unknown or a value is invalid.
        """
        values = {**_NEW_RUN_VALUES, **overrides}
        if values.get("optimizer.freeze_image") == "all":
            values.setdefault("image_features", "pooled")
        if values.get("image_features") == "pooled":
            values = _POOLED_VALUES | values
        return validate_schema(cls, unflatten_dict(values), "these settings")
