"""Selection of per-class decision thresholds on validation rows."""

import numpy as np
from numpy.typing import NDArray

from medkco.evaluation.metrics.classification import Predictions


def select_thresholds(validation_predictions: Predictions) -> NDArray[np.float64]:
    """Select each class's threshold by Youden's index (sensitivity + specificity - 1).

    Args:
        validation_predictions: The predictions for the validation rows.

    Returns:
        A float64 array of shape (class_count,). It is NaN for a class that has no valid
        positive row or no valid negative row.
    """
    columns = zip(
        validation_predictions.probabilities.T,
        validation_predictions.truth.T,
        validation_predictions.known.T,
        strict=True,
    )
    return np.array(
        [
            _find_youden_threshold(scores[valid_mask], targets[valid_mask])
            for scores, targets, valid_mask in columns
        ]
    )


def _find_youden_threshold(scores: NDArray[np.float64], targets: NDArray[np.bool_]) -> float:
    from sklearn.metrics import roc_curve  # Slow to import, and `predict` imports this module.

    if targets.all() or not targets.any():
        return np.nan
    # Skip the first ROC point, whose infinite threshold predicts no positives.
    false_positive_rates, true_positive_rates, thresholds = (
        values[1:] for values in roc_curve(targets, scores, drop_intermediate=False)
    )
    best_index = np.argmax(true_positive_rates - false_positive_rates)
    # Use the midpoint to the next lower score. The score itself would reject test positives
    # that are marginally below it.
    return float(thresholds[best_index : best_index + 2].mean())
