"""Files that version 0.3.0 stored, with the built-in fundus pack, from synthetic images."""

import json
import shutil
from pathlib import Path

import pandas as pd
import pytest

import medkco

FIXTURE_DIRECTORY = Path(__file__).with_name("format-3")
EXPECTED_OUTPUTS = json.loads((FIXTURE_DIRECTORY / "expected.json").read_text())
TRAIN_ARGUMENTS = [
    "train",
    "manifest.csv",
    "--modality",
    "cfp",
    "--config",
    "settings.yaml",
    "--out",
]
TRAIN_CAPTIONER_ARGUMENTS = [
    "captioner",
    "train",
    "finished",
    "manifest.csv",
    "--config",
    "captioner.yaml",
]


@pytest.fixture(autouse=True)
def copy_fixture(tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(FIXTURE_DIRECTORY, tmp_path / "fixture"))


@pytest.mark.parametrize(
    ("run_directory", "message"),
    [("finished", "already finished"), ("stopped", "Resuming at step 7")],
)
def test_run_produces_the_recorded_embeddings(run_directory, message, cli):
    assert message in cli(*TRAIN_ARGUMENTS, run_directory).err
    model = medkco.load(run_directory)
    assert model.embed_texts(["a bright spot"])[0] == pytest.approx(
        EXPECTED_OUTPUTS["text"], abs=1e-3
    )
    assert model.embed_images(["images/1.jpg"])[0] == pytest.approx(
        EXPECTED_OUTPUTS["image"], abs=1e-3
    )


@pytest.mark.parametrize(
    ("run_directory", "message"),
    [("captioner", "already finished"), ("stopped-captioner", "Resuming at step 3")],
)
def test_captioner_run_produces_the_recorded_report(run_directory, message, cli):
    assert message in cli(*TRAIN_CAPTIONER_ARGUMENTS, "--out", run_directory).err
    assert (
        medkco.generate_reports(run_directory, "images/1.jpg")["report"][0]
        == EXPECTED_OUTPUTS["report"]
    )


def test_embedding_file_is_searchable():
    hits = medkco.ImageIndex("finished", "embeddings.parquet").search(image="images/50.jpg", top=1)
    assert Path(hits["image"][0]).name == "50.jpg"
    assert hits["similarity"][0] == pytest.approx(1, abs=1e-4)


def test_training_images_are_excluded_from_evaluation():
    evaluation = medkco.evaluate("finished", "manifest.csv", split="all")
    assert (evaluation.images, evaluation.left_out["leaked"]) == (24, 36)


def test_training_patients_are_excluded_from_another_manifest():
    rows = pd.read_csv("manifest.csv").query("split == 'test'")
    rows = rows.assign(patient=["p00", "P01", *(f"Q{index}" for index in range(10))])
    assert medkco.evaluate("finished", rows).left_out["leaked"] == 2


def test_patients_inherited_from_the_parent_run_are_excluded():
    # Without its own entry and rows, the captioner run has only its parent's format 1 hashes.
    for name in ("trained-on/1.npz", "rows.parquet", "training-images.safetensors"):
        Path("captioner", name).unlink()
    rows = pd.read_csv("manifest.csv").query("split == 'test'")
    rows = rows.assign(patient=["P00", *(f"Q{index}" for index in range(11))])
    assert medkco.evaluate_captioner("captioner", rows, beams=1).left_out["leaked"] == 1
