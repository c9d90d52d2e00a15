"""Leak detection: a file, an image or a patient that occurs in two sets of samples."""

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from medkco.data.audit.duplicates import find_duplicates, group_duplicates
from medkco.data.audit.identities import Identities, compute_format_1_keys
from medkco.data.images.scan import describe_images
from medkco.data.samples.patients import compute_query_keys, merge_groups
from medkco.data.samples.table import SampleTable

SOURCE_HINT = (
    "If equal patient ids, study ids or file names denote different people, give each data set its "
    "own value in a `source` column."
)
# One reason for each of `ID_COLUMNS`.
_PATIENT_REASONS = (
    "same patient",
    "same patient (DICOM id)",
    "same patient (fellow eye)",
    "same patient (study id)",
)
_INDIRECT_REASON = "same patient (through another row)"


def find_leaks(queries: SampleTable, reference: Identities) -> pd.DataFrame:
    """Find the query rows that leak into the reference, directly or through other query rows.

    Args:
        queries: Samples with a scan.
        reference: The identities to match against.

    Returns:
        The columns of `find_direct_leaks`. An indirect leak has the `match` of a linked row.
    """
    leaks = find_direct_leaks(queries, reference)
    if leaks.empty:
        return leaks
    group_indices = pd.Series(group_linked_rows(queries, group_duplicates(queries.scan)))
    match_by_group = leaks["match"].groupby(group_indices.to_numpy()[leaks["query"]]).first()
    matches = group_indices.drop(leaks["query"]).map(match_by_group).dropna().astype(np.intp)
    indirect_leaks = pd.DataFrame(
        {"query": matches.index, "match": matches.to_numpy(), "reason": _INDIRECT_REASON}
    )
    return pd.concat([leaks, indirect_leaks]).sort_values("query", ignore_index=True)


def find_direct_leaks(queries: SampleTable, reference: Identities) -> pd.DataFrame:
    """Find the query rows that share a file, an image or a patient identifier with the reference.

    Args:
        queries: Samples with a scan.
        reference: The identities to match against.

    Returns:
        One row per leaking query, with the row indices `query` and `match`, and the most specific
        `reason`: "same file", "same picture", or one that starts with "same patient".
    """
    scan = queries.scan
    if reference.format_version == 1:
        patient_keys = compute_format_1_keys(queries.rows)[:, None]
    else:
        patient_keys = compute_query_keys(queries.identifiers)
    matches = np.vstack(
        [
            _match_hashes(scan.file_hashes[:, None], reference.files[:, None]),
            find_duplicates(scan.fingerprints, reference.fingerprints),
            _match_hashes(patient_keys, reference.patients).T,
        ]
    )
    query_indices = np.flatnonzero((matches >= 0).any(axis=0))
    reason_indices = (matches[:, query_indices] >= 0).argmax(axis=0)
    return pd.DataFrame(
        {
            "query": query_indices,
            "match": matches[reason_indices, query_indices],
            "reason": np.array(["same file", "same picture", *_PATIENT_REASONS])[reason_indices],
        }
    )


def group_linked_rows(samples: SampleTable, duplicate_groups: np.ndarray) -> NDArray[np.intp]:
    """Group the rows that a chain of common patients, files and duplicate images connects.

    Args:
        samples: Samples with a scan.
        duplicate_groups: The result of `group_duplicates` for that scan.

    Returns:
        Group indices of shape (rows,). If one row of a group leaks, all of them do.
    """
    file_hashes = np.ascontiguousarray(samples.scan.file_hashes)
    file_keys = pd.arrays.IntegerArray(file_hashes, file_hashes == 0)
    return merge_groups(samples.patient_indices, file_keys, duplicate_groups)


def describe_leaks(leaks: pd.DataFrame, queries: SampleTable, reference: SampleTable) -> list[str]:
    """Return one message per row of `leaks`, the result of `find_leaks` for these two tables."""
    query_names = describe_images(queries.rows, leaks["query"])
    match_names = describe_images(reference.rows, leaks["match"])
    reasons = leaks["reason"].tolist()
    return [
        f"{query}: {reason} as {match}"
        for query, match, reason in zip(query_names, match_names, reasons, strict=True)
    ]


def _match_hashes(queries: NDArray[np.uint64], reference: NDArray[np.uint64]) -> NDArray[np.intp]:
    """Reduce the last axis of `queries` to a `reference` row with a common nonzero hash, or -1."""
    unique_hashes, first_indices = np.unique(reference, return_index=True)
    row_indices = np.append(first_indices // reference.shape[1], [-1])
    matches = row_indices[pd.Index(unique_hashes).get_indexer(queries.ravel())]
    return np.where(queries == 0, -1, matches.reshape(queries.shape)).max(axis=-1)
