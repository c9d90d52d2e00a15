"""Stratified assignment of patients to splits."""

from collections.abc import Mapping

import numpy as np
import pandas as pd
import scipy
from numpy.typing import NDArray

from medkco.data.samples.labels import split_labels

_UNASSIGNED = -1


def assign_splits(
    labels: pd.Series, patient_indices: NDArray[np.intp], fractions: Mapping[str, float], seed: int
) -> pd.Series:
    """Assign each patient to one split, with each label distributed in proportion to `fractions`.

    Labels are processed rarest first, as in iterative stratification, because a rare label has the
    fewest rows with which to correct an imbalance.

    Args:
        labels: The `labels` column of the rows.
        patient_indices: The patient of each row, of shape (rows,).
        fractions: The fraction of the rows for each split name. Positive, with a sum of 1.
        seed: The seed of the patient order.

    Returns:
        The split name of each row, with the index of `labels`.
    """
    patient_indices = pd.factorize(patient_indices)[0]
    permutation = np.random.default_rng(seed).permutation(patient_indices.max() + 1)
    patient_indices = permutation[patient_indices]
    patient_sizes = np.bincount(patient_indices)
    label_counts = _count_labels_per_patient(labels, patient_indices)
    target_fractions, split_count = np.array(list(fractions.values())), len(fractions)

    split_indices = np.full(len(patient_sizes), _UNASSIGNED)
    split_sizes = np.zeros(split_count)
    for label_index in np.argsort(np.diff(label_counts.indptr), kind="stable"):
        entries = slice(label_counts.indptr[label_index], label_counts.indptr[label_index + 1])
        label_patient_indices, counts = label_counts.indices[entries], label_counts.data[entries]
        is_assigned = split_indices[label_patient_indices] != _UNASSIGNED
        assigned_counts = np.bincount(
            split_indices[label_patient_indices[is_assigned]], counts[is_assigned], split_count
        )
        # Round toward the splits that are below their target size. Otherwise the largest split
        # would receive every rare label.
        size_deviations = (
            split_sizes - target_fractions * split_sizes.sum()
        ) / patient_sizes.mean()
        rounding_offsets = np.clip(0.5 + size_deviations, 0.01, 1)
        label_patient_indices = label_patient_indices[~is_assigned]
        split_indices[label_patient_indices] = _assign_greedily(
            counts[~is_assigned], assigned_counts + rounding_offsets, target_fractions
        )
        split_sizes += np.bincount(
            split_indices[label_patient_indices], patient_sizes[label_patient_indices], split_count
        )
    split_names = pd.Series(list(fractions), dtype="str")
    return split_names.take(split_indices[patient_indices]).set_axis(labels.index)


def _count_labels_per_patient(
    labels: pd.Series, patient_indices: NDArray[np.integer]
) -> "scipy.sparse.csc_array":
    """Return row counts of shape (patients, labels). Unlabeled rows have a column of their own."""
    value_indices, unique_values = pd.factorize(labels)
    label_names = pd.Series(
        [split_labels(value) or [""] for value in unique_values.tolist()]
    ).explode()
    value_labels = scipy.sparse.csr_array(
        (np.ones(len(label_names)), (label_names.index, pd.factorize(label_names)[0]))
    )
    patient_values = scipy.sparse.csr_array(
        (np.ones(len(labels)), (patient_indices, value_indices))
    )
    return (patient_values @ value_labels).tocsc().sorted_indices()


def _assign_greedily(
    counts: NDArray[np.float64],
    initial_counts: NDArray[np.float64],
    target_fractions: NDArray[np.float64],
) -> list[int]:
    """Add each count to the split with the lowest load relative to its target fraction."""
    loads, weights = (initial_counts / target_fractions).tolist(), (1 / target_fractions).tolist()
    split_indices = []
    for count in counts.tolist():
        split_index = loads.index(min(loads))
        loads[split_index] += count * weights[split_index]
        split_indices.append(split_index)
    return split_indices
