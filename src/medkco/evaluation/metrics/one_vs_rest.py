"""The metrics of one class against all others, on bootstrap resamples."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from medkco.evaluation.metrics.bootstrap import FloatArray, Resamples


def count_patients(patient_indices: NDArray[np.intp]) -> int:
    """Return the number of unique values in `patient_indices`."""
    return int(np.count_nonzero(np.bincount(patient_indices)))


def compute_size_of_mean(sample_sizes: Sequence[float]) -> float:
    """Return the sample size of a proportion with the same variance as the mean of several.

    A size of 0 marks an undefined proportion, which is not part of the mean.
    """
    reciprocals = [1 / size for size in sample_sizes if size]
    return len(reciprocals) ** 2 / sum(reciprocals) if reciprocals else 0


class ClassScorer:
    """Computes the one-vs-rest metrics of one class.

    Rows are assigned to bins once, so a resample needs only weighted sums and no sorting.
    """

    def __init__(
        self,
        scores: FloatArray,
        decisions: NDArray[np.bool_],
        targets: NDArray[np.bool_],
        valid_mask: NDArray[np.bool_],
        threshold: float,
    ) -> None:
        # Confusion matrix bins: true negative, false positive, false negative, true positive.
        self.confusion_bins = np.where(valid_mask, 2 * targets + decisions, -1)
        self.threshold_confusion_bins = np.where(
            valid_mask, 2 * targets + (scores >= threshold), -1
        )
        self.has_threshold = np.isfinite(threshold)

        # Recall changes only at the scores of positives, so those are the only cutoffs that the
        # ROC and precision-recall curves need. Negation sorts them in descending order.
        is_positive, is_negative = targets & valid_mask, ~targets & valid_mask
        self.is_positive, self.is_negative = is_positive, is_negative
        negated_cutoffs = np.unique(-scores[is_positive])
        self.cutoff_count = len(negated_cutoffs)
        cutoff_indices = np.searchsorted(negated_cutoffs, -scores)
        is_tied = np.isin(-scores, negated_cutoffs)
        self.positive_bins = np.where(is_positive, cutoff_indices, -1)
        self.negative_bins = np.where(
            is_negative & (cutoff_indices < self.cutoff_count), cutoff_indices, -1
        )
        self.tied_negative_bins = np.where(is_tied, self.negative_bins, -1)

    def __call__(self, resamples: Resamples) -> dict[str, FloatArray]:
        confusion = resamples.sum_by_bin(self.confusion_bins, 4).astype(np.float64)
        true_negatives, false_positives, false_negatives, true_positives = confusion
        positive_counts = true_positives + false_negatives
        negative_counts = true_negatives + false_positives
        sensitivity = true_positives / positive_counts
        specificity = true_negatives / negative_counts
        f1 = 2 * true_positives / (positive_counts + true_positives + false_positives)
        threshold_true_negatives, _, _, threshold_true_positives = np.where(
            self.has_threshold, resamples.sum_by_bin(self.threshold_confusion_bins, 4), np.nan
        )
        misordered_pair_counts, precision_sums = self._integrate_curves(resamples)
        # Without negatives, the precision of any model is 1.
        has_both_outcomes = (positive_counts > 0) & (negative_counts > 0)
        return {
            "sensitivity": sensitivity,
            "specificity": specificity,
            "balanced_accuracy": (sensitivity + specificity) / 2,
            "accuracy": (true_positives + true_negatives) / (positive_counts + negative_counts),
            "auc": 1 - misordered_pair_counts / (positive_counts * negative_counts),
            "average_precision": np.where(
                has_both_outcomes, precision_sums / positive_counts, np.nan
            ),
            "f1": np.where(has_both_outcomes, f1, np.nan),
            "sensitivity_at_threshold": threshold_true_positives / positive_counts,
            "specificity_at_threshold": threshold_true_negatives / negative_counts,
        }

    def compute_sample_sizes(self, patient_indices: NDArray[np.intp]) -> dict[str, float]:
        """Return the number of patients that determine each metric, or 0 if it is undefined."""
        positive_count = count_patients(patient_indices[self.is_positive])
        negative_count = count_patients(patient_indices[self.is_negative])
        precision_size = positive_count if negative_count else 0
        balanced_size = compute_size_of_mean([positive_count, negative_count])
        return {
            "sensitivity": positive_count,
            "specificity": negative_count,
            "balanced_accuracy": balanced_size if precision_size else 0,
            "accuracy": count_patients(patient_indices[self.is_positive | self.is_negative]),
            "auc": min(positive_count, negative_count),
            "average_precision": precision_size,
            "f1": precision_size,
            "sensitivity_at_threshold": positive_count if self.has_threshold else 0,
            "specificity_at_threshold": negative_count if self.has_threshold else 0,
        }

    def _integrate_curves(self, resamples: Resamples) -> tuple[FloatArray, FloatArray]:
        """Return the unnormalized areas above the ROC curve and under the precision-recall curve.

        The first counts the (positive, negative) pairs in which the negative has the higher
        score, with a tie as one half. The second sums the precision at each positive.
        """
        positive_counts = resamples.sum_by_bin(self.positive_bins, self.cutoff_count)
        true_positives = positive_counts.cumsum(axis=0)
        false_positives = resamples.sum_by_bin(self.negative_bins, self.cutoff_count).cumsum(axis=0)
        tie_counts = resamples.sum_by_bin(self.tied_negative_bins, self.cutoff_count)
        precision = true_positives / np.maximum(true_positives + false_positives, 1)
        return (
            (positive_counts * (false_positives - tie_counts / 2)).sum(axis=0, dtype=np.float64),
            (positive_counts * precision).sum(axis=0, dtype=np.float64),
        )
