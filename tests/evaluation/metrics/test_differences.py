import numpy as np
import pytest
from sklearn.metrics import roc_auc_score

from medkco.evaluation.metrics.classification import Predictions, score_differences
from medkco.evaluation.metrics.retrieval import score_ranks


def make_predictions(scores, targets):
    scores, targets = scores[:, None], targets[:, None]
    return Predictions(["a"], scores, scores > 0.5, targets, targets | True)


def compute_delong_components(scores, targets):
    is_ordered = scores[targets][:, None] > scores[~targets]
    return is_ordered.mean(axis=1), is_ordered.mean(axis=0)


@pytest.mark.parametrize("copy_count", [1, 3])
def test_auc_difference_matches_delong(copy_count):
    rng = np.random.default_rng(0)
    targets = rng.random(400) < 0.4
    scores = rng.random(400) + 0.4 * targets
    reference_scores = scores + rng.normal(0, 0.15, 400)
    # Copies of a patient's image add no information.
    patient_ids = np.arange(400).repeat(copy_count)
    trials = [
        [make_predictions(values[patient_ids], targets[patient_ids])]
        for values in (scores, reference_scores)
    ]
    difference = score_differences(*trials, patient_ids)[0]["macro_auc"]

    expected = roc_auc_score(targets, scores) - roc_auc_score(targets, reference_scores)
    components = [
        compute_delong_components(values, targets) for values in (scores, reference_scores)
    ]
    variance = sum(np.var(a - b, ddof=1) / len(a) for a, b in zip(*components, strict=True))
    assert difference.value == pytest.approx(expected, abs=1e-6)
    assert [expected - difference.low, difference.high - expected] == pytest.approx(
        [1.96 * variance**0.5] * 2, rel=0.15
    )


def test_difference_from_one_positive_patient_is_unbounded():
    targets = np.arange(20) == 0
    trials = [make_predictions(scores, targets) for scores in (1.0 * targets, np.zeros(20))]
    metrics = score_differences(trials[:1], trials[1:], np.arange(20))[1]["a"].metrics
    assert vars(metrics["sensitivity"]) == {"value": 1, "low": -1, "high": 1}
    assert vars(metrics["specificity"]) == {"value": 0, "low": 0, "high": 0}


def test_rank_differences_are_paired():
    ranks, indices = np.arange(1, 21), np.arange(20)
    metrics = score_ranks(
        {"image_to_text": ranks}, indices, indices, reference_ranks={"image_to_text": ranks + 2}
    )
    assert vars(metrics["image_to_text_median_rank"]) == {"value": -2, "low": -2, "high": -2}
    assert metrics["image_to_text_recall_at_5"].value == pytest.approx(5 / 20 - 3 / 20)
