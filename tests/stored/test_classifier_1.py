"""An ordinal classifier of format 1, fitted on the images of the format 3 fixture."""

import json
from pathlib import Path

import numpy as np

import medkco
from medkco.runs.directory import RunDirectory

FIXTURE_DIRECTORY = Path(__file__).with_name("classifier-1")


def test_classifier_produces_the_recorded_predictions(monkeypatch):
    expected = json.loads((FIXTURE_DIRECTORY / "expected.json").read_text())
    monkeypatch.chdir(FIXTURE_DIRECTORY.with_name("format-3"))
    classifier = medkco.load(FIXTURE_DIRECTORY / "grader")

    probabilities = classifier.classify(expected["images"])

    np.testing.assert_allclose(probabilities, expected["probabilities"], atol=2e-3)
    decisions = classifier.compute_decisions(probabilities)
    assert decisions.argmax(axis=1).tolist() == expected["grade_indices"]
    assert RunDirectory(classifier.source).read_training_identities().identities
