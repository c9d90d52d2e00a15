"""Exclusion of unreadable, duplicate and leaked samples."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from medkco.data.audit.duplicates import group_duplicates
from medkco.data.audit.identities import Identities
from medkco.data.audit.leaks import find_direct_leaks, group_linked_rows
from medkco.data.images.cache import ImageCache
from medkco.data.images.scan import check_images_readable
from medkco.data.samples.patients import group_patients
from medkco.data.samples.table import SampleTable

# Exclusion reasons. They are keys of `Evaluation.left_out`.
UNREADABLE = "unreadable"
EXACT_DUPLICATE = "repeated"
NEAR_DUPLICATE = "same_picture"
LABEL_CONFLICT = "conflicting_labels"
LEAKED = "leaked"

DROP_UNREADABLE_HINT = "Fix them, or exclude them with --drop-unreadable."


@dataclass(frozen=True)
class AuditSummary:
    """Exclusion and leak counts. The attributes become the `Evaluation` fields of the same names.

    Attributes:
        left_out: The number of excluded rows per reason.
        leaks_checked: Whether all training data of the model was available for the leak check.
        leaks_kept: The number of leaked rows that were kept on request.
        disagreeing_repeats: The number of excluded duplicates whose labels differ from those of
            their first occurrence.
    """

    left_out: dict[str, int] = field(default_factory=dict)
    leaks_checked: bool = False
    leaks_kept: int = 0
    disagreeing_repeats: int = 0


def filter_samples(
    rows: pd.DataFrame,
    cache: ImageCache | None,
    *,
    disjoint_from: Sequence[Identities],
    drop_unreadable: bool,
    keep_leaks: bool = False,
    drop_label_conflicts: bool = False,
    manifest_rows: pd.DataFrame | None = None,
) -> tuple[SampleTable, AuditSummary]:
    """Scan the images of `rows`, and exclude unreadable images, duplicates and leaks.

    Args:
        rows: Manifest rows. Of several rows with the same image, the first is kept.
        cache: A cache to fill with the decoded pixels, or None.
        disjoint_from: A row leaks if it shares an image or a patient with any of these.
        drop_unreadable: Exclude unreadable images instead of raising an error.
        keep_leaks: Count leaked rows without excluding them.
        drop_label_conflicts: Also exclude the first of several duplicates whose labels differ.
        manifest_rows: A superset of `rows`, with other splits and unlabeled rows. If one of these
            leaks, so do the `rows` of its patient.

    Returns:
        The filtered samples, and the exclusion counts.

    Raises:
        InputError: If an image is unreadable and `drop_unreadable` is False.
    """
    row_indices = np.arange(len(rows))
    if disjoint_from and manifest_rows is not None:
        rows = _append_rows_of_same_patients(rows, manifest_rows)
    extended_samples = SampleTable.from_rows(rows).with_scan(cache)
    samples = extended_samples.select_rows(row_indices)
    is_unreadable = find_unreadable_images(samples, drop_unreadable)

    first_indices = group_duplicates(extended_samples.scan)
    is_leaked = np.zeros(len(extended_samples), bool)
    for identities in disjoint_from:
        is_leaked[find_direct_leaks(extended_samples, identities)["query"]] = True
    if is_leaked.any():
        group_indices = group_linked_rows(extended_samples, first_indices)
        is_leaked = np.isin(group_indices, group_indices[is_leaked])

    first_indices = first_indices[row_indices]
    is_first = first_indices == row_indices
    is_exact_duplicate = ~is_first & pd.Index(samples.scan.digests).duplicated()
    labels = samples.rows["labels"].to_numpy()
    has_other_labels = labels != labels[first_indices]
    is_conflicting = np.isin(row_indices, first_indices[has_other_labels]) & drop_label_conflicts

    is_leaked = is_leaked[row_indices] & is_first & ~is_unreadable & ~is_conflicting
    masks_by_reason = {
        UNREADABLE: is_unreadable,
        EXACT_DUPLICATE: is_exact_duplicate,
        NEAR_DUPLICATE: ~is_first,
        LABEL_CONFLICT: is_conflicting,
        LEAKED: is_leaked & (not keep_leaks),
    }
    for reason, mask in masks_by_reason.items():
        samples = samples.exclude_rows(mask[samples.is_included], reason)
    return samples, AuditSummary(
        left_out=dict.fromkeys(masks_by_reason, 0) | samples.count_exclusions(),
        leaks_kept=int(is_leaked.sum()) if keep_leaks else 0,
        disagreeing_repeats=int(has_other_labels.sum()),
    )


def find_unreadable_images(samples: SampleTable, drop_unreadable: bool) -> NDArray[np.bool_]:
    """Return the mask, of shape (rows,), of the unreadable images in the scanned `samples`.

    Raises:
        InputError: If there are any and `drop_unreadable` is False. The message lists them all.
    """
    if not drop_unreadable:
        check_images_readable(samples.rows, samples.scan, DROP_UNREADABLE_HINT)
    return np.isin(np.arange(len(samples)), list(samples.scan.errors))


def _append_rows_of_same_patients(rows: pd.DataFrame, manifest_rows: pd.DataFrame) -> pd.DataFrame:
    """Append only the rows that can link `rows` to a leak, so that few more images are read."""
    row_keys = ["manifest", "row", "frame"]
    is_repeated = pd.concat([rows, manifest_rows]).duplicated(row_keys).to_numpy()
    other_rows = manifest_rows[~is_repeated[len(rows) :]].reindex(
        columns=rows.columns, fill_value=""
    )
    all_rows = pd.concat([rows, other_rows], ignore_index=True)
    patient_indices = group_patients(all_rows)
    return all_rows[np.isin(patient_indices, patient_indices[: len(rows)])]
