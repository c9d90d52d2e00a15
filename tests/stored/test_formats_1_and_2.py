"""Files that earlier versions stored, from synthetic images.

Version 0.1.0 wrote `format-1`. Version 0.2.0 wrote `format-2`, from the same images' captions.
"""

import json
import shutil
from pathlib import Path

import pytest

import medkco

FIXTURE_DIRECTORY = Path(__file__).with_name("format-1")
EXPECTED_OUTPUTS = json.loads((FIXTURE_DIRECTORY / "expected.json").read_text())
TRAIN_ARGUMENTS = [
    "train",
    "manifest.csv",
    "--modality",
    "pack.yaml",
    "--config",
    "settings.yaml",
    "--out",
]


@pytest.fixture(autouse=True)
def copy_fixture(tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(FIXTURE_DIRECTORY, tmp_path / "fixture"))


def assert_expected_embeddings(run, tolerance, expected=EXPECTED_OUTPUTS):
    model = medkco.load(run)
    text_embedding = model.embed_texts(["a bright spot"])[0]
    image_embedding = model.embed_images(["images/1.jpg"])[0]
    assert text_embedding == pytest.approx(expected["text"], abs=tolerance)
    assert image_embedding == pytest.approx(expected["image"], abs=tolerance)


def test_model_produces_the_recorded_embeddings():
    assert_expected_embeddings("finished", 1e-5)


def test_resumed_run_produces_the_recorded_embeddings(cli):
    assert "Resuming at step" in cli(*TRAIN_ARGUMENTS, "stopped").err
    assert_expected_embeddings("stopped", 1e-3)


def test_format_2_run_preserves_its_text_learning_rate(cli):
    format_2_directory = FIXTURE_DIRECTORY.with_name("format-2")
    run = shutil.copytree(format_2_directory / "stopped", "captions")
    result = cli("train", "manifest.csv", "--config", "settings.yaml", "--out", run)
    assert "Resuming at step 4" in result.err
    expected = json.loads((format_2_directory / "expected.json").read_text())
    assert_expected_embeddings(run, 1e-3, expected)


def test_rejects_changing_a_setting_missing_from_the_stored_format(cli):
    result = cli(*TRAIN_ARGUMENTS, "stopped", "--set", "loss.negatives=refuted")
    assert result.status == 2
    assert "loss.negatives was 'all' and is now 'refuted'" in result.err


def test_finished_run_is_recognized_and_reported(cli):
    assert "has already finished" in cli(*TRAIN_ARGUMENTS, "finished").err
    assert "descriptions 2" in medkco.report("finished").read_text()


def test_embedding_file_is_searchable():
    hits = medkco.ImageIndex("finished", "vectors.parquet").search(image="images/1.jpg", top=12)
    assert hits.set_index("image")["similarity"]["images/1.jpg"] == pytest.approx(1, abs=1e-3)


def test_captioner_is_recognized_and_generates_the_recorded_report(cli):
    arguments = ["finished", "manifest.csv", "--config", "captioner.yaml", "--out", "captioner"]
    assert "has already finished" in cli("captioner", "train", *arguments).err
    assert (
        medkco.generate_reports("captioner", "images/1.jpg")["report"][0]
        == EXPECTED_OUTPUTS["report"]
    )
