"""95% confidence intervals from a cluster bootstrap over patients.

Patients are resampled instead of rows because the images of one patient are correlated. A
bootstrap cannot produce an outcome that the rows lack, so its interval has zero width if every
prediction is correct. The intervals of metrics in [0, 1] therefore also contain a Wilson interval.
"""

from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
import pandas as pd
import scipy
from numpy.typing import ArrayLike, NDArray

type FloatArray = NDArray[np.floating]

DEFAULT_RESAMPLE_COUNT = 1000
# Bounds row count x resample count in one chunk of resamples, and with it the peak memory.
_MAX_CHUNK_ELEMENT_COUNT = 2**22
# The 97.5% quantile of the standard normal distribution.
_Z = 1.959964
# The range of n values misses the median with probability 2 / 2**n, which is below 5% from n = 6.
MIN_SAMPLE_SIZE = 6


@dataclass(frozen=True)
class Estimate:
    """A point estimate with its 95% confidence interval.

    Attributes:
        value: The point estimate.
        low: The lower bound of the interval.
        high: The upper bound of the interval.
    """

    value: float
    low: float
    high: float

    def __str__(self) -> str:
        return f"{self.value:.3f} ({self.low:.3f} to {self.high:.3f})"


@dataclass(frozen=True)
class Resamples:
    """A chunk of bootstrap resamples, stored as patient weights so that no row is copied.

    Attributes:
        patient_indices: The patient index of each row, shape (row_count,).
        weights: The multiplicity of each patient in each resample, float32 of shape
            (patient_count, resample_count).
    """

    patient_indices: NDArray[np.intp]
    weights: NDArray[np.float32]

    def sum_by_bin(
        self, bin_indices: NDArray[np.integer], bin_count: int, values: ArrayLike = 1
    ) -> FloatArray:
        """Sum `values` by bin in each resample, weighting each row by its patient's multiplicity.

        Args:
            bin_indices: The bin of each row, shape (row_count,), or (entry_count, row_count) if
                a row has several entries. Entries with index -1 are excluded.
            bin_count: The number of bins.
            values: The values to sum, broadcastable to `bin_indices`. The default counts entries.

        Returns:
            A float32 array of shape (bin_count, resample_count).
        """
        is_included = bin_indices >= 0
        entries = np.broadcast_to(np.asarray(values, np.float32), is_included.shape)[is_included]
        patient_indices = np.broadcast_to(self.patient_indices, is_included.shape)[is_included]
        patient_sums = scipy.sparse.csr_array(
            (entries, (bin_indices[is_included], patient_indices)),
            shape=(bin_count, len(self.weights)),
        )
        return patient_sums @ self.weights

    def compute_mean(self, values: ArrayLike) -> FloatArray:
        """Compute the mean of `values` in each resample.

        Args:
            values: One value per row, shape (row_count,).

        Returns:
            A float32 array of shape (resample_count,).
        """
        bin_indices = np.zeros_like(self.patient_indices)
        return self.sum_by_bin(bin_indices, 1, values)[0] / self.sum_by_bin(bin_indices, 1)[0]


type StatisticsFunction[K] = Callable[[Resamples], Mapping[K, FloatArray]]


def bootstrap_statistics[K: Hashable](
    compute_statistics: StatisticsFunction[K],
    patient_ids: ArrayLike,
    resample_count: int = DEFAULT_RESAMPLE_COUNT,
    sample_sizes: Mapping[K, float] | None = None,
) -> dict[K, Estimate]:
    """Estimate statistics with percentile intervals. The resamples use a fixed seed.

    Args:
        compute_statistics: Maps a `Resamples` to each statistic's value in each resample.
            Resamples in which a statistic is NaN are excluded from its interval.
        patient_ids: The patient id of each row, shape (row_count,).
        resample_count: The number of resamples. With 0, both bounds equal the point estimate.
        sample_sizes: For each statistic in [0, 1], the number of patients that determine it, such
            as the positive patients for a sensitivity. It gives the Wilson interval.

    Returns:
        An estimate for each statistic that is finite on the original rows.
    """
    return bootstrap_trials([compute_statistics], patient_ids, resample_count, sample_sizes)


