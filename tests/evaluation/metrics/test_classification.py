from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import softmax
from scipy.stats import binom, binomtest
from sklearn.metrics import (
    accuracy_score,
    average_precision_score,
    balanced_accuracy_score,
    f1_score,
    recall_score,
    roc_auc_score,
)

from medkco.data.samples.table import SampleTable
from medkco.errors import InputError
from medkco.evaluation.metrics.classification import Predictions, score_predictions, score_trials
from medkco.evaluation.metrics.thresholds import select_thresholds
from medkco.evaluation.zero_shot import compute_decisions


def make_multi_label_predictions(scores, targets, valid_mask=None, thresholds=None):
    scores, targets = np.array(scores, float), np.array(targets, bool)
    valid_mask = np.ones_like(targets) if valid_mask is None else np.array(valid_mask, bool)
    class_names = list("abcd")[: targets.shape[1]]
    return Predictions(class_names, scores, scores > 0.5, targets, valid_mask, thresholds)


def make_single_label_predictions(logits, labels, class_names="abc"):
    probabilities = softmax(np.array(logits, float), axis=1)
    targets = np.array(list(labels))[:, None] == list(class_names)
    decisions = compute_decisions(probabilities, single_label=True)
    return Predictions(
        list(class_names),
        probabilities,
        decisions,
        targets,
        np.ones_like(targets),
        single_label=True,
    )


def compute_metrics(predictions):
    """Return the overall point estimates by metric name, and the `ClassScores` by class name."""
    patient_ids = np.arange(len(predictions.truth))
    estimates, class_scores = score_predictions(predictions, patient_ids, resample_count=0)
    return {name: estimate.value for name, estimate in estimates.items()}, class_scores


@given(st.integers(0, 10**6))
def test_single_label_metrics_match_scikit_learn_with_ties(seed):
    rng = np.random.default_rng(seed)
    target_indices = np.r_[0, 1, 2, rng.integers(3, size=30)]
    predictions = make_single_label_predictions(
        rng.integers(3, size=(33, 3)), np.array(list("abc"))[target_indices]
    )
    scores = predictions.probabilities
    predicted_indices = scores.argmax(axis=1)
    metrics, _ = compute_metrics(predictions)
    del metrics["calibration_error"]
    assert metrics == pytest.approx(
        {
            "balanced_accuracy": balanced_accuracy_score(target_indices, predicted_indices),
            "accuracy": accuracy_score(target_indices, predicted_indices),
            "macro_auc": roc_auc_score(target_indices, scores, multi_class="ovr"),
            "average_precision": average_precision_score(np.eye(3)[target_indices], scores),
            "f1": f1_score(target_indices, predicted_indices, average="macro"),
        },
        abs=1e-6,
    )


@given(st.integers(0, 10**6))
def test_class_metrics_use_only_valid_rows(seed):
    rng = np.random.default_rng(seed)
    scores, targets = rng.integers(5, size=(40, 3)) / 4, rng.random((40, 3)) < 0.3
    valid_mask = rng.random((40, 3)) < 0.8
    targets[0], targets[1], valid_mask[:2] = True, False, True
    _, scores_by_class = compute_metrics(make_multi_label_predictions(scores, targets, valid_mask))
    for class_index, class_scores in enumerate(scores_by_class.values()):
        is_valid = valid_mask[:, class_index]
        valid_targets, valid_scores = targets[is_valid, class_index], scores[is_valid, class_index]
        expected = {
            "auc": roc_auc_score(valid_targets, valid_scores),
            "average_precision": average_precision_score(valid_targets, valid_scores),
            "sensitivity": recall_score(valid_targets, valid_scores > 0.5),
            "specificity": recall_score(~valid_targets, valid_scores <= 0.5),
            "f1": f1_score(valid_targets, valid_scores > 0.5),
        }
        actual = {name: class_scores.metrics[name].value for name in expected}
        assert actual == pytest.approx(expected, abs=1e-6)


def test_uncertain_label_is_masked_unless_also_positive():
    rows = pd.DataFrame({"labels": ["a;b", "a", "b"], "uncertain": ["a", "b", ""]})
    valid_mask = SampleTable.from_rows(rows).build_targets(["a", "b"])[1]
    assert valid_mask.tolist() == [[True, True], [True, False], [True, True]]


def test_class_without_positives_is_predictable_but_excluded_from_macro_averages():
    logits = [[2, 0, 0], [1, 0, 2], [0, 2, 0], [0, 2, 0]]
    metrics, scores_by_class = compute_metrics(make_single_label_predictions(logits, "aabb"))
    assert metrics["balanced_accuracy"] == 0.75
    assert metrics["f1"] == pytest.approx((2 / 3 + 1) / 2)
    assert scores_by_class["c"].images == 0
    assert scores_by_class["c"].metrics.keys() == {"specificity", "accuracy"}


@pytest.mark.parametrize(
    ("predictions", "chance_level"),
    [
        (make_single_label_predictions([[3, 1, 0]] * 10, "aaaaaaaabc"), 1 / 3),
        (make_multi_label_predictions([[0.9, 0.2]] * 10, [[1, 1]] * 8 + [[1, 0], [0, 0]]), 0.5),
    ],
)
def test_constant_scores_are_at_chance_level(predictions, chance_level):
    metrics, _ = compute_metrics(predictions)
    assert metrics["balanced_accuracy"] == pytest.approx(chance_level)
    assert metrics["macro_auc"] == 0.5


