"""The schema of a knowledge pack, which contains all modality-specific configuration."""

import re
from functools import cached_property
from graphlib import CycleError, TopologicalSorter
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, field_validator, model_validator

from medkco.errors import format_suggestion
from medkco.knowledge.normalization import normalize_label
from medkco.schema import Schema

FORMAT_VERSION = 1
PLACEHOLDER = "{}"


def _parse_text(value: Any) -> str:
    """Require a non-empty string, and collapse its whitespace to single spaces."""
    if isinstance(value, bool):
        raise ValueError("YAML parses an unquoted NO, YES, ON or OFF as a boolean; add quotes")
    if not isinstance(value, str | None):
        raise ValueError(f"YAML parses this value as {value}, not as a string; add quotes")
    if not value or value.isspace():
        raise ValueError("the text must not be empty")
    return " ".join(value.split())


def _coerce_to_list(value: Any) -> Any:
    return [value] if isinstance(value, str | int | float) else value or []


def _validate_template(template: str) -> str:
    if template.count(PLACEHOLDER) != 1:
        raise ValueError(f"a template must contain exactly one {PLACEHOLDER} placeholder")
    return template


Text = Annotated[str, BeforeValidator(_parse_text)]
Texts = Annotated[tuple[Text, ...], BeforeValidator(_coerce_to_list)]
Template = Annotated[Text, AfterValidator(_validate_template)]
Templates = Annotated[tuple[Template, ...], Field(min_length=1), BeforeValidator(_coerce_to_list)]
Fraction = Annotated[float, Field(ge=0, le=1)]


class Window(Schema):
    """The range of Hounsfield units that is displayed from black to white.

    Attributes:
        center: The middle of the range.
        width: The length of the range.
    """

    center: float
    width: float = Field(gt=0)


NAMED_WINDOWS = {
    "lung": Window(center=-600, width=1500),
    "soft tissue": Window(center=40, width=400),
    "brain": Window(center=40, width=80),
    "bone": Window(center=400, width=1800),
}


def _resolve_window_name(window: Any) -> Any:
    if not isinstance(window, str):
        return window
    for name, named_window in NAMED_WINDOWS.items():
        if normalize_label(name) == normalize_label(window):
            return named_window
    raise ValueError(f"a window must be {', '.join(NAMED_WINDOWS)} or {{center: C, width: W}}")


class ImageSettings(Schema):
    """How images are rendered and resized to the model's square input.

    Attributes:
        size: Height and width in pixels.
        fit: "pad" preserves the aspect ratio and pads the image; "stretch" does not preserve it.
        windows: The windows of CT images: one for grayscale, or three for the color channels. By
            default, a file's own window is used.
    """

    size: int = Field(default=224, ge=16, le=4096)
    fit: Literal["pad", "stretch"] = "pad"
    # Omitted when empty, because cache keys and model digests include the serialized settings.
    windows: tuple[Annotated[Window, BeforeValidator(_resolve_window_name)], ...] = Field(
        default=(), exclude_if=lambda windows: not windows
    )

    @field_validator("windows", mode="before")
    @classmethod
    def _validate_window_count(cls, windows: Any) -> Any:
        windows = [windows] if isinstance(windows, dict) else _coerce_to_list(windows)
        if isinstance(windows, list | tuple) and len(windows) not in (0, 1, 3):
            raise ValueError(f"must have 1 window, or 3 for the color channels, got {len(windows)}")
        return windows


