"""The definition of a patient, which splitting, leak detection and the bootstrap all use.

Two rows belong to one patient if any of these holds:

- They have a patient id in common, from the `patient` column or the DICOM `PatientID`.
- Their file names denote fellow eyes, and at least one has no value in the `patient` column.
- They have the same study id, and at least one has no value in the `patient` column. An id that
  several patients share, such as a visit number, does not count.
- They have the same image path.

The first three do not apply if both rows name a `source` and the sources differ. The manifest that
a row came from is irrelevant.
"""

import numpy as np
import pandas as pd
import scipy
from numpy.typing import ArrayLike, NDArray

from medkco.data.samples.fellow_eyes import extract_fellow_eye_keys
from medkco.data.samples.studies import count_patients_per_study_id, hash_id_column
from medkco.hashing import hash_identifier

# The columns of `compute_identifiers` that `compute_query_keys` matches, in that order.
ID_COLUMNS = ("patient", "dicom", "fellow_eye", "study")
REFERENCE_KEY_COUNT = 12

# A key is the XOR of the hash of an id and the hashes of its scopes.
_ANY_SOURCE = np.uint64(hash_identifier("any source", "scope"))
_NO_PATIENT_ID = np.uint64(hash_identifier("no patient id", "scope"))
_MAX_MANIFEST_IDS_PER_DICOM_ID = 5


def compute_identifiers(
    rows: pd.DataFrame, dicom_ids: NDArray[np.uint64] | None = None
) -> pd.DataFrame:
    """Hash everything that identifies the patient of each row.

    Placeholder DICOM ids are recognized by their frequency, so pass whole manifests and select
    from the result.

    Args:
        rows: Manifest rows.
        dicom_ids: The `patient_hashes` of their scan, or None if there is no scan.

    Returns:
        The uint64 columns `source` and `ID_COLUMNS`, indexed from 0. A missing value is 0.
    """
    rows = rows.reset_index(drop=True)
    texts = rows.assign(fellow_eye=extract_fellow_eye_keys(rows["image"]))
    ids = {
        column: hash_id_column(texts, column)
        for column in ("source", "patient", "fellow_eye", "study")
    }
    if ids["study"].any():
        patient_counts = count_patients_per_study_id(ids["study"], ids["patient"], ids["source"])
        ids["study"] = ids["study"] * (patient_counts <= 1)
    identifiers = pd.DataFrame(ids)
    identifiers["dicom"] = np.zeros(len(rows), np.uint64) if dicom_ids is None else dicom_ids
    if identifiers["dicom"].any():
        identifiers.loc[_find_placeholder_ids(identifiers, rows["manifest"]), "dicom"] = 0
    return identifiers


def group_patients(rows: pd.DataFrame, identifiers: pd.DataFrame | None = None) -> NDArray[np.intp]:
    """Assign each row to a patient. The relation is transitive.

    Args:
        rows: A table with the columns `image`, `patient` and `source`, and optionally `study`.
        identifiers: The result of `compute_identifiers` for `rows`. By default, it is computed
            without DICOM ids.

    Returns:
        Patient indices of shape (rows,), numbered from 0 in order of first appearance.
    """
    if identifiers is None:
        identifiers = compute_identifiers(rows)
    patient_ids, dicom_ids, *fallback_ids = _get_id_arrays(identifiers)
    fallback_ids = [ids * pd.Index(ids).isin(ids[patient_ids == 0]) for ids in fallback_ids]
    ids = np.concatenate([patient_ids, dicom_ids, *fallback_ids])
    sources = np.tile(identifiers["source"].to_numpy(), len(ID_COLUMNS))
    # An id without a source matches that id in every source, which links all of them.
    sources[pd.Index(ids).isin(ids[sources == 0])] = 0
    return merge_groups(rows["image"], pd.arrays.IntegerArray(ids ^ sources, ids == 0))


