"""Shareable files must contain no input canary strings, and other files must be private."""

import base64
import os
import re
import shutil
import stat

import numpy as np
import pandas as pd
import pytest
from PIL import Image
from pydicom import Dataset
from pydicom.uid import SecondaryCaptureImageStorage, generate_uid

import medkco

CANARY = "zqxcanary"
CAPTIONER_SETTINGS = {
    "decoder": {"layers": 1, "width": 8, "heads": 2, "feed_forward": 8, "max_tokens": 16},
    "optimizer.batch_size": 4,
    "runtime.device": "cpu",
}

requires_posix = pytest.mark.skipif(os.name != "posix", reason="requires POSIX file modes")


def list_paths_recursively(path):
    return [path, *path.rglob("*")]


def get_file_mode(path):
    return stat.S_IMODE(path.stat().st_mode)


def has_canary(path):
    """Search the bytes of a file, including its base64 data URLs, in any letter case."""
    content = path.read_bytes()
    payloads = map(base64.b64decode, re.findall(rb";base64,([\w+/=]+)", content))
    return any(CANARY.encode() in searched_bytes.lower() for searched_bytes in [content, *payloads])


def assert_shareable(root):
    for path in list_paths_recursively(root):
        assert CANARY not in path.name
        assert path.is_dir() or not has_canary(path), path
        assert os.name != "posix" or get_file_mode(path) & stat.S_IROTH, path


def assert_private(root):
    for path in list_paths_recursively(root):
        assert get_file_mode(path) == (0o700 if path.is_dir() else 0o600), path


def write_dicom(source_path, output_path):
    dataset = Dataset()
    dataset.SOPClassUID, dataset.SOPInstanceUID = SecondaryCaptureImageStorage, generate_uid()
    dataset.PatientName, dataset.PatientID = f"{CANARY}^Jane", output_path.stem
    dataset.set_pixel_data(np.asarray(Image.open(source_path).convert("RGB")), "RGB", 8)
    dataset.save_as(output_path, enforce_file_format=True)


@pytest.fixture(scope="module", autouse=True)
def clear_umask():
    previous_umask = os.umask(0)
    yield
    os.umask(previous_umask)


@pytest.fixture(scope="module")
def manifest(synthetic_manifest, tmp_path_factory):
    """A manifest with the canary in its path, captions, ids, file names and DICOM tags."""
    directory = tmp_path_factory.mktemp(CANARY)
    rows = medkco.read_manifest(synthetic_manifest).groupby("split").head(12)
    image_paths = [directory / f"{CANARY}-{index}.dcm" for index in range(len(rows))]
    for source_path, image_path in zip(rows["image"], image_paths, strict=True):
        write_dicom(source_path, image_path)
    rows[["labels", "split"]].assign(
        image=[path.name for path in image_paths],
        caption=rows["caption"] + f" Dr {CANARY.title()}, {CANARY}, {CANARY.upper()}.",
        patient=CANARY + rows["patient"],
        source=CANARY,
    ).to_csv(directory / f"{CANARY}.csv", index=False)
    return directory / f"{CANARY}.csv"


@pytest.fixture(scope="module")
def run_directory(manifest, tiny_settings, tiny_text_encoder):
    """A run without labels, whose report has caption topics. All its paths contain the canary."""
    directory = manifest.parent
    rows = medkco.read_manifest(manifest)[["image", "caption", "patient", "source", "split"]]
    text_encoder = shutil.copytree(tiny_text_encoder, directory / "bert")
    initial_run = directory / f"{CANARY}-initial"
    settings = tiny_settings | {"model.text_encoder": str(text_encoder)}
    medkco.train(rows, out=initial_run, steps=2, settings=settings)
    settings = {key: value for key, value in settings.items() if not key.startswith("model.")}
    settings |= dict.fromkeys(["model.start_from", "curriculum.ranker"], str(initial_run))
    medkco.train(rows, out=directory / f"{CANARY}-run", steps=2, settings=settings)
    return directory / f"{CANARY}-run"


