"""Settings schemas for pretraining.

The knowledge pack, the preset and the recipe override the defaults in this module. The field
descriptions are the source of the settings reference in the manual.
"""

from typing import Annotated, Literal, Self

from pydantic import (
    BeforeValidator,
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveInt,
    model_validator,
)

from medkco.curriculum.plan import DEFAULT_FINAL_FRACTION
from medkco.curriculum.representativeness import Cut
from medkco.knowledge.pack import Pack
from medkco.objective.alpha import AlphaSchedule
from medkco.schema import Schema
from medkco.settings.runtime import RuntimeSettings


def _split_label_names(value: object) -> object:
    return value.replace(",", ";").split(";") if isinstance(value, str) else value


_DEFAULT_PACK = Pack()
Fraction = Annotated[float, Field(ge=0, le=1)]
FrozenLayers = NonNegativeInt | Literal["all"]
ImagePooling = Literal["encoder", "statistics"]
TextPooling = Literal["mixed", "last"]
LabelNames = Annotated[tuple[str, ...], BeforeValidator(_split_label_names)]


class ModelSettings(Schema):
    """Architecture, input size and initial weights of the model."""

    framework: Literal["clip", "filip"] = Field(
        default="clip",
        description="Similarity function. `clip` compares pooled embeddings. `filip` compares "
        "image patches with text tokens.",
    )
    image_encoder: str = Field(
        default="timm/resnet50.a1_in1k",
        description="Image encoder: a timm model name, a Hugging Face id or a timm directory.",
    )
    text_encoder: str = Field(
        default="emilyalsentzer/Bio_ClinicalBERT",
        description="Text encoder: a Hugging Face id or a directory. It needs a fast tokenizer.",
    )
    pretrained: bool = Field(
        default=True,
        description="Load the pretrained encoder weights. If false, initialize them randomly.",
    )
    image_size: int = Field(
        default=_DEFAULT_PACK.image.size,
        ge=16,
        le=4096,
        description="Side length of the square input image, in pixels. The pack sets the default.",
    )
    image_fit: Literal["pad", "stretch"] | None = Field(
        default=None,
        description="How an image becomes square: `pad` or `stretch`. If null, as in the pack.",
    )
    normalize_pixels: bool = Field(
        default=False,
        description="Normalize pixels with the image encoder's mean and standard deviation. "
        "Defaults to true if `model.image_encoder` is not the encoder of a preset.",
    )
    image_pooling: ImagePooling = Field(
        default="encoder",
        description="Image features: the `encoder`'s own pooling, or `statistics`: the class token "
        "and the mean, maximum and minimum over the patches, at three depths of a vision "
        "transformer. `filip` does not pool.",
    )
    text_pooling: TextPooling = Field(
        default="mixed",
        description="Hidden states that are averaged into text features: `mixed` for 1, 2 and the "
        "last, as in the paper, or `last`.",
    )
    standardize_features: bool = Field(
        default=False,
        description="Standardize the image features with statistics of the training rows, "
        "before the projection.",
    )
    feature_dropout: float = Field(
        default=0,
        ge=0,
        lt=1,
        description="Dropout probability of the standardized image features.",
    )
    embedding_size: PositiveInt = Field(
        default=512,
        description="Dimension of the shared embedding space. Defaults to 256 with `filip`.",
    )
    max_tokens: int = Field(
        default=256, ge=4, description="Maximum text length in tokens. Longer texts are truncated."
    )
    start_from: str | None = Field(
        default=None,
        description="Model to take the initial weights from: a run directory, a model directory or "
        "a Hugging Face id, also of a CLIP, SigLIP or open_clip model. That model determines all "
        "other `model` settings.",
    )


class DataSettings(Schema):
    """Selection of training rows and construction of their texts."""

    hold_out: LabelNames = Field(
        default=(),
        description="Exclude the training and validation images that have one of these labels or a "
        "subtype, or whose caption mentions one. A string is split at commas and semicolons.",
    )
    hold_out_separated_terms: bool = Field(
        default=False,
        description="Also hold out a caption in which the words of a held-out term are separated "
        "or reordered, as in 'the heart is mildly enlarged'. All presets enable it.",
    )
    drop_unreadable: bool = Field(
        default=False,
        description="Exclude rows whose image cannot be read, instead of raising an error.",
    )
    drop_leaks: bool = Field(
        default=False,
        description="Exclude training rows that leak into validation or test rows, instead of "
        "raising an error.",
    )
    unknown_labels: Literal["error", "caption"] = Field(
        default="error",
        description="What to do with labels that the pack does not define: raise an `error`, or "
        "append them to the row's `caption`.",
    )
    label_captions: bool = Field(
        default=False,
        description="Derive labels by rules, as `medkco label` does, for rows that have a caption "
        "and no label. It has no effect without a pack that has labels.",
    )
    use_studies: bool = Field(
        default=False,
        description="Treat rows that share a `study` as one examination: their texts are not "
        "negatives for each other, and they must not cross splits. All presets enable it.",
    )
    augment: bool = Field(
        default=True,
        description="Apply the pack's image augmentation. Without it, frozen image layers run once "
        "per image, and their outputs are cached.",
    )
    one_finding: bool = Field(
        default=False,
        description="State only one of a row's positive findings in a report-style text.",
    )


