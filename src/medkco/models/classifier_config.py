"""The stored description of a fitted classifier, and its decision rule."""

from typing import Self

import numpy as np
from numpy.typing import NDArray
from pydantic import model_validator

from medkco.models.classifier_head import TaskKind
from medkco.schema import Schema


class FitSummary(Schema):
    """How a classifier was fitted. It is published, so it has only counts and metrics.

    Attributes:
        training_images: The number of training images.
        validation_images: The number of images that it was calibrated on, or 0.
        is_cross_validated: Whether those are training images, each held out with its patient.
        finetuned_epochs: The number of epochs for which the saved image tower was trained.
        metrics: The metrics on the validation images, which are not test results.
    """

    training_images: int
    validation_images: int
    is_cross_validated: bool
    finetuned_epochs: int = 0
    metrics: dict[str, float]


class ClassifierConfig(Schema):
    """The classes of a classifier and their operating points. Tuples have one value per class.

    Attributes:
        kind: Whether the classes are mutually exclusive, independent, or grades.
        classes: The class names. Grades are in ascending order.
        target: The manifest column with the classes, or None for the label columns.
        is_one_vs_rest: Whether the classes are one label and its absence.
        negative_class: The class without a finding, if a single-label task has one.
        prevalences: The prevalence that the probabilities are calibrated for.
        thresholds: The minimum probability of a positive prediction. For a grade, it applies to
            the probability of that grade or a higher one.
        sensitivity: The sensitivity that the thresholds were selected for, if any.
        prompt_labels: The label that describes each class to a text encoder, or none at all.
        prompts: The prompts that the head started from, by label.
        summary: The sizes of the data, and the validation metrics.
    """

    kind: TaskKind
    classes: tuple[str, ...]
    target: str | None
    is_one_vs_rest: bool
    negative_class: str | None
    prevalences: tuple[float, ...]
    thresholds: tuple[float, ...]
    sensitivity: float | None
    prompt_labels: tuple[str, ...] = ()
    prompts: dict[str, list[str]]
    summary: FitSummary

    @model_validator(mode="after")
    def _check_lengths(self) -> Self:
        if not len(self.classes) == len(self.prevalences) == len(self.thresholds):
            raise ValueError("classes, prevalences and thresholds must have equal lengths")
        if len(self.prompt_labels) not in (0, len(self.classes)):
            raise ValueError("prompt_labels must be empty or have one label per class")
        return self

    def compute_decisions(self, probabilities: NDArray[np.float64]) -> NDArray[np.bool_]:
        """Return the mask of the predicted classes, given `probabilities` (rows, classes)."""
        is_reached = compute_threshold_scores(probabilities, self.kind) >= self.thresholds
        if self.kind == "multi-label":
            return is_reached
        class_indices = np.arange(len(self.classes))
        if self.kind == "ordinal":
            return class_indices == (class_indices * is_reached).max(axis=1, keepdims=True)
        # Dividing by the prevalence maximizes the balanced accuracy.
        ratios = probabilities / self.prevalences
        if self.sensitivity is not None:
            is_negative = np.array([name == self.negative_class for name in self.classes])
            # In order of precedence: a finding that reaches its threshold, then the negative class.
            ranks = np.where(is_negative, 1, 2 * is_reached)
            ratios = np.where(ranks == ranks.max(axis=1, keepdims=True), ratios, -1)
        return class_indices == ratios.argmax(axis=1, keepdims=True)


def compute_threshold_scores[T: np.number](values: NDArray[T], kind: TaskKind) -> NDArray[T]:
    """Return `values` (rows, classes), or for grades, the sums over each grade and above."""
    return np.cumsum(values[:, ::-1], axis=1)[:, ::-1] if kind == "ordinal" else values
