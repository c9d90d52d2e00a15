"""Adaptation on Gaussian clusters, whose zero-shot logits are noisy and biased."""

import numpy as np
import pytest

from medkco.models.adaptation import fit_mixture


def compute_accuracies(class_counts, bias, seed):
    """Return the balanced accuracy before and after adaptation."""
    rng = np.random.default_rng(seed)
    targets = np.repeat(np.arange(3), class_counts)
    centers = 2.5 * np.eye(3, 32)
    embeddings = centers[targets] + rng.normal(size=(len(targets), 32))
    logits = embeddings @ (0.3 * centers + 0.1 * rng.normal(size=(3, 32))).T + [bias, 0, 0]
    weights, biases = fit_mixture(embeddings, logits)
    return [
        np.mean(
            [np.mean(scores.argmax(axis=1)[targets == index] == index) for index in set(targets)]
        )
        for scores in (logits, logits + embeddings @ weights.T + biases)
    ]


@pytest.mark.parametrize("seed", range(5))
def test_corrects_biased_logits(seed):
    before, after = compute_accuracies([150, 150, 150], 1.5, seed)
    assert after > before + 0.05


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize("class_counts", [[400, 40, 40], [200, 200, 0], [300, 0, 0]])
def test_does_not_hurt_with_imbalanced_or_absent_classes(class_counts, seed):
    before, after = compute_accuracies(class_counts, 0, seed)
    assert after >= before - 0.02


def test_identical_images_give_finite_terms():
    weights, biases = fit_mixture(np.ones((60, 8)), np.tile([1.0, 0.0], (60, 1)))
    assert np.isfinite(weights).all()
    assert biases[0] > biases[1]