def test_single_label_calibration_uses_top_1_class():
    probabilities = [[0.95, 0.05], [0.95, 0.05], [0.35, 0.65], [0.35, 0.65]]
    predictions = make_single_label_predictions(np.log(probabilities), "abbb", "ab")
    assert compute_metrics(predictions)[0]["calibration_error"] == pytest.approx((0.45 + 0.35) / 2)
    curve = predictions.build_calibration().compute_curve()
    assert curve.to_numpy() == pytest.approx(np.array([[0.65, 1, 2], [0.95, 0.5, 2]]))


def test_multi_label_calibration_pools_valid_entries():
    predictions = make_multi_label_predictions(
        scores=[[1, 0.25], [0.25, 0.75]], targets=[[1, 1], [0, 0]], valid_mask=[[1, 1], [1, 0]]
    )
    assert compute_metrics(predictions)[0]["calibration_error"] == pytest.approx(2 / 3 * 0.25)


def test_threshold_is_midpoint_between_youden_cutoff_and_next_lower_score():
    scores = np.array([[0.9, 0.7, 0.6, 0.4, 0.2, 0.1]] * 3).T
    targets = np.array([[1, 0, 1, 0, 0, 0], [1, 0, 1, 0, 0, 0], [0] * 6]).T
    valid_mask = np.array([[1] * 6, [1, 1, 0, 1, 1, 1], [1] * 6]).T
    thresholds = select_thresholds(make_multi_label_predictions(scores, targets, valid_mask))
    assert thresholds == pytest.approx([0.5, 0.8, np.nan], nan_ok=True)


def test_threshold_metrics_exclude_classes_without_threshold():
    scores = np.array([[0.9, 0.3, 0.2, 0.4, 0.1]] * 2).T
    targets = np.array([[1, 1, 1, 0, 0]] * 2).T
    predictions = make_multi_label_predictions(scores, targets, thresholds=np.array([0.3, np.nan]))
    metrics, scores_by_class = compute_metrics(predictions)
    assert metrics["sensitivity_at_threshold"] == pytest.approx(2 / 3)
    assert metrics["specificity_at_threshold"] == 0.5
    assert "sensitivity_at_threshold" not in scores_by_class["b"].metrics


def test_single_label_subset_of_multi_label_set_uses_multi_label_metrics():
    predictions = make_multi_label_predictions([[0.9, 0.9]] * 3, [[1, 0], [0, 1], [1, 1]])
    estimates, _ = score_trials(
        [predictions], [0, 1, 2], resample_count=0, row_selection=np.array([0, 1])
    )
    assert estimates["accuracy"].value == 0.5


def test_interval_includes_variance_between_trials():
    correct_trial = make_single_label_predictions(np.eye(3)[[0, 1, 2] * 20], "abc" * 20)
    incorrect_trial = replace(correct_trial, decisions=np.roll(correct_trial.decisions, 1, axis=1))
    accuracy = score_trials([correct_trial, incorrect_trial], np.arange(60))[0]["accuracy"]
    assert (accuracy.low, accuracy.value, accuracy.high) == (0, 0.5, 1)


def test_class_without_negatives_has_no_precision_metrics():
    predictions = make_multi_label_predictions([[0.9, 0.1], [0.9, 0.8]], [[1, 1], [1, 0]])
    metrics, scores_by_class = compute_metrics(predictions)
    assert scores_by_class["a"].metrics.keys() == {"sensitivity", "accuracy"}
    assert (metrics["average_precision"], metrics["f1"]) == (0.5, 0)


@pytest.mark.parametrize("is_correct", [True, False])
@pytest.mark.parametrize("positive_count", [1, 12])
def test_unanimous_outcome_has_wilson_interval_of_patient_count(positive_count, is_correct):
    patient_ids = np.arange(positive_count + 30).repeat(3)
    targets = patient_ids[:, None] < positive_count
    predictions = make_multi_label_predictions(
        targets == is_correct, targets, thresholds=np.array([0.5])
    )
    estimates, scores_by_class = score_predictions(predictions, patient_ids)
    class_estimates = scores_by_class["a"].metrics
    for name, patient_count in [("sensitivity", positive_count), ("specificity", 30)]:
        expected = binomtest(is_correct * patient_count, patient_count).proportion_ci(
            method="wilson"
        )
        actual = class_estimates[name].low, class_estimates[name].high
        assert actual == pytest.approx(tuple(expected), abs=1e-6)
    for estimate in [*estimates.values(), *class_estimates.values()]:
        assert 0 <= estimate.low < estimate.high - 0.05 < estimate.high <= 1


@pytest.mark.parametrize(("positive_count", "sensitivity"), [(3, 0.7), (10, 0.9), (30, 0.95)])
def test_sensitivity_interval_has_nominal_coverage_with_few_positives(positive_count, sensitivity):
    patient_ids, coverage = np.arange(100), 0
    targets = patient_ids[:, None] < positive_count
    for hit_count in range(positive_count + 1):
        predictions = make_multi_label_predictions(patient_ids[:, None] < hit_count, targets)
        estimate = score_predictions(predictions, patient_ids)[1]["a"].metrics["sensitivity"]
        if estimate.low <= sensitivity <= estimate.high:
            coverage += binom.pmf(hit_count, positive_count, sensitivity)
    assert coverage >= 0.93


@pytest.mark.parametrize("value", [np.nan, np.inf])
def test_rejects_non_finite_probabilities(value):
    with pytest.raises(InputError, match=r"non-finite .* 1 of 2 images"):
        make_multi_label_predictions([[0.1, 0.2], [0.3, value]], [[1, 0], [0, 1]])
