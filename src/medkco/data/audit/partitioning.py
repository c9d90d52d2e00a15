"""Partitioning of samples into splits between which nothing leaks."""

from collections.abc import Mapping

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from medkco.data.audit.duplicates import group_duplicates
from medkco.data.audit.identities import Identities
from medkco.data.audit.leaks import find_direct_leaks, group_linked_rows
from medkco.data.samples.patients import merge_groups
from medkco.data.samples.splitting import assign_splits
from medkco.data.samples.studies import count_patients_per_study_id, hash_id_column
from medkco.data.samples.table import SampleTable

# A study id with more patients is a visit number or similar, and is unique only within a patient.
_MAX_PATIENTS_PER_STUDY_ID = 5


def partition_samples(samples: SampleTable, fractions: Mapping[str, float], seed: int) -> pd.Series:
    """Assign each row to a split, such that `check_training_images` finds no leak.

    Args:
        samples: Samples with a scan.
        fractions: The fraction of the rows for "train", "val" and "test", in that order. A split
            whose fraction is 0 keeps its rows, and receives the rows that are linked to them.
        seed: The seed of the patient order.

    Returns:
        The split name of each row, indexed from 0.
    """
    group_indices = group_linked_rows(samples, group_duplicates(samples.scan))
    group_indices = merge_groups(group_indices, _get_global_study_keys(samples))
    while True:
        splits = _assign_groups(samples.rows, group_indices, fractions, seed)
        # The duplicate search verifies only the nearest neighbors of an image, so a search between
        # two splits can find a pair that the search among all rows did not.
        is_training = (splits == "train").to_numpy()
        held_out = Identities.from_samples(samples.select_rows(~is_training))
        leaks = find_direct_leaks(samples.select_rows(is_training), held_out)
        if leaks.empty:
            return splits
        linked_indices = np.arange(len(samples))
        match_indices = np.flatnonzero(~is_training)[leaks["match"]]
        linked_indices[np.flatnonzero(is_training)[leaks["query"]]] = match_indices
        group_indices = merge_groups(group_indices, linked_indices)


def _get_global_study_keys(samples: SampleTable) -> pd.arrays.IntegerArray:
    """Return each row's study key, or missing values if patients share study ids systematically.

    One examination may be filed under two patient ids, as before and after an admission.
    """
    study_ids = hash_id_column(samples.rows, "study")
    patient_ids, source_ids = (samples.identifiers[key].to_numpy() for key in ("patient", "source"))
    max_count = count_patients_per_study_id(study_ids, patient_ids, source_ids).max()
    is_local = max_count > min(_MAX_PATIENTS_PER_STUDY_ID, len(pd.unique(patient_ids)) / 2)
    return pd.arrays.IntegerArray(study_ids ^ source_ids, (study_ids == 0) | is_local)


def _assign_groups(
    rows: pd.DataFrame, group_indices: NDArray[np.intp], fractions: Mapping[str, float], seed: int
) -> pd.Series:
    positive_fractions = {split: fraction for split, fraction in fractions.items() if fraction}
    kept_splits = [split for split in fractions if split not in positive_fractions]
    splits = rows["split"].where(rows["split"].isin(kept_splits))
    for split in reversed(kept_splits):
        is_linked = np.isin(group_indices, group_indices[splits == split])
        splits = splits.mask(is_linked & splits.isna(), split)
    if (is_unassigned := splits.isna()).any():
        labels, patient_indices = rows["labels"][is_unassigned], group_indices[is_unassigned]
        splits = splits.fillna(assign_splits(labels, patient_indices, positive_fractions, seed))
    return splits
