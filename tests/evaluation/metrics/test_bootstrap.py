import numpy as np
import pytest
from scipy.stats import binom, norm
from sklearn.metrics import average_precision_score, roc_auc_score

from medkco.evaluation.metrics.bootstrap import Resamples, bootstrap_statistics
from medkco.evaluation.metrics.classification import Predictions, _Scorer, score_predictions


def estimate_mean(values, patient_ids):
    def compute_statistics(resamples):
        return {"mean": resamples.compute_mean(values)}

    return bootstrap_statistics(compute_statistics, patient_ids)["mean"]


def make_binary_predictions(scores, targets):
    scores, targets = scores[:, None], targets[:, None]
    return Predictions(["a"], scores, scores > 0.5, targets, np.ones_like(targets))


def test_interval_of_proportion_matches_binomial_quantiles():
    estimate = estimate_mean(np.arange(400) < 120, np.arange(400))
    expected = binom.ppf([0.025, 0.975], 400, 0.3) / 400
    assert [estimate.low, estimate.high] == pytest.approx(expected, abs=0.006)


def test_duplicating_rows_within_patients_does_not_change_interval():
    is_correct, patient_ids = np.arange(30) < 20, np.arange(30)
    expected = estimate_mean(is_correct, patient_ids)
    actual = estimate_mean(is_correct.repeat(10), patient_ids.repeat(10))
    assert vars(actual) == pytest.approx(vars(expected))


def test_patient_weights_are_equivalent_to_duplicated_rows():
    rng = np.random.default_rng(0)
    scores, targets = rng.random(60).round(1), rng.random(60) < 0.4
    patient_indices, patient_weights = np.arange(60) // 3, rng.integers(3, size=20)
    resamples = Resamples(patient_indices, patient_weights[:, None].astype(np.float32))
    with np.errstate(invalid="ignore"):
        metrics = _Scorer(make_binary_predictions(scores, targets), slice(None))(resamples)
    repeat_counts = patient_weights[patient_indices]
    duplicated_rows = targets.repeat(repeat_counts), scores.repeat(repeat_counts)
    expected_precision = average_precision_score(*duplicated_rows)
    assert metrics[0, "auc"] == pytest.approx(roc_auc_score(*duplicated_rows))
    assert metrics[0, "average_precision"] == pytest.approx(expected_precision)


def test_auc_interval_has_nominal_coverage_with_correlated_rows():
    rng, patient_ids = np.random.default_rng(0), np.arange(80).repeat(4)
    population_auc, is_covered = norm.cdf(0.5**0.5), []
    for _ in range(200):
        targets = (rng.random(80) < 0.5)[patient_ids]
        scores = targets + 0.96 * rng.normal(size=80)[patient_ids] + 0.28 * rng.normal(size=320)
        predictions = make_binary_predictions(scores, targets)
        auc = score_predictions(predictions, patient_ids, resample_count=200)[0]["macro_auc"]
        is_covered.append(auc.low <= population_auc <= auc.high)
    assert 0.9 <= np.mean(is_covered) <= 0.99
