"""Detection of duplicate images, including renamed, resized and recompressed ones.

A k-d tree over low-frequency DCT coefficients selects a few candidates per image, and
`match_fingerprints` verifies them. Memory use is linear in the image count.

The time of an exact search in so many dimensions grows almost quadratically. In a large tree,
subtrees beyond half the search radius are therefore pruned. A duplicate within that distance is
still found, and nearly always a farther one too: its error is spread over all coefficients, while
only a few of them separate it from the query in the tree.
"""

import numpy as np
import pandas as pd
import scipy

from medkco.data.images.fingerprint import THUMBNAIL_SIZE, match_fingerprints
from medkco.data.images.fingerprint_array import Fingerprints, compute_content_ids
from medkco.data.images.scan import ImageScan

_FREQUENCY_COUNT = 6
_NEIGHBOR_COUNT = 8
# Upper bound on the distance between the DCT features of two duplicates, in RMS gray levels.
_MAX_FEATURE_DISTANCE = 2.5
_MAX_EXACT_SEARCH_IMAGE_COUNT = 50_000
_CHUNK_SIZE = 1024


def group_duplicates(scan: ImageScan) -> np.ndarray:
    """Group the rows whose images are exact duplicates or near-duplicates.

    Args:
        scan: The scan of the rows.

    Returns:
        An integer array of shape (row count,): the index of the first row in each row's group.
        An unreadable image forms its own group.
    """
    fingerprints = scan.fingerprints
    unique_indices, first_indices = _deduplicate_fingerprints(fingerprints)
    query_indices, match_indices = _find_matching_pairs(
        fingerprints, unique_indices, fingerprints, unique_indices
    )
    adjacency = scipy.sparse.coo_array(
        (np.ones(len(query_indices), bool), (query_indices, match_indices)),
        shape=(len(scan), len(scan)),
    )
    _, component_ids = scipy.sparse.csgraph.connected_components(adjacency, directed=False)
    component_ids = component_ids[first_indices]

    # Fingerprints cannot distinguish blank images, so these are grouped by file hash.
    file_ids = pd.factorize(scan.file_hashes)[0]
    group_ids = np.where(np.isin(first_indices, unique_indices), component_ids, -1 - file_ids)
    rows = pd.DataFrame(
        {"group_id": group_ids, "file_hash": scan.file_hashes, "frame": scan.frames.clip(0)}
    )
    # Different frames of one file are never duplicates, even if their fingerprints match.
    rows["frame_rank"] = rows.groupby(["group_id", "file_hash"])["frame"].rank(method="dense")
    groups = rows.reset_index().groupby(["group_id", "frame_rank"])
    return np.where(scan.file_hashes == 0, rows.index, groups["index"].transform("min"))


def find_duplicates(queries: Fingerprints, references: Fingerprints) -> np.ndarray:
    """Find the nearest duplicate of each query image among the reference images.

    Args:
        queries: Fingerprints of shape (query count,) and dtype `FINGERPRINT_DTYPE`.
        references: Fingerprints of shape (reference count,) and the same dtype.

    Returns:
        An integer array of shape (query count,): an index into `references`, or -1 if the query
        is blank or has no duplicate.
    """
    if not (len(queries) and len(references)):
        return np.full(len(queries), -1)
    unique_query_indices, first_query_indices = _deduplicate_fingerprints(queries)
    unique_reference_indices, _ = _deduplicate_fingerprints(references)
    query_indices, reference_indices = _find_matching_pairs(
        queries, unique_query_indices, references, unique_reference_indices
    )
    matched_query_indices, nearest_pair_indices = np.unique(query_indices, return_index=True)
    match_indices = np.full(len(queries), -1)
    match_indices[matched_query_indices] = reference_indices[nearest_pair_indices]
    return match_indices[first_query_indices]


def _deduplicate_fingerprints(fingerprints: Fingerprints) -> tuple[np.ndarray, np.ndarray]:
    """Return the indices of the unique non-blank fingerprints, and each row's first equal row.

    All blank fingerprints count as equal. With many blank or identical points, the k-d tree search
    would take quadratic time.
    """
    content_ids = compute_content_ids(fingerprints)
    ids, first_indices, id_indices = np.unique(content_ids, return_index=True, return_inverse=True)
    return np.sort(first_indices[ids >= 0]), first_indices[id_indices]


def _find_matching_pairs(
    queries: Fingerprints,
    query_indices: np.ndarray,
    references: Fingerprints,
    reference_indices: np.ndarray,
) -> np.ndarray:
    """Match `queries[query_indices]` against `references[reference_indices]`.

    Returns:
        An array of shape (2, pair count) with indices into `queries` and `references`. The pairs
        of one query are sorted by increasing distance.
    """
    pair_chunks = [np.empty((2, 0), np.intp)]
    if len(query_indices) and len(reference_indices):
        is_self_join = queries is references
        tree = _build_tree(references, reference_indices)
        # Similar queries visit the same leaves, so querying in tree order is four times faster.
        query_order = (tree if is_self_join else _build_tree(queries, query_indices)).indices
        for chunk_indices in _split_into_chunks(query_indices[query_order]):
            _, neighbor_indices = tree.query(
                _compute_dct_features(queries[chunk_indices]),
                _NEIGHBOR_COUNT,
                eps=0 if tree.n <= _MAX_EXACT_SEARCH_IMAGE_COUNT else 1,
                distance_upper_bound=_MAX_FEATURE_DISTANCE,
                workers=-1,
            )
            row_indices, ranks = np.nonzero(neighbor_indices < tree.n)
            candidate_indices = reference_indices[neighbor_indices[row_indices, ranks]]
            pairs = np.stack([chunk_indices[row_indices], candidate_indices])
            if is_self_join:
                pairs = pairs[:, pairs[0] != pairs[1]]
            is_match = match_fingerprints(queries[pairs[0]], references[pairs[1]])
            pair_chunks.append(pairs[:, is_match])
    return np.concatenate(pair_chunks, axis=1)


def _build_tree(fingerprints: Fingerprints, indices: np.ndarray) -> "scipy.spatial.KDTree":
    features = np.empty((len(indices), _FREQUENCY_COUNT**2))  # `KDTree` does not copy float64.
    for chunk in _split_into_chunks(np.arange(len(indices))):
        features[chunk] = _compute_dct_features(fingerprints[indices[chunk]])
    return scipy.spatial.KDTree(features)


def _compute_dct_features(fingerprints: np.ndarray) -> np.ndarray:
    """Return the low-frequency DCT coefficients, scaled so that distances are RMS gray levels."""
    identity = np.eye(THUMBNAIL_SIZE, dtype=np.float32)
    basis = scipy.fft.dct(identity, norm="ortho", axis=0)[:_FREQUENCY_COUNT]
    coefficients = basis @ fingerprints["thumbnail"] @ basis.T
    return coefficients.reshape(len(fingerprints), -1) / THUMBNAIL_SIZE


def _split_into_chunks(indices: np.ndarray) -> list[np.ndarray]:
    return [indices[start : start + _CHUNK_SIZE] for start in range(0, len(indices), _CHUNK_SIZE)]
