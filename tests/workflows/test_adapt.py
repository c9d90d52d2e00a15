import numpy as np
import pytest

import medkco

LABELS = ["normal", "glaucoma", "cataract"]
LABEL_OPTIONS = [argument for label in LABELS for argument in ("--label", label)]


@pytest.fixture(scope="module")
def site_rows(synthetic_manifest):
    rows = medkco.read_manifest(synthetic_manifest)
    return rows[rows["labels"].isin(LABELS)][["image", "labels"]]


@pytest.mark.parametrize("run_name", ["frozen", "filip"])
def test_saved_model_matches_adapted_evaluation(
    run_name, frozen_run, tiny_runs, site_rows, cli, tmp_path
):
    run_directory = frozen_run if run_name == "frozen" else tiny_runs(run_name)
    images, output_directory = site_rows["image"].tolist(), tmp_path / "adapted"
    result = cli(
        "adapt", run_directory, *images, *LABEL_OPTIONS, "--out", output_directory, "--json"
    )
    assert result.json() == {"model": str(output_directory), "images": 60}

    options = {"labels": LABELS, "keep_leaks": True, "split": "all"}
    evaluation = medkco.evaluate(run_directory, site_rows, adapt=True, **options)
    assert evaluation.task == "zero-shot adapted to the test images"
    assert medkco.evaluate(output_directory, site_rows, **options).task.startswith(
        "zero-shot adapted"
    )
    probabilities = medkco.load(output_directory).classify(images, LABELS)
    np.testing.assert_allclose(probabilities, evaluation.predictions.probabilities, atol=1e-3)
    assert np.abs(probabilities - medkco.load(run_directory).classify(images, LABELS)).max() > 0.01
    independent = medkco.predict(output_directory, images, ["cataract", "drusen"])
    np.testing.assert_allclose(independent["cataract"], probabilities[:, 2], atol=1e-4)


def test_other_classes_use_the_original_model(frozen_run, site_rows, tmp_path, capsys):
    medkco.adapt(frozen_run, site_rows, LABELS, out=tmp_path / "adapted")
    images, labels = site_rows["image"].tolist()[:4], ["normal", "drusen"]
    probabilities = medkco.load(tmp_path / "adapted").classify(images, labels)
    assert "adaptation is not applied" in capsys.readouterr().err
    np.testing.assert_array_equal(probabilities, medkco.load(frozen_run).classify(images, labels))


@pytest.mark.parametrize(
    ("row_count", "labels", "message"),
    [
        (49, LABELS, "at least 50 images, got 49"),
        (60, ["normal"], "two or more mutually exclusive"),
        (60, ["normal", "healthy"], "the same label"),
    ],
)
def test_invalid_input_writes_nothing(row_count, labels, message, frozen_run, site_rows, tmp_path):
    with pytest.raises(medkco.InputError, match=message):
        medkco.adapt(frozen_run, site_rows[:row_count], labels, out=tmp_path / "adapted")
    assert not (tmp_path / "adapted").exists()


def test_does_not_overwrite_the_model(frozen_run, site_rows):
    with pytest.raises(medkco.InputError, match="exists"):
        medkco.adapt(frozen_run, site_rows, LABELS, out=frozen_run / "model")


def test_evaluate_rejects_adaptation_of_other_tasks(frozen_run, site_rows):
    with pytest.raises(medkco.InputError, match="needs --task zero-shot"):
        medkco.evaluate(frozen_run, site_rows, task="probe", adapt=True)
    rows = site_rows.replace({"labels": {"glaucoma": "glaucoma;cataract"}})
    with pytest.raises(medkco.InputError, match="mutually exclusive"):
        medkco.evaluate(frozen_run, rows, adapt=True, keep_leaks=True)


def test_accepts_loaded_model_and_iterators(frozen_run, site_rows, tmp_path):
    model = medkco.load(frozen_run)
    images = map(medkco.read_image, site_rows["image"])
    assert medkco.adapt(model, images, np.array(LABELS), out=tmp_path / "adapted").images == 60
    assert list(medkco.load(tmp_path / "adapted").calibration.adaptation) == LABELS
    assert not model.calibration.adaptation
