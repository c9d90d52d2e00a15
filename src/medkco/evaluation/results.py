"""Evaluation results. `dataclasses.asdict` converts them to their JSON form."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np
import pandas as pd

from medkco.evaluation.metrics.bootstrap import Estimate
from medkco.evaluation.metrics.classification import ClassScores, Predictions
from medkco.evaluation.metrics.retrieval import Ranks
from medkco.evaluation.units import Units

# By `single_label`, in order of preference. The last of each is defined for every test set.
_PRIMARY_METRICS = {
    None: ("recall_at_10", "recall_at_5", "recall_at_1"),
    True: ("balanced_accuracy", "accuracy"),
    False: ("macro_auc", "accuracy"),
}


@dataclass(frozen=True)
class Group:
    """The metrics of the scored rows that have one value in a column.

    Attributes:
        images: The number of scored images.
        patients: The number of their patients.
        metrics: The overall metrics, by name.
        classes: The metrics of each class. Empty for retrieval.
        studies: The number of scored studies, or None if images were scored.
    """

    images: int
    patients: int
    metrics: dict[str, Estimate]
    classes: dict[str, ClassScores]
    studies: int | None = None


@dataclass(frozen=True)
class Difference:
    """The metrics of a model minus those of another, with paired 95% confidence intervals.

    Attributes:
        metrics: The differences of the overall metrics that both models have, by name.
        classes: The differences of the metrics of each class. Empty for retrieval.
    """

    metrics: dict[str, Estimate]
    classes: dict[str, ClassScores]


@dataclass(frozen=True)
class RowsUsed:
    """Rows used for fitting or selection. They share no image or patient with the scored rows.

    Attributes:
        origin: A description of the rows, such as "the val rows of data.csv".
        images: The number of rows.
    """

    origin: str
    images: int


@dataclass(frozen=True)
class ProbeFit:
    """How a linear probe was fitted.

    Attributes:
        training: The rows that it was fitted on, or that its shots were sampled from.
        shots: The number of images per class, or None for all rows.
        strengths: The L2 penalty that each trial selected.
    """

    training: RowsUsed
    shots: int | None
    strengths: list[float]


class _PerImageResults:
    """Attributes that are not dataclass fields, and therefore not part of the JSON form."""

    rows: pd.DataFrame
    units: Units
    trial_predictions: Sequence[Predictions] = ()
    ranks: Mapping[str, Ranks] | None = None

    @property
    def predictions(self) -> Predictions | None:
        """The predictions of the first trial, or None for a task without classes."""
        return self.trial_predictions[0] if self.trial_predictions else None


@dataclass
class Evaluation(_PerImageResults):
    """The metrics of a model on a test set.

    Attributes:
        task: "zero-shot", "retrieval", "probe", "classifier" or "report generation". With an
            adapted model, it starts with "zero-shot adapted to".
        images: The number of scored images.
        patients: The number of their patients.
        left_out: The number of excluded rows per reason: `unlabelled`, `unreadable`, `repeated`
            (an identical file), `same_picture` (a near-duplicate), `conflicting_labels` and
            `leaked`.
        leaks_checked: Whether all training data of the model was available for the leak check.
        metrics: The overall metrics, by name.
        single_label: Whether the classes are mutually exclusive. None for a task without classes.
        classes: The metrics of each class.
        leaks_kept: The number of leaked rows that were scored on request.
        disagreeing_repeats: The number of excluded duplicates with other labels than their first
            occurrence.
        validation: The rows on which thresholds and the L2 penalty were selected, if any.
        thresholds: The selected probability threshold of each class.
        softmax: For the task "zero-shot", the `softmax` argument with which `predict` gives the
            same probabilities, so that the thresholds apply.
        probe: How the linear probe was fitted, for the task "probe".
        groups: The metrics of subsets of the rows, by column and then by value.
        studies: The number of scored studies, or None if images were scored. With studies, the
            `images` of a class count studies too.
        image_metrics: If studies were scored by "zero-shot" or "classifier", the overall metrics of
            their single images against the same targets.
        rule_derived: The number of scored images whose labels `label_reports` derived from text.
        prompts: The texts that the model was prompted with, by label.
        versus: The evaluation of a second model on the same rows, if one was given.
        difference: These metrics minus those of `versus`.
        rows: The scored manifest rows, one per image or study. Not part of the JSON form.
        predictions: The predictions in the order of `rows`, of the first trial if there are
            several. Not part of the JSON form.
    """

    task: str
    images: int
    patients: int
    left_out: dict[str, int]
    leaks_checked: bool
    metrics: dict[str, Estimate] = field(default_factory=dict)
    single_label: bool | None = None
    classes: dict[str, ClassScores] = field(default_factory=dict)
    leaks_kept: int = 0
    disagreeing_repeats: int = 0
    validation: RowsUsed | None = None
    thresholds: dict[str, float] = field(default_factory=dict)
    softmax: bool | None = None
    probe: ProbeFit | None = None
    groups: dict[str, dict[str, Group]] = field(default_factory=dict)
    studies: int | None = None
    image_metrics: dict[str, Estimate] = field(default_factory=dict)
    rule_derived: int = 0
    prompts: dict[str, list[str]] = field(default_factory=dict)
    versus: "Evaluation | None" = None
    difference: Difference | None = None

    @property
    def unit_name(self) -> str:
        """What was scored: "images" or "studies"."""
        return "images" if self.studies is None else "studies"


def compute_primary_metric(evaluation: Evaluation) -> tuple[str, float]:
    """Reduce `evaluation` to the one value by which models are compared.

    Returns:
        The name and value of the task's preferred metric among those that are defined for the test
        set. For retrieval, the value is the mean of both directions.
    """
    is_retrieval = evaluation.single_label is None
    prefixes = ("image_to_text_", "text_to_image_") if is_retrieval else ("",)
    name = next(
        name
        for name in _PRIMARY_METRICS[evaluation.single_label]
        if all(prefix + name in evaluation.metrics for prefix in prefixes)
    )
    return name, float(np.mean([evaluation.metrics[prefix + name].value for prefix in prefixes]))