class CurriculumSettings(Schema):
    """Order in which image-text pairs enter training."""

    labels: bool = Field(
        default=True, description="Order label pairs by the stage that the pack gives each label."
    )
    descriptions: bool = Field(default=True, description="Order caption pairs by typicality.")
    description_stages: PositiveInt = Field(
        default=2, description="Number of caption stages (S in the paper)."
    )
    cut: Cut = Field(
        default="count",
        description="How to divide the ranked captions into stages: equal row `count`, or equal "
        "`width` in typicality.",
    )
    order: Literal["forward", "reversed", "random"] = Field(
        default="forward",
        description="Stage order. `reversed` and `random` are experimental controls. `random` "
        "assigns rows at random to stages of the same sizes.",
    )
    cumulative: bool = Field(
        default=True, description="Include the pairs of all earlier stages in each stage."
    )
    final_share: Fraction = Field(
        default=DEFAULT_FINAL_FRACTION,
        description="Fraction of the steps reserved for the last cumulative stage.",
    )
    balance: Fraction = Field(
        default=0,
        description="Class-balancing exponent. A row's sampling weight is `count ** -balance`, "
        "where `count` is the number of rows that have its rarest label.",
    )
    ranker: str | None = Field(
        default=None,
        description="Model that ranks the captions by typicality, which may be a published one. "
        "If null, the model in training.",
    )
    clusters: PositiveInt = Field(
        default=20,
        description="Number of k-means clusters for ranking captions without labels. It is "
        "limited to one cluster per ten captions.",
    )


class LossSettings(Schema):
    """Contrastive loss and its schedules."""

    alpha: AlphaSchedule = Field(
        default="linear", description="Schedule of alpha, the weight of the text-to-image loss."
    )
    alpha_unit: Literal["step", "epoch"] = Field(
        default="step",
        description="When alpha advances: at every `step`, or at every `epoch` as in the paper. "
        "Each stage has `epochs` epochs, so it then gets an equal part of the schedule.",
    )
    max_alpha: NonNegativeFloat = Field(
        default=1, description="Factor that multiplies the alpha schedule."
    )
    self_paced: Literal["log", "logit"] | None = Field(
        default=None,
        description="Weight each pair by its loss, as in the CL-log and CL-logit baselines.",
    )
    temperature: float = Field(
        default=0.07,
        ge=0.01,
        description="Initial value of the learned temperature. With `model.start_from`, that "
        "model's temperature is used instead.",
    )
    negatives: Literal["all", "refuted"] = Field(
        default="all",
        description="Negatives for an image: `all` other texts in the batch, or only those that "
        "its labels contradict (`refuted`).",
    )
    label_weight: NonNegativeFloat = Field(
        default=0,
        description="Weight of a sigmoid loss on every pair of an image and a training label. It "
        "also gives each of those labels a calibrated probability. Defaults to 0 with `filip`.",
    )
    cross_source_weight: float = Field(
        default=1,
        gt=0,
        le=1,
        description="Weight of a negative pair whose image and text come from different sources. "
        "A low weight reduces the reward for recognizing the source.",
    )
    center_unseen: bool = Field(
        default=False,
        description="Store each label's mean embedding, with which a softmax corrects the logits "
        "of classes that training never saw. It has no effect with `filip`.",
    )
    unseen_negatives: int = Field(
        default=0,
        ge=0,
        le=1024,
        description="Number of extra prompts per batch for pack labels that no training row has. "
        "They are negatives for images labeled `normal`.",
    )


