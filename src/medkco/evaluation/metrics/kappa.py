"""Cohen's kappa with quadratic weights, which measures the agreement of grades."""

import numpy as np
from numpy.typing import NDArray


def compute_quadratic_kappa(confusion: NDArray[np.number]) -> NDArray[np.float64]:
    """Compute 1 - (mean squared grade error) / (the same for independent predictions).

    Args:
        confusion: Counts of shape (true grades, predicted grades, ...), in grade order.

    Returns:
        The kappa of each matrix, of shape (...). It is NaN if all true grades are equal, where
        no prediction could score above 0.
    """
    counts = np.asarray(confusion, np.float64)
    grades = np.arange(len(counts))
    weights = np.square(grades[:, None] - grades)
    true_counts, predicted_counts = counts.sum(axis=1), counts.sum(axis=0)
    observed = np.einsum("ij,ij...->...", weights, counts) * true_counts.sum(axis=0)
    expected = np.einsum("ij,i...,j...->...", weights, true_counts, predicted_counts)
    is_defined = np.count_nonzero(true_counts, axis=0) > 1
    return 1 - observed / np.where(is_defined, expected, np.nan)
