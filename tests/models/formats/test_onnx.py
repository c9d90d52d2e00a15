import logging
import os
import re
from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from published_models import write_transformers_model
from scipy.special import expit

import medkco
from medkco.models.calibration import LinearTerm
from medkco.models.formats import onnx as onnx_export

pytestmark = pytest.mark.skipif(not find_spec("onnxruntime"), reason="needs the onnx extra")

TEXTS = ["drusen", "a fundus photograph showing hard exudates near the fovea", "no cataract"]
# `frozen_run` has not seen cataract.
LABEL_SETS = [["normal", "glaucoma"], ["normal", "drusen"], ["normal", "glaucoma", "cataract"]]


@pytest.fixture(autouse=True)
def disable_telemetry(monkeypatch):
    """The tests import ONNX Runtime themselves."""
    monkeypatch.setenv("ORT_DISABLE_TELEMETRY", "1")


@pytest.fixture
def image_paths(synthetic_manifest):
    return sorted((synthetic_manifest.parent / "images").iterdir())[:5]


@pytest.fixture(params=["cpu preset", "filip", "siglip"])
def model(request, tmp_path):
    if request.param == "siglip":
        write_transformers_model(tmp_path / "siglip", "siglip")
        model = medkco.load(tmp_path / "siglip", "cpu", modality="cfp")
        model.network.logit_bias.data.fill_(-3)
    elif request.param == "filip":
        model = medkco.load(request.getfixturevalue("tiny_runs")("filip"), "cpu")
    else:
        model = medkco.load(request.getfixturevalue("frozen_run"), "cpu")
        assert model.calibration.prior_log_odds
        assert model.calibration.compute_reference_embedding(model.pack, LABEL_SETS[2]) is not None
    weights = np.random.default_rng(0).normal(size=(2, model.network.config.embedding_size))
    adaptation = {
        label: LinearTerm(weights=weights[index].tolist(), bias=index)
        for index, label in enumerate(LABEL_SETS[1])
    }
    calibration = model.calibration.model_copy(update={"adaptation": adaptation})
    return replace(model, calibration=calibration)


def run_card_examples(export_directory, model, image_paths):
    """Return the variables that the code in the model card defines."""
    card_text = (export_directory / "README.md").read_text()
    code = "".join(re.findall(r"```python\n(.*?)```", card_text, re.DOTALL))
    namespace = {"pixels": torch.cat([*model.iterate_image_batches(image_paths)]).numpy()}
    exec(code.replace("DIRECTORY", export_directory.as_posix()), namespace)
    return namespace


def assert_no_private_data(export_directory, manifest):
    rows = pd.read_csv(manifest).head(6)
    private_strings = [
        manifest.parents[2],
        *(Path(module.__file__).parent for module in (medkco, torch)),
    ]
    private_strings += [*rows["image"], *rows["patient"], *rows["caption"]]
    for path in export_directory.iterdir():
        content = path.read_bytes()
        assert not [text for text in private_strings if str(text).encode() in content], path


def test_card_code_reproduces_the_calibrated_model(
    model, image_paths, synthetic_manifest, tmp_path
):
    export_directory = medkco.export(model, out=tmp_path / "export", format="onnx")

    card = run_card_examples(export_directory, model, image_paths)

    images = card["images"]
    np.testing.assert_allclose(images, next(model.iterate_image_features(image_paths)), atol=1e-4)
    expected_texts = next(model.iterate_text_features(TEXTS))
    np.testing.assert_allclose(card["embed_texts"](TEXTS), expected_texts, atol=1e-4)
    for labels in LABEL_SETS:
        expected = model.logits(image_paths, labels)
        np.testing.assert_allclose(
            card["compute_class_logits"](images, labels), expected, atol=1e-3
        )
    for label, expected in medkco.predict(model, image_paths, ["drusen", *LABEL_SETS[2]]).items():
        actual = expit(card["compute_log_odds"](images, label))
        np.testing.assert_allclose(actual, expected, atol=1e-4)
    assert_no_private_data(export_directory, synthetic_manifest)


def test_card_code_reproduces_the_classifier(tiny_runs, synthetic_manifest, image_paths, tmp_path):
    result = medkco.fit(
        tiny_runs("filip"), synthetic_manifest, out=tmp_path / "fit", sensitivity=0.5
    )
    classifier, logger_level = medkco.load(result.classifier), logging.getLogger("torch.onnx").level

    export_directory = medkco.export(classifier, out=tmp_path / "export", format="onnx")

    assert logging.getLogger("torch.onnx").level == logger_level
    card = run_card_examples(export_directory, classifier, image_paths)
    expected = classifier.classify(image_paths)
    np.testing.assert_allclose(card["probabilities"], expected, atol=1e-4)
    class_indices = classifier.compute_decisions(expected).argmax(axis=1)
    assert card["predictions"].tolist() == [classifier.classes[index] for index in class_indices]
    assert_no_private_data(export_directory, synthetic_manifest)


def test_discards_a_graph_that_differs_from_pytorch(cli, tiny_run, tmp_path, monkeypatch):
    from onnxruntime import InferenceSession

    run_session = InferenceSession.run
    monkeypatch.setattr(
        InferenceSession, "run", lambda *arguments: [run_session(*arguments)[0] + 2e-4]
    )
    monkeypatch.delenv("ORT_DISABLE_TELEMETRY")

    result = cli("export", tiny_run, "--out", tmp_path / "out", "--format", "onnx")

    assert result.status == 2
    assert "image tower differs from PyTorch by 2.0e-04" in result.err
    assert not list(tmp_path.iterdir())
    assert "ORT_DISABLE_TELEMETRY" not in os.environ


def test_error_names_the_missing_package(cli, tiny_run, tmp_path, monkeypatch):
    monkeypatch.setattr(onnx_export, "find_spec", lambda name: name != "onnxscript" or None)
    result = cli("export", tiny_run, "--out", tmp_path / "out", "--format", "onnx")
    assert result.status == 2
    assert "pip install onnxscript" in result.err