class AugmentationSettings(Schema):
    """Probabilities and ranges of the training augmentations.

    Attributes:
        flip: Probability of a horizontal flip. The default is 0 because laterality may be
            significant in a new modality.
        affine_probability: Probability of rotating, scaling and translating an image.
        degrees: Maximum rotation in either direction.
        scale: Minimum and maximum scale factor.
        shift: Maximum translation along each axis, as a fraction of the image size.
        colour_probability: Probability of brightness and contrast jitter.
        brightness: Maximum deviation of the brightness factor from 1.
        contrast: Maximum deviation of the contrast factor from 1.
    """

    flip: Fraction = 0.0
    affine_probability: Fraction = 1.0
    degrees: float = Field(default=10.0, ge=0, le=180)
    scale: tuple[float, float] = (0.85, 1.25)
    shift: Fraction = 0.06
    colour_probability: Fraction = 0.8
    brightness: Fraction = 0.2
    contrast: Fraction = 0.2

    @field_validator("scale")
    @classmethod
    def _validate_scale(cls, scale: tuple[float, float]) -> tuple[float, float]:
        if not 0 < scale[0] <= scale[1]:
            raise ValueError(f"must be [min, max] with 0 < min <= max, got {list(scale)}")
        return scale


class TrainingSettings(Schema):
    """The modality's default optimizer settings.

    Attributes:
        batch_size: Number of pairs per step, over all processes.
        learning_rate: Peak learning rate.
        weight_decay: AdamW weight decay.
    """

    batch_size: int = Field(default=48, ge=2)
    learning_rate: float = Field(default=1e-4, gt=0)
    weight_decay: float = Field(default=1e-5, ge=0)


class SentenceTemplates(Schema):
    """Templates that turn a label into a sentence, unless the label defines its own sentences.

    Attributes:
        positive: Templates for a finding that is present.
        negative: Templates for a finding that is absent.
        uncertain: Templates for a finding that is uncertain.
    """

    positive: Templates = ("{}",)
    negative: Templates = ("no {}",)
    uncertain: Templates = ("possible {}",)


class Label(Schema):
    """The definition of one label.

    Attributes:
        stage: Stage in the label-level curriculum.
        stage_source: Origin of `stage`: the paper, a language model or the user.
        spellings: Aliases of the label: synonyms and abbreviations.
        kind_of: Parent labels, of which this label is a subtype.
        mentions: Terms that imply the label in a caption but are not aliases, such as "myopic".
        absence_terms: Terms with which a report states that the finding is absent, such as
            "normal heart size".
        unrelated_terms: Terms that contain an alias or a mention but do not state the finding in
            a report, such as "pericardial effusion".
        descriptions: Short clinical descriptions, used in prompts in place of the name.
        positive: Sentences that override the pack's positive sentence templates.
        negative: Sentences that override the pack's negative sentence templates.
        uncertain: Sentences that override the pack's uncertain sentence templates.
    """

    stage: Literal[1, 2, 3]
    stage_source: Literal["paper", "model", "user"] = "user"
    spellings: Texts = ()
    kind_of: Texts = ()
    mentions: Texts = ()
    absence_terms: Texts = ()
    unrelated_terms: Texts = ()
    descriptions: Texts = ()
    positive: Texts = ()
    negative: Texts = ()
    uncertain: Texts = ()

    @model_validator(mode="before")
    @classmethod
    def _require_stage(cls, entry: Any) -> Any:
        if entry is None or (isinstance(entry, dict) and entry.get("stage") is None):
            raise ValueError("the stage is missing; set 'stage' to 1, 2 or 3")
        return entry

    @field_validator("stage", mode="before")
    @classmethod
    def _reject_boolean_stage(cls, stage: Any) -> Any:
        # YAML parses "yes" as True, which equals 1. As a string, it fails the Literal check.
        return str(stage) if isinstance(stage, bool) else stage


