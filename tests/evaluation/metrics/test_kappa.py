import numpy as np
import pytest
from sklearn.metrics import cohen_kappa_score

from medkco.evaluation.metrics.classification import Predictions, score_predictions


def score_grades(true_grades, predicted_grades, patient_ids, resample_count=200, ordinal=True):
    targets, decisions = (
        np.eye(5, dtype=bool)[list(row)] for row in (true_grades, predicted_grades)
    )
    # Uniform probabilities: the kappa must come from the decisions.
    probabilities = np.full(targets.shape, 0.2)
    predictions = Predictions(
        list("01234"), probabilities, decisions, targets, targets | True, None, True, ordinal
    )
    return score_predictions(predictions, patient_ids, resample_count)[0]


@pytest.mark.parametrize("grades", [[0, 1, 2, 3, 4], [0, 1, 4]])
def test_kappa_equals_scikit_learn(grades):
    rng = np.random.default_rng(0)
    true_grades = rng.choice(grades, 90)
    predicted_grades = np.where(rng.random(90) < 0.6, true_grades, rng.choice(grades, 90))
    kappa = score_grades(true_grades, predicted_grades, np.arange(90) // 3)["quadratic_kappa"]
    assert kappa.value == pytest.approx(
        cohen_kappa_score(true_grades, predicted_grades, labels=range(5), weights="quadratic")
    )
    assert kappa.low + 0.05 < kappa.value < kappa.high - 0.05


def test_kappa_requires_ordinal_classes_and_two_true_grades():
    assert "quadratic_kappa" not in score_grades([0, 1], [0, 1], [0, 1], ordinal=False)
    assert "quadratic_kappa" not in score_grades([2, 2], [2, 3], [0, 1])