def bootstrap_trials[K: Hashable](
    trial_functions: Sequence[StatisticsFunction[K]],
    patient_ids: ArrayLike,
    resample_count: int = DEFAULT_RESAMPLE_COUNT,
    sample_sizes: Mapping[K, float] | None = None,
) -> dict[K, Estimate]:
    """Estimate the mean of each statistic over several trials on the same rows.

    The resamples are divided equally between the trials and then pooled, so the intervals include
    the variance between trials.

    Args:
        trial_functions: One statistics function per trial, as in `bootstrap_statistics`.
        patient_ids: The patient id of each row, shape (row_count,).
        resample_count: The total number of resamples over all trials.
        sample_sizes: As in `bootstrap_statistics`.

    Returns:
        An estimate for each statistic whose mean is finite on the original rows.
    """
    patient_indices, unique_patient_ids = pd.factorize(np.asarray(patient_ids))
    patient_count, trial_count = len(unique_patient_ids), len(trial_functions)
    resamples_per_trial = resample_count // trial_count
    chunk_size = max(1, _MAX_CHUNK_ELEMENT_COUNT // len(patient_indices))
    rng = np.random.default_rng(0)

    def generate_resamples(chunk_resample_count: int) -> Resamples:
        weights = [
            np.bincount(rng.integers(patient_count, size=patient_count), minlength=patient_count)
            for _ in range(chunk_resample_count)
        ]
        return Resamples(patient_indices, np.ascontiguousarray(np.array(weights, np.float32).T))

    original_sample = Resamples(patient_indices, np.ones((patient_count, 1), np.float32))
    with np.errstate(invalid="ignore", divide="ignore"):
        results = [compute_statistics(original_sample) for compute_statistics in trial_functions]
        for compute_statistics in trial_functions:
            results += [
                compute_statistics(generate_resamples(min(chunk_size, remaining_count)))
                for remaining_count in range(resamples_per_trial, 0, -chunk_size)
            ]

    estimates = {}
    for name in results[0]:
        values = np.concatenate([result[name] for result in results], dtype=np.float64)
        if np.isfinite(value := float(values[:trial_count].mean())):
            # Resampling biases some statistics upward, such as a small calibration error, so
            # extend the interval to contain the point estimate.
            bounds = [value, *np.nanquantile(values, [0.025, 0.975]).tolist()]
            if resample_count and sample_sizes and name in sample_sizes:
                bounds += _compute_wilson_bounds(value, np.nanvar(values), sample_sizes[name])
            estimates[name] = Estimate(value, min(bounds), max(bounds))
    return estimates


def bootstrap_differences[K: Hashable](
    trial_pairs: Sequence[tuple[StatisticsFunction[K], StatisticsFunction[K]]],
    patient_ids: ArrayLike,
    resample_count: int,
    sample_sizes: Mapping[K, float],
) -> dict[K, Estimate]:
    """Estimate the differences between the statistics of two models, on the same resamples.

    Args:
        trial_pairs: For each trial, a statistics function and the one to subtract from it.
        patient_ids: The patient id of each row, shape (row_count,).
        resample_count: The total number of resamples over all trials.
        sample_sizes: As in `bootstrap_statistics`. Below `MIN_SAMPLE_SIZE`, resamples cannot bound
            a difference, so its interval is from -1 to 1.

    Returns:
        An estimate for each statistic that is finite for both models on the original rows.
    """

    def subtract_statistics(
        pair: tuple[StatisticsFunction[K], StatisticsFunction[K]], resamples: Resamples
    ) -> dict[K, FloatArray]:
        values, reference_values = (compute_statistics(resamples) for compute_statistics in pair)
        return {
            name: values[name] - reference_values[name]
            for name in values
            if name in reference_values
        }

    trial_functions = [partial(subtract_statistics, pair) for pair in trial_pairs]
    estimates = bootstrap_trials(trial_functions, patient_ids, resample_count)
    for name, estimate in estimates.items():
        if resample_count and sample_sizes.get(name, np.inf) < MIN_SAMPLE_SIZE:
            estimates[name] = Estimate(estimate.value, -1.0, 1.0)
    return estimates


def _compute_wilson_bounds(value: float, variance: float, sample_size: float) -> list[float]:
    """Return Wilson's interval, with `variance` in place of value * (1 - value) / sample_size.

    The bootstrap variance accounts for correlated rows, and applies to any metric.
    """
    shift = _Z**2 / (2 * sample_size)
    margin = np.sqrt(_Z**2 * variance + shift**2)
    bounds = (value + shift + np.array([-margin, margin])) / (1 + 2 * shift)
    return bounds.clip(0, 1).tolist()
