from dataclasses import replace

import numpy as np
import pytest
from sklearn.linear_model import LogisticRegression

from medkco.evaluation.linear_probe import (
    L2_PENALTIES,
    LabeledEmbeddings,
    LinearProbe,
    sample_shots,
)

CLASS_NAMES = ["a", "b", "c"]


def make_gaussian_clusters(seed, row_count=120, separation=1.5, class_priors=(0.4, 0.3, 0.3)):
    rng = np.random.default_rng(seed)
    targets = np.eye(3, dtype=bool)[rng.choice(3, row_count, p=class_priors)]
    embeddings = rng.normal(size=(row_count, 8)) + separation * targets @ np.eye(3, 8)
    return LabeledEmbeddings(embeddings.astype(np.float32), targets, np.ones_like(targets))


def standardize_embeddings(samples, training_set):
    """Center and scale the embeddings of `samples` as a probe fitted on `training_set` does."""
    mean_embedding = training_set.embeddings.mean(axis=0)
    total_variance = ((training_set.embeddings - mean_embedding) ** 2).sum(axis=1).mean()
    return (samples.embeddings - mean_embedding) / np.sqrt(total_variance)


def build_reference_classifier(probe):
    return LogisticRegression(alpha=probe.l2_penalty, tol=1e-8, max_iter=1000)


def test_single_label_probabilities_match_scikit_learn():
    training_set, test_set = make_gaussian_clusters(0), make_gaussian_clusters(2)
    probe = LinearProbe(training_set, make_gaussian_clusters(1), single_label=True)
    reference = build_reference_classifier(probe).fit(
        standardize_embeddings(training_set, training_set), training_set.targets.argmax(axis=1)
    )
    expected = reference.predict_proba(standardize_embeddings(test_set, training_set))
    assert probe.compute_predictions(test_set, CLASS_NAMES).probabilities == pytest.approx(
        expected, abs=3e-3
    )


def test_multi_label_probe_fits_each_class_on_its_valid_rows():
    training_set, test_set = make_gaussian_clusters(0), make_gaussian_clusters(2)
    valid_mask = (np.random.default_rng(0).random((120, 3)) < 0.7) | training_set.targets
    training_set = replace(training_set, valid_mask=valid_mask)
    probe = LinearProbe(training_set, make_gaussian_clusters(1), single_label=False)
    probabilities = probe.compute_predictions(test_set, CLASS_NAMES).probabilities
    for class_index, is_valid in enumerate(valid_mask.T):
        reference = build_reference_classifier(probe).fit(
            standardize_embeddings(training_set, training_set)[is_valid],
            training_set.targets[is_valid, class_index],
        )
        expected = reference.predict_proba(standardize_embeddings(test_set, training_set))[:, 1]
        assert probabilities[:, class_index] == pytest.approx(expected, abs=3e-3)


def test_selects_l2_penalty_by_validation_loss():
    training_set = make_gaussian_clusters(0, separation=8)
    validation_set = make_gaussian_clusters(1, separation=8)
    mislabeled_set = replace(validation_set, targets=np.roll(validation_set.targets, 1, axis=1))
    max_penalty = max(L2_PENALTIES)
    assert LinearProbe(training_set, validation_set, single_label=True).l2_penalty < 0.01
    assert LinearProbe(training_set, mislabeled_set, single_label=True).l2_penalty == max_penalty


@pytest.mark.parametrize("single_label", [True, False])
def test_predicts_rare_class_but_not_absent_class(single_label):
    class_priors, test_set = (0.95, 0.05, 0), make_gaussian_clusters(2)
    probe = LinearProbe(
        make_gaussian_clusters(0, row_count=400, class_priors=class_priors),
        make_gaussian_clusters(1, class_priors=class_priors),
        single_label,
    )
    decisions = probe.compute_predictions(test_set, CLASS_NAMES).decisions
    assert decisions[test_set.targets[:, 1], 1].mean() > 0.7
    assert not decisions[:, 2].any()


def test_sample_shots_maximizes_patient_count_and_varies_between_trials():
    targets = np.eye(2, dtype=bool)[[0] * 12 + [1] * 2]
    patient_ids, rng = np.array([0] * 10 + [1, 2, 3, 3]), np.random.default_rng(0)
    trials = [sample_shots(targets, patient_ids, 3, rng) for _ in range(5)]
    assert all(patient_ids[row_indices].tolist() == [0, 1, 2, 3, 3] for row_indices in trials)
    assert len({row_indices[0] for row_indices in trials}) > 1
