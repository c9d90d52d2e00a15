"""Classification metrics for single-label and multi-label test sets."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray

from medkco.errors import InputError
from medkco.evaluation.metrics.bootstrap import (
    DEFAULT_RESAMPLE_COUNT,
    Estimate,
    FloatArray,
    Resamples,
    bootstrap_differences,
    bootstrap_trials,
)
from medkco.evaluation.metrics.calibration import Calibration
from medkco.evaluation.metrics.kappa import compute_quadratic_kappa
from medkco.evaluation.metrics.one_vs_rest import ClassScorer, compute_size_of_mean, count_patients

type BoolMatrix = NDArray[np.bool_]
type RowSelection = NDArray[np.intp] | slice
# A class index, or None for an overall metric, and a metric name.
type _MetricKey = tuple[int | None, str]

_THRESHOLD_METRICS = ("sensitivity_at_threshold", "specificity_at_threshold")


@dataclass(frozen=True, eq=False)
class Predictions:
    """A classifier's outputs and the targets. Each matrix has shape (image_count, class_count).

    Attributes:
        classes: The class names, in column order.
        probabilities: The predicted probabilities, float64.
        decisions: True where the class is predicted.
        truth: The targets: True where the image has the class.
        known: The valid mask: False where the label is uncertain, which excludes the image from
            the metrics of that class.
        thresholds: The minimum probability of a positive prediction, float64 of shape
            (class_count,). NaN for a class without a threshold; None if none were selected.
        single_label: Whether the classes are mutually exclusive.
        ordinal: Whether the mutually exclusive classes are grades, in ascending order.
        negative_class: The mutually exclusive class without a finding, if it is known.

    Raises:
        InputError: If a probability is NaN or infinite.
    """

    classes: list[str]
    probabilities: NDArray[np.float64]
    decisions: BoolMatrix
    truth: BoolMatrix
    known: BoolMatrix
    thresholds: NDArray[np.float64] | None = None
    single_label: bool = False
    ordinal: bool = False
    negative_class: str | None = None

    def __post_init__(self) -> None:
        if invalid_count := np.count_nonzero(~np.isfinite(self.probabilities).all(axis=1)):
            raise InputError(
                f"The model gives non-finite probabilities (NaN or infinity) for {invalid_count:,} "
                f"of {len(self.probabilities):,} images, so it cannot be scored."
            )

    def get_thresholds_by_class(self) -> dict[str, float]:
        """Return the thresholds by class name, omitting the classes that have none."""
        thresholds = [] if self.thresholds is None else self.thresholds.tolist()
        return {
            self.classes[class_index]: threshold
            for class_index, threshold in enumerate(thresholds)
            if np.isfinite(threshold)
        }

    def order_classes(self) -> list[int]:
        """Return the class indices for display: grades in order, or the most frequent first."""
        if self.ordinal:
            return list(range(len(self.classes)))
        return np.argsort(-self.truth.sum(axis=0), kind="stable").tolist()

    def build_calibration(self, row_selection: RowSelection = slice(None)) -> Calibration:
        """Bin the probabilities for the calibration metrics.

        Args:
            row_selection: The rows to include.

        Returns:
            The calibration of each image's top-1 class if the task is single-label, and of
            all valid (image, class) entries otherwise.
        """
        probabilities, targets = self.probabilities[row_selection], self.truth[row_selection]
        if not self.single_label:
            return Calibration(probabilities.T, targets.T, self.known[row_selection].T)
        is_correct = targets[np.arange(len(targets)), probabilities.argmax(axis=1)]
        return Calibration(probabilities.max(axis=1), is_correct, np.ones_like(is_correct))


@dataclass(frozen=True)
class ClassScores:
    """The one-vs-rest metrics of one class.

    Attributes:
        images: The number of images, or of studies if those are scored, that have the class.
        metrics: The estimates by metric name. Undefined metrics are omitted.
    """

    images: int
    metrics: dict[str, Estimate]


# The overall metrics by metric name, and the per-class metrics by class name.
type Scores = tuple[dict[str, Estimate], dict[str, ClassScores]]


def score_predictions(
    predictions: Predictions, patient_ids: ArrayLike, resample_count: int = DEFAULT_RESAMPLE_COUNT
) -> Scores:
    """Compute the overall and per-class metrics of one classifier, with confidence intervals.

    A macro average excludes the classes for which its metric is undefined.

    Args:
        predictions: The classifier's outputs and the targets.
        patient_ids: The patient id of each image, shape (image_count,).
        resample_count: The number of bootstrap resamples.

    Returns:
        The overall metrics by metric name, and the per-class metrics by class name.
    """
    return score_trials([predictions], patient_ids, resample_count)


def score_trials(
    trials: Sequence[Predictions],
    patient_ids: ArrayLike,
    resample_count: int = DEFAULT_RESAMPLE_COUNT,
    row_selection: RowSelection = slice(None),
) -> Scores:
    """Compute the mean metrics of several classifiers on the same images.

    Args:
        trials: The predictions of each classifier, with identical classes and targets.
        patient_ids: The patient id of each image, shape (image_count,).
        resample_count: The total number of bootstrap resamples over all trials.
        row_selection: The rows to score.

    Returns:
        The overall metrics by metric name, and the per-class metrics by class name.
    """
    scorers = [_Scorer(predictions, row_selection) for predictions in trials]
    patient_indices = pd.factorize(np.asarray(patient_ids)[row_selection])[0]
    sample_sizes = scorers[0].compute_sample_sizes(patient_indices)
    estimates = bootstrap_trials(scorers, patient_indices, resample_count, sample_sizes)
    return _group_estimates(estimates, trials[0], row_selection)


def score_differences(
    trials: Sequence[Predictions],
    reference_trials: Sequence[Predictions],
    patient_ids: ArrayLike,
    resample_count: int = DEFAULT_RESAMPLE_COUNT,
) -> Scores:
    """Compute the metrics of `trials` minus those of `reference_trials`, with paired intervals.

    Args:
        trials: The predictions of each trial of one model.
        reference_trials: As many predictions of another model, with the same classes and targets.
        patient_ids: The patient id of each image, shape (image_count,).
        resample_count: The total number of bootstrap resamples over all trials.

    Returns:
        The differences, in the format of `score_trials`.
    """
    scorer_pairs = [
        (_Scorer(predictions, slice(None)), _Scorer(reference, slice(None)))
        for predictions, reference in zip(trials, reference_trials, strict=True)
    ]
    patient_indices = pd.factorize(np.asarray(patient_ids))[0]
    sample_sizes = scorer_pairs[0][0].compute_sample_sizes(patient_indices)
    estimates = bootstrap_differences(scorer_pairs, patient_indices, resample_count, sample_sizes)
    return _group_estimates(estimates, trials[0], slice(None))


def _group_estimates(
    estimates: dict[_MetricKey, Estimate], predictions: Predictions, row_selection: RowSelection
) -> Scores:
    def select_estimates(class_index: int | None) -> dict[str, Estimate]:
        return {
            name: estimate for (index, name), estimate in estimates.items() if index == class_index
        }

    positive_counts = predictions.truth[row_selection].sum(axis=0).tolist()
    return select_estimates(None), {
        class_name: ClassScores(positive_counts[class_index], select_estimates(class_index))
        for class_index, class_name in enumerate(predictions.classes)
    }


class _Scorer:
    """Computes the overall and per-class metrics of one classifier."""

    def __init__(self, predictions: Predictions, row_selection: RowSelection) -> None:
        probabilities = predictions.probabilities[row_selection]
        decisions = predictions.decisions[row_selection]
        targets = predictions.truth[row_selection]
        valid_mask = predictions.known[row_selection]
        thresholds = predictions.thresholds
        if thresholds is None:
            thresholds = np.full(len(predictions.classes), np.nan)
        columns = zip(
            probabilities.T, decisions.T, targets.T, valid_mask.T, thresholds, strict=True
        )
        self.class_scorers = [ClassScorer(*column) for column in columns]
        self.is_single_label = predictions.single_label
        # The class metric of which each overall metric is the mean.
        self.averaged_metrics = {
            "balanced_accuracy": "sensitivity" if self.is_single_label else "balanced_accuracy",
            "accuracy": "accuracy",
            "macro_auc": "auc",
            **{name: name for name in ("average_precision", "f1", *_THRESHOLD_METRICS)},
        }
        if self.is_single_label and np.count_nonzero(targets.any(axis=0)) < 2:
            # It would be the recall of one class, which a constant prediction maximizes.
            del self.averaged_metrics["balanced_accuracy"]
        self.is_correct = (targets & decisions).any(axis=1)
        self.grade_pair_bins = None
        if predictions.ordinal:
            self.grade_pair_bins = len(thresholds) * targets.argmax(axis=1) + decisions.argmax(
                axis=1
            )
        self.calibration = predictions.build_calibration(row_selection)

    def __call__(self, resamples: Resamples) -> dict[_MetricKey, FloatArray]:
        class_metrics = [scorer(resamples) for scorer in self.class_scorers]
        overall_metrics = {}
        for name, class_metric in self.averaged_metrics.items():
            values = np.array([metrics[class_metric] for metrics in class_metrics])
            overall_metrics[name] = np.nansum(values, axis=0) / np.isfinite(values).sum(axis=0)
        if self.is_single_label:
            overall_metrics["accuracy"] = resamples.compute_mean(self.is_correct)
        if self.grade_pair_bins is not None:
            grade_count = len(self.class_scorers)
            counts = resamples.sum_by_bin(self.grade_pair_bins, grade_count**2)
            confusion = counts.reshape(grade_count, grade_count, -1)
            overall_metrics["quadratic_kappa"] = compute_quadratic_kappa(confusion)
        overall_metrics["calibration_error"] = self.calibration.compute_error(resamples)
        return _index_metrics(overall_metrics, class_metrics)

    def compute_sample_sizes(self, patient_indices: NDArray[np.intp]) -> dict[_MetricKey, float]:
        """Return the effective number of patients that determine each metric."""
        patient_count = count_patients(patient_indices)
        class_sizes = [
            scorer.compute_sample_sizes(patient_indices) for scorer in self.class_scorers
        ]
        overall_sizes: dict[str, float] = {"calibration_error": patient_count}
        for name, class_metric in self.averaged_metrics.items():
            mean_size = compute_size_of_mean([sizes[class_metric] for sizes in class_sizes])
            overall_sizes[name] = min(mean_size, patient_count)
        return _index_metrics(overall_sizes, class_sizes)


def _index_metrics[T](
    overall_metrics: dict[str, T], class_metrics: Sequence[dict[str, T]]
) -> dict[_MetricKey, T]:
    return {
        (class_index, name): value
        for class_index, metrics in [(None, overall_metrics), *enumerate(class_metrics)]
        for name, value in metrics.items()
    }
