"""Every metric of a multi-label evaluation, recomputed from its predictions."""

import numpy as np
import pandas as pd
import pytest
from sklearn import metrics
from sklearn.calibration import calibration_curve

import medkco


def compute_class_metrics(targets, probabilities, threshold):
    decisions = probabilities > 0.5
    expected = {
        "sensitivity": metrics.recall_score(targets, decisions),
        "specificity": metrics.recall_score(targets, decisions, pos_label=False),
        "balanced_accuracy": metrics.balanced_accuracy_score(targets, decisions),
        "accuracy": metrics.accuracy_score(targets, decisions),
        "auc": metrics.roc_auc_score(targets, probabilities),
        "average_precision": metrics.average_precision_score(targets, probabilities),
        "f1": metrics.f1_score(targets, decisions),
    }
    if threshold is not None:
        recalls = metrics.recall_score(targets, probabilities >= threshold, average=None)
        expected["specificity_at_threshold"], expected["sensitivity_at_threshold"] = recalls
    return expected


def compute_calibration_error(targets, probabilities):
    observed, predicted = calibration_curve(targets, probabilities, n_bins=10, strategy="uniform")
    bin_sizes = np.histogram(probabilities, bins=10, range=(0, 1))[0]
    return np.average(np.abs(observed - predicted), weights=bin_sizes[bin_sizes > 0])


def compute_max_difference(evaluation):
    """Return the largest absolute difference between any metric and scikit-learn's value."""
    predictions = evaluation.predictions
    targets, probabilities, valid_mask = (
        predictions.truth,
        predictions.probabilities,
        predictions.known,
    )
    class_metrics = {
        name: compute_class_metrics(
            targets[valid_mask[:, index], index],
            probabilities[valid_mask[:, index], index],
            evaluation.thresholds.get(name),
        )
        for index, name in enumerate(predictions.classes)
    }
    macro_averages = pd.DataFrame(class_metrics).mean(axis=1).drop(["sensitivity", "specificity"])
    overall_metrics = macro_averages.rename({"auc": "macro_auc"}).to_dict()
    overall_metrics["calibration_error"] = compute_calibration_error(
        targets[valid_mask], probabilities[valid_mask]
    )
    comparisons = [(evaluation.metrics, overall_metrics)]
    comparisons += [
        (evaluation.classes[name].metrics, class_metrics[name]) for name in class_metrics
    ]
    differences = []
    for estimates, expected in comparisons:
        assert estimates.keys() == expected.keys()
        differences += [abs(estimates[name].value - expected[name]) for name in expected]
    return max(differences)


def test_metrics_match_on_synthetic_findings(each_tiny_run, synthetic_manifest):
    rows = pd.read_csv(synthetic_manifest)
    states = np.random.default_rng(0).choice([1, 0, -1], (len(rows), 3), p=[0.4, 0.5, 0.1])
    table = rows[["image", "patient", "split"]].join(
        pd.DataFrame(states, columns=["drusen", "glaucoma", "cataract"])
    )
    evaluation = medkco.evaluate(each_tiny_run, table, image_root=synthetic_manifest.parent)
    assert not evaluation.predictions.known.all()
    assert compute_max_difference(evaluation) == pytest.approx(0, abs=1e-6)


def test_metrics_match_on_chest_x_rays(shared_data, tiny_settings, tmp_path):
    manifest = shared_data / "cxr" / "nih-cxr14" / "manifest.csv"
    rows = pd.read_csv(manifest)
    training_rows = rows[rows["split"] == "train"][:200]
    run = tmp_path / "run"
    medkco.train(training_rows, "cxr", out=run, settings=tiny_settings, image_root=manifest.parent)
    evaluation = medkco.evaluate(run, manifest)
    assert (evaluation.single_label, len(evaluation.classes)) == (False, 15)
    expected_counts = rows[rows["split"] == "test"]["labels"].str.get_dummies(";").sum()
    assert {
        name: scores.images for name, scores in evaluation.classes.items()
    } == expected_counts.to_dict()
    assert compute_max_difference(evaluation) == pytest.approx(0, abs=1e-6)
