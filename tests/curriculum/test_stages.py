"""Tests for stage assignment in the label-level and description-level curricula."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from medkco.curriculum.representativeness import description_stages, nearest_labels, typicality
from medkco.curriculum.sensitivity import compute_label_stage

STAGE_BY_LABEL = {"exudates": 1, "retinopathy": 2, "glaucoma": 3}


@pytest.mark.parametrize(
    ("positive", "uncertain", "negative", "expected"),
    [
        (["exudates"], [], [], 1),
        (["exudates", "retinopathy"], [], [], 2),
        (["exudates"], ["glaucoma"], [], 3),
        (["exudates"], [], ["glaucoma"], 1),
        ([], [], ["exudates", "retinopathy"], 2),
    ],
)
def test_label_stage_is_maximum_over_labels(positive, uncertain, negative, expected):
    assert compute_label_stage(STAGE_BY_LABEL, positive, uncertain, negative) == expected


def test_unknown_label_raises_key_error():
    with pytest.raises(KeyError):
        compute_label_stage(STAGE_BY_LABEL, ["exudates", "Glaucoma "])


def test_description_stages_match_worked_example():
    label_embeddings = np.array([[1.0, 0], [0, 1], [-1, 0]])
    text_embeddings = np.array(
        [[0.9, 0.1], [0.1, 0.9], [0.8, -0.6], [0.7, 0.6], [-1, 0], [0, 1], [1, 0]]
    )
    clusters = nearest_labels(text_embeddings, label_embeddings)
    assert clusters.tolist() == [0, 1, 0, 0, 2, 1, 0]

    # Cluster 0 has its centroid at (1, 1), and its images are at distances 5, 3, 4 and 0.
    image_embeddings = np.array([[4.0, 5], [7, 7], [-2, 1], [1, -3], [9, 9], [7, 9], [1, 1]])
    distances = typicality(image_embeddings, clusters)
    assert distances == pytest.approx([1, 1, 0.6, 0.8, 1, 1, 0])
    assert description_stages(distances, 2, "width").tolist() == [1, 1, 1, 1, 1, 1, 2]
    assert description_stages(distances, 3, "width").tolist() == [1, 1, 2, 1, 1, 1, 3]
    assert description_stages(distances, 2, "count").tolist() == [1, 1, 2, 2, 1, 1, 2]


def test_identical_embeddings_have_typicality_one():
    image_embeddings = np.tile(np.float32([0.1, 0.7, 0.3]), (3, 1))
    assert typicality(image_embeddings, np.zeros(3, int)).tolist() == [1, 1, 1]


@given(
    st.lists(st.floats(0, 1), min_size=1, max_size=40),
    st.integers(1, 6),
    st.sampled_from(["count", "width"]),
)
def test_stages_are_in_range_and_ordered_by_descending_distance(
    distances, stage_count, binning_method
):
    distances = np.array(distances)
    stages = description_stages(distances, stage_count, binning_method)
    assert set(stages) <= set(range(1, stage_count + 1))
    assert not ((distances[:, None] > distances) & (stages[:, None] > stages)).any()
    if binning_method == "count":
        assert np.ptp(np.bincount(stages, minlength=stage_count + 1)[1:]) <= 1
