import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import expit, logit
from scipy.stats import norm

from medkco.evaluation.metrics.classification import Predictions
from medkco.training.classification.operating_points import (
    find_sensitivity_threshold,
    select_operating_points,
)


@given(st.lists(st.floats(0, 1), min_size=1, max_size=40), st.floats(0.01, 0.99))
def test_threshold_reaches_the_sensitivity_on_the_validation_rows(scores, sensitivity):
    scores = np.array(scores)
    threshold = find_sensitivity_threshold(scores, sensitivity)
    assert (scores >= threshold).mean() >= sensitivity - 1e-6


@pytest.mark.parametrize("positive_count", [10, 15, 60])
def test_expected_sensitivity_on_new_rows_is_the_requested_one(positive_count):
    samples = expit(np.random.default_rng(0).normal(size=(400, positive_count)))
    thresholds = [find_sensitivity_threshold(scores, 0.9) for scores in samples]
    assert norm.sf(logit(thresholds)).mean() == pytest.approx(0.9, abs=0.015)


def test_class_without_positives_keeps_its_prevalence_and_is_reported(capsys):
    probabilities, targets = np.array([[0.8, 0.3], [0.1, 0.2]]), np.array([[1, 0], [0, 0]], bool)
    validation = Predictions(["a", "b"], probabilities, targets, targets, targets | True)
    thresholds = select_operating_points(validation, np.array([0.4, 0.05]), 0.95)
    assert thresholds == pytest.approx([0.8, 0.05], rel=1e-3)
    assert "needs 19 positive validation images per class" in capsys.readouterr().err


def test_thresholds_of_grades_reproduce_their_prevalences():
    cumulative = expit(np.linspace(-1, 1, 100)[:, None] + [1, -1])
    probabilities = -np.diff(cumulative, prepend=1, append=0)
    targets = np.zeros((100, 3), bool)
    validation = Predictions(list("012"), probabilities, targets, targets, ~targets, ordinal=True)
    thresholds = select_operating_points(validation, np.array([0.5, 0.3, 0.2]), None)
    assert (cumulative >= thresholds[1:]).sum(axis=0).tolist() == [50, 20]


def test_rare_finding_flags_one_percent_of_the_negatives():
    probabilities = np.tile(np.linspace(0, 0.002, 500)[:, None], 2)
    targets = np.arange(500)[:, None] < [0, 5]
    validation = Predictions(["a", "b"], probabilities, targets, targets, targets | True)
    thresholds = select_operating_points(validation, np.array([0.001, 0.001]), None)
    assert (probabilities >= thresholds).sum(axis=0).tolist() == [5, 250]


def test_rare_finding_keeps_its_false_positive_limit_with_a_sensitivity(capsys):
    probabilities = np.tile(np.linspace(0.001, 0.002, 500)[:, None], 2)
    targets = np.arange(500)[:, None] < [1, 5]
    validation = Predictions(["a", "b"], probabilities, targets, targets, targets | True)
    thresholds = select_operating_points(validation, np.array([0.001, 0.001]), 0.9)
    assert (probabilities >= thresholds).sum(axis=0).tolist() == [5, 500]
    assert "limited to 1% false positives" in capsys.readouterr().err
