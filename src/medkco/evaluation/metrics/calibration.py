"""Expected calibration error and reliability curves."""

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from medkco.evaluation.metrics.bootstrap import FloatArray, Resamples

BIN_COUNT = 10


class Calibration:
    """Predicted probabilities and their outcomes, in `BIN_COUNT` equal-width bins.

    All arguments have the same shape: (image_count,) or (class_count, image_count).

    Args:
        probabilities: The predicted probabilities.
        targets: The boolean outcome that each probability predicts.
        valid_mask: False for the entries to exclude.
    """

    def __init__(
        self, probabilities: FloatArray, targets: NDArray[np.bool_], valid_mask: NDArray[np.bool_]
    ) -> None:
        self.probabilities, self.targets = probabilities, targets
        bin_edges = np.arange(1, BIN_COUNT) / BIN_COUNT
        self.bin_indices = np.where(valid_mask, np.digitize(probabilities, bin_edges), -1)

    def compute_error(self, resamples: Resamples) -> FloatArray:
        """Compute the expected calibration error.

        This is the absolute difference between each bin's mean probability and mean target,
        weighted by the bin's fraction of the valid entries.

        Args:
            resamples: Bootstrap resamples of the images.

        Returns:
            A float32 array of shape (resample_count,).
        """
        residuals = self.probabilities - self.targets
        residual_sums = resamples.sum_by_bin(self.bin_indices, BIN_COUNT, residuals)
        valid_counts = resamples.sum_by_bin(self.bin_indices.clip(max=0), 1)[0]
        return np.abs(residual_sums).sum(axis=0) / valid_counts

    def compute_curve(self) -> pd.DataFrame:
        """Compute the reliability curve.

        Returns:
            One row per non-empty bin, with the columns `probability` (mean predicted
            probability), `observed` (fraction of true targets) and `cases` (entry count).
        """
        is_valid = self.bin_indices >= 0
        entries = pd.DataFrame(
            {"probability": self.probabilities[is_valid], "observed": self.targets[is_valid]}
        )
        bins = entries.groupby(self.bin_indices[is_valid])
        return bins.mean().assign(cases=bins.size())
