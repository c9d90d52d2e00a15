import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from medkco.evaluation.groups import factorize_texts
from medkco.evaluation.metrics import retrieval
from medkco.evaluation.metrics.retrieval import compute_ranks, score_ranks
from medkco.objective.similarity import compute_clip_similarity, compute_filip_similarity


def rank_score_matrix(scores, pair_text_indices):
    """Return the image-to-text and text-to-image ranks for (image_count, text_count) `scores`."""
    image_features = torch.tensor(scores, dtype=torch.float32)
    text_features = torch.eye(image_features.shape[1])
    ranks = compute_ranks(compute_clip_similarity, image_features, text_features, pair_text_indices)
    return ranks["image_to_text"].tolist(), ranks["text_to_image"].tolist()


def test_ranks_best_relevant_image_after_tied_irrelevant_candidates():
    assert rank_score_matrix([[9, 1], [2, 5], [9, 5]], [0, 0, 1]) == ([1, 2, 2], [2, 2, 2])
    assert rank_score_matrix([[9, 1], [9, 5], [3, 6]], [0, 0, 1]) == ([1, 1, 1], [1, 1, 1])


@pytest.mark.parametrize("score", [1, np.nan])
def test_constant_scores_get_worst_rank(score):
    assert rank_score_matrix(np.full((12, 12), score), np.arange(12)) == ([12] * 12, [12] * 12)


@given(st.integers(0, 10**6), st.sampled_from([1, 40, 10**6]))
def test_ranks_match_brute_force_for_any_chunk_size(seed, chunk_size):
    rng = np.random.default_rng(seed)
    scores = rng.integers(4, size=(15, 6))
    pair_text_indices = rng.permutation(np.r_[np.arange(6), rng.integers(6, size=9)])
    with pytest.MonkeyPatch.context() as monkeypatch:
        monkeypatch.setattr(retrieval, "_SCORE_CHUNK_SIZE", chunk_size)
        image_to_text_ranks, text_to_image_ranks = rank_score_matrix(scores, pair_text_indices)

    expected_image_to_text_ranks, expected_text_to_image_ranks = [], []
    for image_scores, text_index in zip(scores, pair_text_indices, strict=True):
        expected_image_to_text_ranks.append((image_scores >= image_scores[text_index]).sum())
        text_scores, is_relevant = scores[:, text_index], pair_text_indices == text_index
        best_score = text_scores[is_relevant].max()
        expected_text_to_image_ranks.append(1 + (text_scores[~is_relevant] >= best_score).sum())
    assert image_to_text_ranks == expected_image_to_text_ranks
    assert text_to_image_ranks == expected_text_to_image_ranks


def test_filip_ranks_use_separate_score_matrix_per_direction():
    x_axis, y_axis = torch.eye(2)
    features = torch.stack([torch.stack([x_axis, y_axis]), torch.stack([x_axis, x_axis])])
    ranks = compute_ranks(compute_filip_similarity, features, features, [0, 1])
    # In both directions the queries score [1, 0.5] and [1, 1]. Transposing one direction's matrix
    # to get the other would give the ranks [2, 1].
    assert ranks["text_to_image"].tolist() == ranks["image_to_text"].tolist() == [1, 2]


@pytest.mark.parametrize("ranks", [[1, 5, 6, 40], [1, 1, 10, 11, 300]])
def test_recall_and_median_rank_match_numpy(ranks):
    estimates = score_ranks(
        {"image_to_text": np.array(ranks)}, range(300), range(300), row_selection=slice(len(ranks))
    )
    expected = {f"image_to_text_recall_at_{k}": np.mean(np.array(ranks) <= k) for k in (1, 5, 10)}
    expected["image_to_text_median_rank"] = np.median(ranks)
    assert {name: estimate.value for name, estimate in estimates.items()} == pytest.approx(expected)


@pytest.mark.parametrize(
    ("image_counts", "expected_image_to_text", "expected_text_to_image"),
    [
        ([1] * 10, [1, 5], [1, 5]),
        ([1] * 11, [1, 5, 10], [1, 5, 10]),
        ([12] * 5, [1], [1, 5, 10]),
        ([9, 9], [1], [1, 5]),
    ],
)
def test_omits_recall_that_no_model_can_miss(
    image_counts, expected_image_to_text, expected_text_to_image
):
    text_indices = np.arange(len(image_counts)).repeat(image_counts)
    constant_scores = np.ones((len(text_indices), len(image_counts)))
    ranks = map(np.array, rank_score_matrix(constant_scores, text_indices))
    ranks_by_direction = dict(zip(["image_to_text", "text_to_image"], ranks, strict=True))
    estimates = score_ranks(ranks_by_direction, text_indices, np.arange(len(text_indices)))
    recalls = {name: estimate.value for name, estimate in estimates.items() if "recall" in name}
    assert recalls == {
        **{f"image_to_text_recall_at_{k}": 0 for k in expected_image_to_text},
        **{f"text_to_image_recall_at_{k}": 0 for k in expected_text_to_image},
    }


def test_text_to_image_interval_counts_each_text_once():
    ranks = {"text_to_image": np.ones(200, np.int64)}
    estimates = score_ranks(ranks, np.arange(200) % 4, np.arange(200))
    assert estimates["text_to_image_recall_at_1"].low == pytest.approx(4 / (4 + 1.96**2), abs=1e-4)
    assert estimates["text_to_image_median_rank"].high == 151


def test_factorize_texts_ignores_case_and_whitespace():
    captions = pd.Series(["No  change.", "Effusion.", "no change."])
    text_indices, unique_texts = factorize_texts(captions)
    assert (text_indices.tolist(), unique_texts) == ([0, 1, 0], ["No  change.", "Effusion."])
