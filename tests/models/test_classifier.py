from dataclasses import replace

import numpy as np
import pytest
from scipy.special import expit, logit

import medkco
from medkco.knowledge.pack import Pack
from medkco.models.classifier import ZeroShotClassifier

LABELS = ["glaucoma", "normal", "no DR", "a finding outside the pack"]


@pytest.fixture
def image_paths(synthetic_manifest):
    return sorted((synthetic_manifest.parent / "images").iterdir())[:3]


def compute_probabilities(model, image_paths, labels):
    return ZeroShotClassifier(model, labels, softmax=False).compute_probabilities(image_paths)


@pytest.mark.parametrize("modality", ["cfp", None])
def test_probability_does_not_depend_on_other_labels(each_tiny_run, image_paths, modality):
    model = replace(medkco.load(each_tiny_run), pack=medkco.load_pack(modality))
    expected = np.hstack([compute_probabilities(model, image_paths, [label]) for label in LABELS])
    assert compute_probabilities(model, image_paths, LABELS) == pytest.approx(expected, abs=1e-5)
    assert np.ptp(expected, axis=0).min() > 0


def test_finding_is_compared_with_mean_of_negation_and_normal(each_tiny_run, image_paths):
    model = medkco.load(each_tiny_run)
    logits = model.logits(image_paths, ["glaucoma", "no glaucoma", "normal", "no normal"])
    finding, negation, normal, abnormal = logits.T
    finding_probability = expit(finding - (negation + normal) / 2)
    expected = np.c_[finding_probability, 1 - finding_probability, expit(normal - abnormal)]
    actual = compute_probabilities(model, image_paths, ["Glaucoma", "non-glaucoma", "no finding"])
    assert actual == pytest.approx(expected, abs=1e-5)


def test_normal_is_compared_with_abnormal_if_pack_lacks_it(tiny_run, image_paths):
    model = replace(medkco.load(tiny_run), pack=Pack())
    expected = model.classify(image_paths, ["Normal", "abnormal"])[:, :1]
    assert compute_probabilities(model, image_paths, ["Normal"]) == pytest.approx(
        expected, abs=1e-5
    )


@pytest.mark.parametrize("softmax", [False, True])
def test_log_odds_match_probabilities(each_tiny_run, image_paths, softmax):
    model = medkco.load(each_tiny_run)
    classifier = ZeroShotClassifier(model, LABELS, softmax=softmax)
    log_odds = classifier.compute_log_odds(next(model.iterate_image_batches(image_paths)), "fp32")
    assert log_odds.numpy() == pytest.approx(logit(classifier.compute_probabilities(image_paths)))


@pytest.mark.parametrize(
    ("labels", "expected_message"),
    [(["glaucoma"], "at least two labels"), (["normal", "AMD", "ARMD"], "are the same label")],
)
def test_classify_rejects_degenerate_softmax(tiny_run, image_paths, labels, expected_message):
    with pytest.raises(medkco.InputError, match=expected_message):
        medkco.load(tiny_run).classify(image_paths, labels)
