"""Synthetic data and tiny models under the file names that the manual's examples use."""

import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sample_images import save_dicom

import medkco
from medkco.settings.captioning import CaptionerSettings
from medkco.settings.recipes import PRESETS

STEP_COUNT = 2
IMAGE_SIZE = 32
TINY_CAPTIONER_SETTINGS = {
    "steps": STEP_COUNT,
    "decoder.layers": 1,
    "decoder.width": 32,
    "decoder.feed_forward": 32,
    "decoder.max_tokens": 16,
    "runtime.device": "cpu",
}


def patch_default_settings(monkeypatch, tiny_settings):
    """Patch `PRESETS` and `CaptionerSettings.from_overrides` to use tiny offline models."""
    tiny_preset = tiny_settings | {"steps": STEP_COUNT, "model.image_size": IMAGE_SIZE}
    for name in PRESETS:
        monkeypatch.setitem(PRESETS, name, tiny_preset)
    resolve_settings = CaptionerSettings.from_overrides
    monkeypatch.setattr(
        CaptionerSettings,
        "from_overrides",
        lambda overrides: resolve_settings(TINY_CAPTIONER_SETTINGS | overrides),
    )


def write_archive(directory):
    """Write 20 studies of two views each, and their reports."""
    (directory / "archive").mkdir()
    generator = np.random.default_rng(0)
    for number in range(40):
        save_dicom(
            directory / "archive" / f"IM{number}",
            generator.integers(256, size=(32, 32), dtype=np.uint8),
            PatientID=f"P{number // 2}",
            StudyInstanceUID=f"2.25.{number // 2}",
            AccessionNumber=f"A{number // 2}",
            Modality="DX",
            ViewPosition=["PA", "LL"][number % 2],
        )
    reports = {
        "Accession": [f"A{number}" for number in range(20)],
        "Report": ["Small pleural effusion.", "The heart is enlarged. No effusion."] * 10,
    }
    pd.DataFrame(reports).to_csv(directory / "reports.csv", index=False)


def copy_image(source, destination):
    destination.parent.mkdir(parents=True, exist_ok=True)
    shutil.copy(source, destination)


def write_example_inputs(directory, synthetic_manifest):
    rows = pd.read_csv(synthetic_manifest)[["image", "labels", "caption", "patient", "split"]]
    rows["image"] = [synthetic_manifest.parent / image_path for image_path in rows["image"]]
    training_rows, external_rows = rows[:60], rows[60:].drop(columns="split")
    skin_labels = np.resize(["melanoma", "pigment network"], len(training_rows))
    manifests = {
        "data.csv": training_rows,
        "all.csv": training_rows.drop(columns="split"),
        "captions.csv": training_rows.drop(columns="labels"),
        "clinic.csv": training_rows.replace({"macular scar": "angioid streaks", "glaucoma": "GON"}),
        "export.csv": training_rows.rename(columns={"image": "Path", "labels": "Finding Labels"}),
        "skin.csv": training_rows.drop(columns="caption").assign(labels=skin_labels),
        "test.csv": external_rows[:24].assign(site=["north"] * 12 + ["south"] * 12),
        "other.csv": external_rows[24:36],
    }
    for name, manifest in manifests.items():
        manifest.to_csv(directory / name, index=False)
    for row in training_rows.query("labels in ['cataract', 'glaucoma', 'normal']").itertuples():
        copy_image(row.image, directory / "photos" / row.labels / Path(row.image).name)
    for image_number, image_path in enumerate(external_rows["image"][-2:], start=1):
        copy_image(image_path, directory / "scans" / f"{image_number}.jpg")
    volume = np.random.default_rng(0).integers(4096, size=(41, 16, 16), dtype=np.uint16)
    save_dicom(directory / "chest.dcm", volume[0])
    save_dicom(directory / "volume.dcm", volume)
    write_archive(directory)


@pytest.fixture(scope="session")
def example_inputs(synthetic_manifest, tiny_settings, tmp_path_factory):
    """A directory with every input file of the examples, and the finished run `runs/fundus`."""
    directory = tmp_path_factory.mktemp("example-inputs")
    write_example_inputs(directory, synthetic_manifest)
    with pytest.MonkeyPatch.context() as monkeypatch:
        patch_default_settings(monkeypatch, tiny_settings)
        medkco.train(directory / "data.csv", "cfp", out=directory / "runs/fundus", preset="small")
    return directory


@pytest.fixture
def example_directory(example_inputs, tiny_settings, tmp_path, monkeypatch):
    """Set the working directory to a copy of `example_inputs` and patch the default settings."""
    directory = shutil.copytree(example_inputs, tmp_path / "examples")
    monkeypatch.chdir(directory)
    patch_default_settings(monkeypatch, tiny_settings)
    return directory
