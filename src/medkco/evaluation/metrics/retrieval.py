"""Image-to-text and text-to-image retrieval metrics: recall at k and median rank."""

from collections.abc import Callable, Mapping

import numpy as np
import torch
from numpy.typing import ArrayLike, NDArray
from torch import Tensor

from medkco.evaluation.metrics.bootstrap import (
    DEFAULT_RESAMPLE_COUNT,
    MIN_SAMPLE_SIZE,
    Estimate,
    FloatArray,
    Resamples,
    StatisticsFunction,
    bootstrap_differences,
    bootstrap_statistics,
)
from medkco.evaluation.metrics.classification import RowSelection
from medkco.objective.similarity import Similarity
from medkco.progress import track_progress

type Ranks = NDArray[np.int64]

_RECALL_CUTOFFS = (1, 5, 10)
# Just under 32 MiB of float32. Above that, the allocator maps new pages for every chunk.
_SCORE_CHUNK_SIZE = 8_000_000


def compute_ranks(
    similarity: Similarity,
    image_features: Tensor,
    text_features: Tensor,
    pair_text_indices: ArrayLike,
) -> dict[str, Ranks]:
    """Compute the rank of each (image, text) pair in both retrieval directions.

    A text query has the rank of its highest-scoring relevant image. An irrelevant candidate
    with a tied or NaN score ranks first, so a collapsed model gets the worst rank.

    Args:
        similarity: Returns the image-to-text and text-to-image score matrices.
        image_features: The features of each image, shape (image_count, ...).
        text_features: The features of each unique text, shape (text_count, ...).
        pair_text_indices: The index of each image's text, shape (image_count,).

    Returns:
        One-based ranks under the keys `image_to_text` and `text_to_image`, each int64 of shape
        (image_count,).
    """
    image_indices, text_indices = np.arange(len(image_features)), np.asarray(pair_text_indices)

    def score_image_queries(chunk: slice) -> Tensor:
        return similarity(image_features[chunk], text_features)[0]

    def score_text_queries(chunk: slice) -> Tensor:
        return similarity(image_features, text_features[chunk])[1]

    return {
        "image_to_text": _compute_query_ranks(
            score_image_queries, image_indices, text_indices, len(text_features)
        ),
        "text_to_image": _compute_query_ranks(
            score_text_queries, text_indices, image_indices, len(image_features)
        ),
    }