class Pack(Schema):
    """The labels, prompts and default settings of one imaging modality.

    Attributes:
        format_version: Version of the pack file format.
        name: Name of the pack.
        credit: Attribution for the pack's content.
        image: Resizing settings.
        augmentation: Augmentation settings.
        training: Default optimizer settings.
        text_style: "prompt" states one finding per text; "report" states all findings of a row.
        templates: Templates into which a sentence or a report is inserted.
        sentences: Templates that turn a label into a sentence.
        labels: Label definitions by canonical name.
    """

    format_version: int = FORMAT_VERSION
    name: Text = "general"
    credit: str = ""
    image: ImageSettings = ImageSettings()
    augmentation: AugmentationSettings = AugmentationSettings()
    training: TrainingSettings = TrainingSettings()
    text_style: Literal["prompt", "report"] = "prompt"
    templates: Templates = ("{}",)
    sentences: SentenceTemplates = SentenceTemplates()
    labels: dict[Text, Label] = Field(default_factory=dict)

    def find(self, spelling: str) -> str | None:
        """Look up a label by its name or an alias.

        Args:
            spelling: The name or alias, compared after `normalize_label`.

        Returns:
            The canonical name of the label, or None if the pack has no such label.
        """
        return self.names_by_key.get(normalize_label(spelling)) or self._find_abbreviated(spelling)

    def _find_abbreviated(self, spelling: str) -> str | None:
        """Look up "name (abbreviation)". A qualifier such as "(old)" is no abbreviation."""
        if not (match := re.fullmatch(r"([^()]+)\(([^()]+)\)\s*", spelling)):
            return None
        name_key, suffix_key = map(normalize_label, match.groups())
        name, letters = self.names_by_key.get(name_key), iter(name_key)
        initials = "".join(word[0] for word in match[1].lower().split())
        # Without the last initial, "nodule (no)" would pass as an abbreviation.
        has_initials = suffix_key[:1] == initials[:1] and initials[-1:] in suffix_key[1:]
        is_abbreviation = has_initials and all(letter in letters for letter in suffix_key)
        return name if is_abbreviation or name == self.names_by_key.get(suffix_key) else None

    def get_label_key(self, label: str) -> str:
        """Return a key that is equal for `label`, which may be any text, and all its aliases."""
        return normalize_label(self.find(label) or label)

    def get_parents(self, name: str) -> list[str]:
        """Return the canonical names of the direct parents of the label `name`."""
        return [self.names_by_key[normalize_label(parent)] for parent in self.labels[name].kind_of]

    @cached_property
    def ancestors_by_label(self) -> dict[str, frozenset[str]]:
        """For each label, the set of the label itself and all its `kind_of` ancestors."""
        ancestors_by_label: dict[str, frozenset[str]] = {}
        parents_by_name = {name: self.get_parents(name) for name in self.labels}
        for name in TopologicalSorter(parents_by_name).static_order():
            parent_lineages = (ancestors_by_label[parent] for parent in parents_by_name[name])
            ancestors_by_label[name] = frozenset([name]).union(*parent_lineages)
        return ancestors_by_label

    @cached_property
    def names_by_key(self) -> dict[str, str]:
        """The canonical label name for each normalized name and alias."""
        names_by_key: dict[str, str] = {}
        for name, label in self.labels.items():
            for alias in (name, *label.spellings):
                existing_name = names_by_key.setdefault(normalize_label(alias), name)
                if existing_name != name:
                    raise ValueError(
                        f"labels '{existing_name}' and '{name}' both match '{alias}' "
                        "(case, punctuation, spacing and plurals are ignored)"
                    )
        return names_by_key

    @model_validator(mode="before")
    @classmethod
    def _validate_format_version(cls, content: Any) -> Any:
        version = content.get("format_version") if isinstance(content, dict) else None
        if isinstance(version, int | float) and version > FORMAT_VERSION:
            raise ValueError(
                f"format_version {version} is newer than the highest supported version "
                f"({FORMAT_VERSION}); upgrade medkco"
            )
        return content

    @model_validator(mode="after")
    def _validate_labels(self) -> Self:
        # Building the index raises if two labels have an alias in common.
        names_by_key = self.names_by_key
        for name, label in self.labels.items():
            for parent in label.kind_of:
                if normalize_label(parent) not in names_by_key:
                    raise ValueError(
                        f"labels.{name}.kind_of: unknown label '{parent}'."
                        + format_suggestion(parent, self.labels)
                    )
        try:
            TopologicalSorter({name: self.get_parents(name) for name in self.labels}).prepare()
        except CycleError as error:
            raise ValueError(f"kind_of forms a cycle: {' > '.join(error.args[1])}") from None
        return self
