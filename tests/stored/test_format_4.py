"""Files that version 0.4.0 stored, from the images and encoders of the format 3 fixture."""

import json
import shutil
from pathlib import Path

import pytest

import medkco
from medkco.settings.migration import get_original_defaults
from medkco.settings.recipes import resolve_settings

FIXTURE_DIRECTORY = Path(__file__).with_name("format-4")
EXPECTED_OUTPUTS = json.loads((FIXTURE_DIRECTORY / "expected.json").read_text())


@pytest.fixture(autouse=True)
def copy_fixture(tmp_path, monkeypatch):
    for directory in (FIXTURE_DIRECTORY.with_name("format-3"), FIXTURE_DIRECTORY):
        shutil.copytree(directory, tmp_path / "fixture", dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path / "fixture")


@pytest.mark.parametrize("name", ["frozen", "paper"])
def test_stopped_run_produces_the_recorded_embeddings(name, cli):
    options = ["--modality", "cfp", "--config", f"{name}.yaml", "--out", f"stopped-{name}"]
    assert "Resuming at step 7" in cli("train", "manifest.csv", *options).err
    model, expected = medkco.load(f"stopped-{name}"), EXPECTED_OUTPUTS[name]
    assert model.embed_texts(["a bright spot"])[0] == pytest.approx(expected["text"], abs=1e-3)
    assert model.embed_images(["images/1.jpg"])[0] == pytest.approx(expected["image"], abs=1e-3)


def test_adapted_model_produces_the_recorded_probability():
    probabilities = medkco.load("adapted").classify(["images/1.jpg"], ["normal", "drusen"])
    assert probabilities[0, 0] == pytest.approx(EXPECTED_OUTPUTS["probability"], rel=1e-2)


def test_only_an_earlier_filip_run_has_the_label_loss():
    metadata = json.loads(Path("stopped-frozen/run.json").read_text())
    metadata["settings"]["model"]["framework"] = "filip"
    overrides, pack = {"preset": "cpu", "model.framework": "filip"}, medkco.load_pack("cfp")
    original_overrides = get_original_defaults(metadata) | overrides
    assert resolve_settings(original_overrides, pack).loss.label_weight == 2
    assert resolve_settings(overrides, pack).loss.label_weight == 0