class OptimizerSettings(Schema):
    """AdamW, its learning rate schedule, and layer freezing."""

    batch_size: int = Field(
        default=_DEFAULT_PACK.training.batch_size,
        ge=2,
        description="Pairs per step, summed over all processes. The pack sets the default.",
    )
    learning_rate: NonNegativeFloat = Field(
        default=_DEFAULT_PACK.training.learning_rate,
        description="Peak learning rate of a linear warm-up followed by cosine decay. The "
        "projections and the temperature always use it. The pack sets the default.",
    )
    image_learning_rate: NonNegativeFloat | None = Field(
        default=None,
        description="Peak learning rate of the image encoder. If null, `learning_rate * "
        "image_rate_factor`.",
    )
    image_rate_factor: NonNegativeFloat = Field(
        default=1, description="Learning rate of the image encoder, relative to `learning_rate`."
    )
    text_learning_rate: NonNegativeFloat | None = Field(
        default=None,
        description="Peak learning rate of the text encoder. If null, `learning_rate * "
        "text_rate_factor`.",
    )
    text_rate_factor: NonNegativeFloat = Field(
        default=1,
        description="Learning rate of the text encoder, relative to `learning_rate`. Defaults to "
        "1 in every recipe if the pack has no labels.",
    )
    weight_decay: NonNegativeFloat = Field(
        default=_DEFAULT_PACK.training.weight_decay,
        description="Weight decay. Biases, normalization gains and the temperature are not "
        "decayed. In pretraining, the pack sets the default.",
    )
    warmup: Fraction | Literal["epoch"] = Field(
        default=0.04,
        description="Length of the learning rate warm-up: a fraction of all steps, or `epoch` for "
        "the first epoch of the first stage, as in the paper.",
    )
    clip_norm: float = Field(default=1, gt=0, description="Maximum global gradient norm.")
    freeze_image: FrozenLayers = Field(
        default=0,
        description="Number of image encoder layers to freeze, counting the stem as the first, "
        "or `all`.",
    )
    freeze_text: FrozenLayers = Field(
        default=0,
        description="Number of text encoder layers to freeze, counting the embeddings as the "
        "first, or `all`.",
    )
    lora_image: NonNegativeInt = Field(
        default=0,
        description="Rank of LoRA adapters on the image encoder's linear layers. If it is not 0, "
        "the adapters are trained in place of the encoder's weights, whatever `freeze_image` is, "
        "and are merged into the saved model.",
    )
    lora_text: NonNegativeInt = Field(
        default=0, description="As `lora_image`, for the text encoder."
    )

    @property
    def resolved_image_learning_rate(self) -> float:
        """`image_learning_rate` if it is set, else `learning_rate * image_rate_factor`."""
        if self.image_learning_rate is None:
            return self.learning_rate * self.image_rate_factor
        return self.image_learning_rate

    @property
    def resolved_text_learning_rate(self) -> float:
        """`text_learning_rate` if it is set, else `learning_rate * text_rate_factor`."""
        if self.text_learning_rate is None:
            return self.learning_rate * self.text_rate_factor
        return self.text_learning_rate


class SelectionSettings(Schema):
    """Selection of the saved weights by validation score. It needs at least 100 validation rows."""

    validation_count: NonNegativeInt = Field(
        default=0,
        description="Number of evenly spaced validations in the last stage. The weights with the "
        "best score are saved. With 0, the last weights are saved.",
    )
    tolerance: NonNegativeFloat = Field(
        default=0,
        description="A later score counts as the best if it is at most this far below the highest "
        "one, because such a difference is mostly noise.",
    )
    early_stopping: PositiveInt | None = Field(
        default=None,
        description="Stop after this many consecutive validations that are not the best.",
    )
    interpolation: Fraction = Field(
        default=1,
        description="Position of the validated and saved weights between those of "
        "`model.start_from` (0) and the trained weights (1).",
    )


class Settings(Schema):
    """All settings of a pretraining run."""

    preset: str = Field(
        default="base",
        description="Name of the preset, which sizes the model. Defaults to `cpu` or `gpu` by the "
        "device, and to `base` with the recipe `paper`.",
    )
    recipe: str = Field(
        default="default", description="Name of the recipe, which selects curriculum and loss."
    )
    seed: int = Field(
        default=0,
        ge=0,
        lt=2**32,
        description="Random seed for initialization, data order, prompts and augmentation.",
    )
    steps: PositiveInt | None = Field(
        default=None, description="Number of optimizer steps. If null, computed from `epochs`."
    )
    epochs: float = Field(
        default=5,
        gt=0,
        description="Run length in passes over all image-text pairs. If `steps` is set, it only "
        "defines the epoch of `loss.alpha_unit` and `optimizer.warmup`.",
    )
    min_steps: PositiveInt = Field(
        default=1, description="Lower bound on the number of steps that `epochs` gives."
    )
    model: ModelSettings = ModelSettings()
    data: DataSettings = DataSettings()
    curriculum: CurriculumSettings = CurriculumSettings()
    loss: LossSettings = LossSettings()
    optimizer: OptimizerSettings = OptimizerSettings()
    selection: SelectionSettings = SelectionSettings()
    runtime: RuntimeSettings = RuntimeSettings()

    @model_validator(mode="after")
    def _check_interpolation(self) -> Self:
        if self.selection.interpolation < 1 and not self.model.start_from:
            raise ValueError(
                f"selection.interpolation={self.selection.interpolation} needs model.start_from, "
                "because new projections are random at the start"
            )
        return self
