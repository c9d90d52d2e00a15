"""Tests of leak exclusion across `train`, `evaluate` and the captioner workflows."""

import shutil

import pandas as pd
import pytest

import medkco
from medkco.runs.directory import RunDirectory


@pytest.fixture
def rows(synthetic_manifest):
    return medkco.read_manifest(synthetic_manifest)[
        ["image", "labels", "caption", "patient", "split"]
    ]


@pytest.fixture
def train_model(tiny_settings, tmp_path):
    def train_one_step(rows, **settings):
        settings = tiny_settings | {"steps": 1} | settings
        return RunDirectory(medkco.train(rows, "cfp", out=tmp_path / "run", settings=settings).run)

    return train_one_step


def select_rows(rows, split, row_count):
    return rows[rows["split"] == split].head(row_count).reset_index(drop=True)


def test_model_directory_and_symlink_are_checked_like_the_run(tiny_run, rows, tmp_path):
    (tmp_path / "link").symlink_to(tiny_run / "model")
    for model in (tiny_run / "model", tmp_path / "link"):
        evaluation = medkco.evaluate(model, rows, split="all")
        assert evaluation.leaks_checked
        assert evaluation.rows["split"].value_counts().to_dict() == {"test": 24, "val": 12}
    assert not RunDirectory.from_model(
        shutil.copytree(tiny_run / "model", tmp_path / "model")
    ).exists


@pytest.mark.parametrize(
    ("split", "labels"), [("test", "normal"), ("test", ""), ("train", "normal")]
)
def test_one_training_image_excludes_all_rows_of_its_patient(tiny_run, rows, split, labels):
    test_rows = select_rows(rows, "test", 12).assign(patient=["a", "A", *"bcdefghijk"])
    leaked_row = select_rows(rows, "train", 1).assign(patient="a", split=split, labels=labels)
    evaluation = medkco.evaluate(tiny_run, pd.concat([test_rows, leaked_row]))
    assert evaluation.rows["patient"].tolist() == [*"bcdefghijk"]


def test_drop_leaks_excludes_all_rows_of_a_patient(train_model, rows):
    training_rows, test_row = select_rows(rows, "train", 14), select_rows(rows, "test", 1)
    unlabeled_duplicate = test_row.assign(
        patient=training_rows["patient"][0], split="train", labels="", caption=""
    )
    run = train_model(
        pd.concat([training_rows, unlabeled_duplicate, test_row]), **{"data.drop_leaks": True}
    )
    assert run.read_rows()["image"].tolist() == training_rows["image"][1:].tolist()


def test_repeated_train_updates_patient_ids_and_sources(train_model, rows):
    training_rows = select_rows(rows, "train", 12).drop(columns="patient")
    test_rows = select_rows(rows, "test", 12).assign(patient=[*"abcdefghijkl"], source="clinic")

    def count_leaks(**columns):
        run = train_model(training_rows.assign(**columns))
        return medkco.evaluate(run.path, test_rows).left_out["leaked"]

    assert count_leaks() == 0
    assert count_leaks(patient="a") == 1
    assert count_leaks(patient="a", source="other clinic") == 0
    assert count_leaks(patient="a", source="clinic") == 1
    assert count_leaks(patient="b") == 2
    assert count_leaks() == 2


def test_run_inherits_training_data_of_model_directory(train_model, tiny_run, rows):
    parent_rows = select_rows(rows, "train", 3).assign(split="val")
    child_rows = [select_rows(rows, "val", 12).assign(split="train"), parent_rows]
    settings = {"model.start_from": str(tiny_run / "model"), "model.pretrained": True}
    run = train_model(pd.concat(child_rows), **settings)
    assert set(run.read_rows()["split"]) == {"train"}
    evaluation = medkco.evaluate(run.model_directory, rows, split="all")
    assert (evaluation.leaks_checked, set(evaluation.rows["split"])) == (True, {"test"})


def test_captioner_directory_inherits_training_data_of_model_directory(tiny_run, rows, tmp_path):
    decoder = {"layers": 1, "width": 8, "heads": 2, "feed_forward": 8}
    result = medkco.train_captioner(
        tiny_run / "model",
        select_rows(rows, "val", 12).assign(split="train"),
        out=tmp_path / "run",
        steps=1,
        settings={"decoder": decoder, "optimizer.batch_size": 4},
    )
    evaluation = medkco.evaluate_captioner(result.captioner, rows, split="all", beams=1)
    assert (evaluation.images, evaluation.left_out["leaked"]) == (24, 96)


def test_rows_without_split_are_checked_as_training_rows(train_model, rows):
    test_rows = select_rows(rows, "test", 2)
    with pytest.raises(medkco.InputError, match="2 training rows leak"):
        train_model([test_rows.drop(columns="split"), test_rows])