def _compute_query_ranks(
    score_queries: Callable[[slice], Tensor],
    query_indices: NDArray[np.int64],
    relevant_indices: NDArray[np.int64],
    candidate_count: int,
) -> Ranks:
    """For each (query, relevant candidate) pair, rank the query's best relevant candidate."""
    chunk_size = max(1, _SCORE_CHUNK_SIZE // candidate_count)
    ranks = np.empty(len(query_indices), np.int64)
    for start in track_progress(range(0, query_indices.max() + 1, chunk_size), "Ranking"):
        stop = start + chunk_size
        scores = score_queries(slice(start, stop))
        pair_indices = np.flatnonzero((start <= query_indices) & (query_indices < stop))
        coordinates = np.stack(
            [query_indices[pair_indices] - start, relevant_indices[pair_indices]]
        )
        row_indices, column_indices = torch.from_numpy(coordinates).to(scores.device)
        best_scores = scores.new_full([len(scores)], -torch.inf)
        best_scores.scatter_reduce_(0, row_indices, scores[row_indices, column_indices], "amax")
        # A candidate does not increase the rank if it is relevant or has a strictly lower score.
        is_ignored = scores.lt_(best_scores[:, None])
        is_ignored[row_indices, column_indices] = 1
        ignored_counts = is_ignored.sum(dim=1)[row_indices].long().cpu().numpy()
        ranks[pair_indices] = candidate_count + 1 - ignored_counts
    return ranks


def score_ranks(
    ranks_by_direction: Mapping[str, Ranks],
    pair_text_indices: ArrayLike,
    patient_ids: ArrayLike,
    resample_count: int = DEFAULT_RESAMPLE_COUNT,
    row_selection: RowSelection = slice(None),
    reference_ranks: Mapping[str, Ranks] | None = None,
) -> dict[str, Estimate]:
    """Compute recall at 1, 5 and 10 and the median rank, with confidence intervals.

    The bootstrap resamples the queries and keeps the candidate set fixed. Recall at k is omitted
    if no query can have a rank above k, because it would be 1 for any model.

    Args:
        ranks_by_direction: The result of `compute_ranks`.
        pair_text_indices: The index of each pair's text, shape (pair_count,).
        patient_ids: The patient id of each pair, shape (pair_count,).
        resample_count: The number of bootstrap resamples.
        row_selection: The pairs to score. The candidates are those of all pairs.
        reference_ranks: The ranks of another model. If given, its metrics are subtracted.

    Returns:
        Estimates under the keys `<direction>_recall_at_<k>` and `<direction>_median_rank`.
    """
    image_counts = np.bincount(np.asarray(pair_text_indices))
    text_indices = np.asarray(pair_text_indices)[row_selection]
    patient_ids = np.asarray(patient_ids)[row_selection]
    max_ranks = {
        "image_to_text": len(image_counts),
        "text_to_image": int(image_counts.sum() - image_counts[text_indices].min()) + 1,
    }
    # Pairs with the same text are one text query, so resample texts if they are the coarser unit.
    cluster_ids = {
        "image_to_text": patient_ids,
        "text_to_image": min(patient_ids, text_indices, key=lambda ids: len(np.unique(ids))),
    }
    return {
        f"{direction}_{name}": estimate
        for direction, ranks in ranks_by_direction.items()
        for name, estimate in _score_direction(
            ranks[row_selection],
            reference_ranks[direction][row_selection] if reference_ranks else None,
            max_ranks[direction],
            cluster_ids[direction],
            resample_count,
        ).items()
    }


def _score_direction(
    ranks: Ranks,
    reference_ranks: Ranks | None,
    max_rank: int,
    cluster_ids: np.ndarray,
    resample_count: int,
) -> dict[str, Estimate]:
    cutoffs = {f"recall_at_{k}": k for k in _RECALL_CUTOFFS if k < max_rank}
    cluster_count = len(np.unique(cluster_ids))
    sample_sizes = dict.fromkeys(cutoffs, cluster_count)
    statistics = _build_statistics(ranks, cutoffs)
    if reference_ranks is None:
        estimates = bootstrap_statistics(statistics, cluster_ids, resample_count, sample_sizes)
        median_bounds = (1.0, float(max_rank))
    else:
        pair = (statistics, _build_statistics(reference_ranks, cutoffs))
        estimates = bootstrap_differences([pair], cluster_ids, resample_count, sample_sizes)
        median_bounds = (1.0 - max_rank, max_rank - 1.0)
    if resample_count and cluster_count < MIN_SAMPLE_SIZE:
        estimates["median_rank"] = Estimate(estimates["median_rank"].value, *median_bounds)
    return estimates


def _build_statistics(ranks: Ranks, cutoffs: dict[str, int]) -> StatisticsFunction[str]:
    unique_ranks, bin_indices = np.unique(ranks, return_inverse=True)

    def compute_statistics(resamples: Resamples) -> dict[str, FloatArray]:
        cumulative_counts = resamples.sum_by_bin(bin_indices, len(unique_ranks)).cumsum(axis=0)
        half_counts = cumulative_counts[-1] / 2
        lower_medians = unique_ranks[(cumulative_counts >= half_counts).argmax(axis=0)]
        upper_medians = unique_ranks[(cumulative_counts > half_counts).argmax(axis=0)]
        recalls = {name: resamples.compute_mean(ranks <= k) for name, k in cutoffs.items()}
        return recalls | {"median_rank": (lower_medians + upper_medians) / 2}

    return compute_statistics