def merge_groups(*groupings: ArrayLike) -> NDArray[np.intp]:
    """Compute the connected components of several groupings of the same rows.

    Args:
        *groupings: One key per row in each grouping. A missing key links a row to no other. Any
            grouping but the first may be a concatenation of several keys per row.

    Returns:
        Component indices of shape (rows,), numbered from 0 in order of first appearance.
    """
    index_arrays = [pd.factorize(pd.Series(grouping))[0] for grouping in groupings]
    row_count, edges = len(index_arrays[0]), []
    for group_indices in index_arrays:
        key_indices = np.flatnonzero(group_indices >= 0)
        first_key_indices = key_indices[np.unique(group_indices[key_indices], return_index=True)[1]]
        edges.append([key_indices, first_key_indices[group_indices[key_indices]]])
    start_nodes, end_nodes = np.concatenate(edges, axis=1) % max(row_count, 1)
    graph = scipy.sparse.coo_array(
        (np.ones(len(start_nodes), bool), (start_nodes, end_nodes)), (row_count, row_count)
    )
    return scipy.sparse.csgraph.connected_components(graph, directed=False)[1].astype(np.intp)


def count_identified_patients(rows: pd.DataFrame) -> int:
    """Return the number of patients among the `rows` that have a value in `patient`."""
    return len(np.unique(group_patients(rows)[rows["patient"] != ""]))


def compute_reference_keys(identifiers: pd.DataFrame) -> NDArray[np.uint64]:
    """Compute the keys under which the patient of each row is stored.

    A query row matches a reference row if and only if one of its nonzero `compute_query_keys` is
    among that row's reference keys.

    Args:
        identifiers: The result of `compute_identifiers`.

    Returns:
        Keys of shape (rows, `REFERENCE_KEY_COUNT`), with 0 for a missing id. The keys of the study
        are the last four. `get_unscoped_keys` selects those that do not depend on the source.
    """
    patient_ids, dicom_ids, eye_ids, study_ids = _get_id_arrays(identifiers)
    unidentified_eye_ids, unidentified_study_ids = (
        _add_scope(ids * (patient_ids == 0), _NO_PATIENT_ID) for ids in (eye_ids, study_ids)
    )
    id_blocks = (
        np.stack([patient_ids, dicom_ids, eye_ids, unidentified_eye_ids], axis=1),
        np.stack([study_ids, unidentified_study_ids], axis=1),
    )
    scopes = (_ANY_SOURCE, identifiers[["source"]].to_numpy())
    return np.hstack([_add_scope(ids, scope) for ids in id_blocks for scope in scopes])


def get_unscoped_keys(reference_keys: NDArray[np.uint64]) -> NDArray[np.uint64]:
    """Return the columns of `reference_keys` for the two patient ids, in any source."""
    return reference_keys[:, :2]


def compute_query_keys(identifiers: pd.DataFrame) -> NDArray[np.uint64]:
    """Return the keys to look up among `compute_reference_keys`: (rows, `ID_COLUMNS`, 2)."""
    patient_ids, dicom_ids, *fallback_ids = _get_id_arrays(identifiers)
    fallback_ids = [
        np.where(patient_ids == 0, ids, _add_scope(ids, _NO_PATIENT_ID)) for ids in fallback_ids
    ]
    ids = np.stack([patient_ids, dicom_ids, *fallback_ids], axis=1)
    sources = identifiers[["source"]].to_numpy()
    return np.stack([ids, _add_scope(ids, np.where(sources == 0, _ANY_SOURCE, sources))], axis=2)


def _get_id_arrays(identifiers: pd.DataFrame) -> list[NDArray[np.uint64]]:
    return [identifiers[column].to_numpy() for column in ID_COLUMNS]


def _add_scope(
    ids: NDArray[np.uint64], scope: NDArray[np.uint64] | np.uint64
) -> NDArray[np.uint64]:
    return np.where(ids == 0, ids, ids ^ scope)


def _find_placeholder_ids(identifiers: pd.DataFrame, manifests: pd.Series) -> pd.Series:
    """Find the DICOM ids that de-identification gave to every file of a manifest.

    Such an id is the only one in its manifest, and is zero or contradicts the `patient` column.
    """
    ids = identifiers[["patient", "dicom"]].astype("UInt64")
    ids = ids.mask(ids == 0)
    ids["patient"] = ids["patient"].where(ids["dicom"].notna())
    id_counts = ids.groupby(manifests).transform("nunique")
    is_zero = identifiers["dicom"] == np.uint64(hash_identifier("0"))
    is_contradicted = id_counts["patient"] > _MAX_MANIFEST_IDS_PER_DICOM_ID
    return (id_counts["dicom"] == 1) & (is_zero | is_contradicted)
