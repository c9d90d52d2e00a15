import numpy as np
import pytest
import torch
from scipy.special import expit, softmax

from medkco.training.classification.regression import Fold, fit_calibration, fit_regression
from medkco.training.classification.targets import Targets


def build_targets(kind, class_mask, valid_mask=None):
    valid_mask = np.ones_like(class_mask) if valid_mask is None else valid_mask
    return Targets.from_classes(kind, class_mask, valid_mask)


def sample_classes(probabilities, rng):
    return rng.multinomial(1, probabilities).astype(bool)


def fit_with_validation(columns, targets, training_count, trust=0.5):
    fold = Fold(np.arange(training_count), np.arange(training_count, len(targets)))
    columns = torch.tensor(columns, dtype=torch.float32)
    return fit_regression(columns, targets, training_count, [fold], trust)


def test_calibration_recovers_temperature_and_bias():
    rng = np.random.default_rng(0)
    scores = rng.normal(0, 3, (4000, 2))
    class_mask = rng.random(scores.shape) < expit(0.4 * scores + [-2, 1])

    scale, bias, _ = fit_calibration(
        torch.tensor(scores).float(), build_targets("multi-label", class_mask), torch.full([2], 0.5)
    )

    assert float(scale) == pytest.approx(0.4, abs=0.03)
    assert bias.tolist() == pytest.approx([-2, 1], abs=0.15)


def test_recovers_cumulative_logits_of_grades_despite_misleading_prompts():
    rng = np.random.default_rng(0)
    feature, noise = rng.normal(size=(2, 3000))
    grades = np.digitize(2 * feature + rng.logistic(size=3000), [-1, 1.5])
    targets = build_targets("ordinal", grades[:, None] == np.arange(3))

    fit = fit_with_validation(np.stack([3 * noise, feature], axis=1), targets, 2000, trust=0.95)

    assert fit.weights.flatten().tolist() == pytest.approx([0, 2], abs=0.2)
    assert fit.bias.tolist() == pytest.approx([1, -1.5], abs=0.2)


def test_calibrates_for_the_validation_prevalence_and_ignores_uncertain_labels():
    rng = np.random.default_rng(0)
    prevalences = np.repeat([0.5, 0.1], 1000)[:, None]
    class_mask = rng.random((2000, 2)) < prevalences
    # Every uncertain entry of the second class is a false negative.
    valid_mask = np.stack([np.ones(2000, bool), rng.random(2000) < 0.5], axis=1)
    targets = build_targets("multi-label", class_mask & valid_mask, valid_mask)

    fit = fit_with_validation(np.zeros((2000, 3)), targets, 1000)

    expected = np.mean(class_mask[1000:], axis=0, where=valid_mask[1000:])
    assert fit.bias.sigmoid().tolist() == pytest.approx(expected, abs=0.003)


@pytest.mark.parametrize(("offset", "trust"), [(0, 0.95), (6, 0)])
def test_one_example_per_class_keeps_good_prompts_and_corrects_biased_ones(offset, trust):
    rng = np.random.default_rng(0)
    labels = np.arange(903) % 3
    class_mask = labels[:, None] == np.arange(3)
    scores = 4 * class_mask + rng.normal(0, 2, class_mask.shape) + [offset, 0, 0]
    columns = torch.tensor(np.hstack([scores, rng.normal(0, 0.3, (903, 10))])).float()

    fit = fit_regression(columns[:3], build_targets("single-label", class_mask[:3]), 3, [], trust)

    accuracy = ((columns @ fit.weights + fit.bias).argmax(dim=1).numpy() == labels).mean()
    zero_shot_accuracy = (scores.argmax(axis=1) == labels).mean()
    assert accuracy > zero_shot_accuracy + (0.1 if offset else -0.01)


def test_cross_validation_is_not_confident_about_noise():
    rng = np.random.default_rng(0)
    columns = np.hstack([np.zeros((140, 2)), rng.normal(0, 0.15, (140, 40))])
    targets = build_targets("single-label", sample_classes(np.full((40, 2), 0.5), rng))
    is_even = np.arange(40) % 2 == 0
    folds = [Fold(np.flatnonzero(mask), np.flatnonzero(~mask)) for mask in (is_even, ~is_even)]

    fit = fit_regression(torch.tensor(columns[:40]).float(), targets, 40, folds, trust=0)

    new_logits = columns[40:] @ fit.weights.numpy() + fit.bias.numpy()
    assert softmax(new_logits, axis=1).max(axis=1).mean() < 0.65