@pytest.fixture(scope="module")
def captioner_run(run_directory, manifest):
    directory = manifest.parent / f"{CANARY}-captioner"
    medkco.train_captioner(
        run_directory, manifest, out=directory, steps=1, settings=CAPTIONER_SETTINGS
    )
    return directory


def test_model_and_captioner_directories_are_shareable(run_directory, captioner_run):
    assert_shareable(run_directory / "model")
    assert_shareable(captioner_run / "captioner")


@pytest.mark.parametrize("export_format", ["hub", "timm", "onnx"])
def test_export_is_shareable(run_directory, export_format, tmp_path):
    if export_format == "onnx":
        pytest.importorskip("onnxruntime")
    assert_shareable(medkco.export(run_directory, out=tmp_path / "export", format=export_format))


def test_default_report_is_shareable(run_directory, manifest):
    initial_run = run_directory.with_name(f"{CANARY}-initial")
    for report_path in (medkco.report(run_directory, manifest), medkco.report(initial_run)):
        assert_shareable(report_path)
        media_types = set(re.findall("data:([^;]+);base64", report_path.read_text("utf-8")))
        assert media_types == {"image/svg+xml"}


def test_default_report_omits_error_messages(run_directory, tmp_path, capsys):
    directory = shutil.copytree(run_directory, tmp_path / "run")
    rows = pd.read_parquet(directory / "rows.parquet")
    rows.assign(image=rows["image"] + ".moved").to_parquet(directory / "rows.parquet")
    report_path = medkco.report(directory)
    assert_shareable(report_path)
    assert "validation rows, none of the images can be read" in capsys.readouterr().err
    assert "none of the images" not in report_path.read_text("utf-8")


@requires_posix
def test_report_with_examples_is_private(cli, run_directory, tmp_path):
    directory = shutil.copytree(run_directory, tmp_path / "run")
    assert cli("report", directory, "--include-examples").status == 0
    page = (directory / "report.html").read_text("utf-8")
    for substring in (f"Dr {CANARY.title()}", "data:image/jpeg", "This page is private"):
        assert substring in page
    assert_private(directory / "report.html")


@requires_posix
def test_all_other_run_files_are_private(run_directory, captioner_run):
    shareable_names = {"model", "captioner", "report.html", "metrics.jsonl", "plan.json", ".lock"}
    for path in [*run_directory.iterdir(), *captioner_run.iterdir()]:
        if path.name in shareable_names:
            assert_shareable(path)
        else:
            assert_private(path)


@requires_posix
def test_outputs_with_patient_data_are_private(
    cli, run_directory, captioner_run, manifest, tmp_path
):
    image_path, embeddings_path = manifest.with_name(f"{CANARY}-0.dcm"), tmp_path / "embed.parquet"
    unsplit_rows = medkco.read_manifest(manifest)[["image", "labels", "patient"]]
    medkco.split_manifest(unsplit_rows, tmp_path / "split.csv")
    predict_options = ["--label", "normal", "--label", "drusen", "--heat-maps", tmp_path / "maps"]
    for command in (
        ["embed", run_directory, manifest, "--out", embeddings_path],
        [
            "search",
            run_directory,
            embeddings_path,
            "--text",
            "drusen",
            "--sheet",
            tmp_path / "sheet.png",
        ],
        ["predict", run_directory, image_path, *predict_options, "--out", tmp_path / "scores.xlsx"],
        ["captioner", "generate", captioner_run, image_path, "--out", tmp_path / "reports.jsonl"],
    ):
        result = cli(*command)
        assert result.status == 0, result.err
    assert len(list(tmp_path.iterdir())) == 6
    for path in tmp_path.iterdir():
        assert_private(path)


def test_unreadable_training_identities_raise_input_error(run_directory, manifest, monkeypatch):
    # File modes do not restrict root, so the permission check is mocked.
    monkeypatch.setattr(os, "access", lambda path, *_, **__: "trained-on" not in str(path))
    with pytest.raises(medkco.InputError, match="no permission to read"):
        medkco.evaluate(run_directory, manifest)
