import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from sklearn.metrics import average_precision_score, roc_auc_score

from medkco.evaluation.metrics.classification import Predictions
from medkco.reporting.class_plots import (
    compute_confusion_matrix,
    compute_precision_recall_curves,
    compute_roc_curves,
)
from medkco.reporting.curves import downsample_metrics
from medkco.reporting.embedding_plots import assign_topics
from medkco.reporting.typical_images import select_cluster_examples


def make_predictions(probabilities, targets, valid_mask=True):
    targets = np.array(targets, bool)
    classes = [f"c{index}" for index in range(targets.shape[1])]
    return Predictions(classes, np.array(probabilities), targets, targets, targets | valid_mask)


def get_typicalities(examples):
    return [example.typicality for example in examples]


def test_downsampling_does_not_average_across_stages():
    steps = np.arange(1, 100_001)
    metrics = pd.DataFrame({"loss": np.where(steps <= 1234, 4.0, 1.0)}, index=steps)
    losses = downsample_metrics(metrics, [1234, 100_000])["loss"]
    assert len(losses) <= 302
    assert losses.tolist() == np.where(losses.index <= 1234, 4, 1).tolist()


def test_confusion_matrix_counts_single_label_images_by_class_frequency():
    targets = [[1, 0, 0], [0, 1, 0], [0, 1, 0], [1, 1, 0], [0, 0, 0]]
    matrix = compute_confusion_matrix(make_predictions(np.eye(3)[[2, 1, 0, 1, 1]], targets))
    assert matrix.true_classes == ["c1", "c0"]
    assert matrix.predicted_classes == ["c1", "c0", "c2"]
    assert matrix.counts.tolist() == [[1, 1, 0], [0, 0, 1]]


def test_confusion_matrix_merges_classes_after_the_48th():
    matrix = compute_confusion_matrix(make_predictions(np.eye(60)[::-1], np.eye(60)))
    assert (len(matrix.true_classes), matrix.predicted_classes[-1]) == (48, "any other class")
    assert matrix.counts[:, -1].tolist() == [1] * 12 + [0] * 36


@given(st.integers(0, 1000), st.integers(20, 2000))
def test_areas_under_the_plotted_curves_equal_the_metrics(seed, image_count):
    rng = np.random.default_rng(seed)
    targets = np.column_stack([np.arange(image_count) % 3 == 0, np.zeros(image_count, bool)])
    scores = np.round(rng.random((image_count, 2)) + 0.3 * targets, 2)
    valid_mask = np.arange(image_count) % 3 != 1

    predictions = make_predictions(scores, targets, valid_mask[:, None])
    curves = compute_roc_curves(predictions)
    points = compute_precision_recall_curves(predictions)["c0"].points

    assert list(curves) == ["c0"]
    expected_auc = roc_auc_score(targets[valid_mask, 0], scores[valid_mask, 0])
    assert np.trapezoid(*curves["c0"].points.T[::-1]) == pytest.approx(expected_auc, abs=0.005)
    expected_precision = average_precision_score(targets[valid_mask, 0], scores[valid_mask, 0])
    assert np.trapezoid(*points.T[::-1]) == pytest.approx(expected_precision)
    assert len(points) <= 400


def test_topic_names_are_the_highest_weighted_words():
    captions = pd.Series(["the liver has a cystic lesion", "an acute brain infarct"] * 15 + [""])
    topics = assign_topics(captions, use_caption_words=True)
    assert set(topics[0].split(", ")) == {"liver", "cystic", "lesion"}
    assert set(topics[1].split(", ")) == {"acute", "brain", "infarct"}
    assert topics[30] == ""
    assert set(assign_topics(pd.Series(["one", "lesion", "each"]), use_caption_words=True)) == {""}


def test_numbers_topics_without_caption_words():
    captions = pd.Series(["the liver has a cystic lesion", "an acute brain infarct"] * 10)
    topics = assign_topics(captions, use_caption_words=False)
    assert sorted([*set(topics[0::2]), *set(topics[1::2])]) == ["topic 1", "topic 2"]


def test_examples_have_extreme_typicality_and_no_image_metadata(tmp_path):
    Image.new("RGB", (300, 200)).save(tmp_path / "eye.jpg", comment="Jane Doe")
    ranking = pd.DataFrame(
        {
            "cluster": ["small"] * 3 + ["large"] * 7,
            "typicality": [0.2, 1, 0.6, 0.5, 0.1, 1, 0.7, 0.3, 0.9, 0.2],
        }
    ).assign(image=str(tmp_path / "eye.jpg"), frame=-1, caption="")

    large_cluster, small_cluster = select_cluster_examples(ranking)

    assert get_typicalities(large_cluster.most_typical) == [1, 0.9, 0.7]
    assert get_typicalities(large_cluster.least_typical) == [0.3, 0.2, 0.1]
    assert get_typicalities(small_cluster.most_typical) == [1, 0.6]
    assert get_typicalities(small_cluster.least_typical) == [0.2]
    assert b"Jane Doe" not in large_cluster.most_typical[0].jpeg
