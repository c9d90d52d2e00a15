"""Tests of split and patient columns under nonstandard headers."""

import pandas as pd
import pytest

from medkco import InputError, read_manifest

SPLITS = ["train", "train", "val", "test"]
TRAIN_TEST_SPLITS = ["train", "train", "test", "test"]


def read_columns(extra_columns, **overrides):
    table = pd.DataFrame({"image": [*"abcd"], "Edema": [1, 0, 0, 1], **extra_columns})
    return read_manifest(table, columns=overrides)


@pytest.mark.parametrize(
    ("columns", "expected"),
    [
        ({"Set": ["Training", "TRAIN", "dev", "Test set"]}, SPLITS),
        ({"cohort": ["train", "train", "val", "holdout"]}, SPLITS),
        ({"fold": SPLITS, "subset": SPLITS}, SPLITS),
        ({"Set": SPLITS, "fold": [0, 1, 2, 3], "is_test": [0, 0, 0, 1]}, SPLITS),
        ({"split": SPLITS, "fold": [0, 1, 2, 3], "old_split": SPLITS[::-1]}, SPLITS),
        ({"is_test": [0, 0, 1, 1]}, TRAIN_TEST_SPLITS),
        ({"Holdout": ["", "", "x", "x"]}, TRAIN_TEST_SPLITS),
        ({"is_train": [True, True, False, False]}, TRAIN_TEST_SPLITS),
        ({"train": [1, 1, 0, 1], "val": [0, 0, 1, 0], "test": [0, 0, 0, 1]}, SPLITS),
        ({"source": SPLITS}, SPLITS),
        ({"split": ["train"] * 4, "fold": [0, 1, 2, 3], "is_test": [0] * 4}, ["train"] * 4),
    ],
)
def test_detects_split_column(columns, expected):
    rows = read_columns(columns)
    assert rows["split"].tolist() == expected
    assert rows["labels"].tolist() == ["Edema", "", "", "Edema"]
    assert set(rows["source"]) == {""}


@pytest.mark.parametrize(
    "columns",
    [
        {"fold": [0, 1, 2, 3]},
        {"Partition": [*"AABB"]},
        {"Set": ["train", "train", "", "test"]},
        {"group": ["train", "train", "external test", "excluded"]},
        {"mode": ["train", "train", "eval", "eval"]},
        {"is_valid": [0, 0, 0, 1]},
        {"valid": [0, 0, 1, 1]},
        {"split_v2": [0, 0, 1, 1]},
        {"source": ["train", "train", "test", "external"]},
        {"source": ["odir", "odir", "odir_test", "odir_test"]},
        {"split": ["train"] * 4, "is_test": [0, 0, 1, 1]},
        {"split": ["train"] * 4, "Set": SPLITS},
        {"Set": SPLITS, "subset": SPLITS[::-1]},
        {"Set": SPLITS, "is_test": [1, 0, 0, 0]},
    ],
)
def test_rejects_ambiguous_split_column_unless_disabled(columns):
    with pytest.raises(InputError, match=rf"'{next(iter(columns))}'.*--column split=HEADER"):
        read_columns(columns)
    rows = read_columns(columns, split="")
    assert (set(rows["split"]), set(rows["labels"])) == ({""}, {"Edema", ""})


@pytest.mark.parametrize(
    "columns",
    [
        {"subset": ["NIH", "NIH", "CheXpert", "CheXpert"]},
        {"group": ["test", "test", "control", "control"]},
        {"status": ["valid"] * 4},
        {"test": ["OCT", "OCT", "visual field", "OCT"]},
        {"macular fold": [0, 1, 0, 0]},
        {"mask": ["train/a.png", "train/a.png", "test/c.png", "test/d.png"]},
        {"subject": ["chest", "chest", "eye", "eye"]},
        {"source": ["odir_train", "Valencia", "contest", "Devon"]},
        {"patient": ["unknown", "Unknown", "anonymous", ""]},
        {"notes": ["", "test", "", ""]},
        {"patient age": [50, 60, 70, 80], "participant": ["yes", "no", "no", "yes"]},
    ],
)
def test_ignores_unrelated_columns(columns):
    assert read_columns(columns)[["split", "patient"]].eq("").all(axis=None)


def test_split_override_accepts_flag_column():
    rows = read_columns({"is_valid": [0, 0, 0, 1]}, split="is_valid")
    assert rows["split"].tolist() == ["train", "train", "train", "val"]


@pytest.mark.parametrize(
    "header",
    ["MRN", "Subject", "participant_id", "Patient No.", "PID", "anon_patient_id", "case_id"],
)
def test_detects_patient_column(header):
    rows = read_columns({header: [0, 0, 1, 1]})
    assert rows["patient"].tolist() == ["0", "0", "1", "1"]
    assert set(rows["labels"]) == {"Edema", ""}
    assert set(read_columns({header: [*"aabb"]}, patient="")["patient"]) == {""}


@pytest.mark.parametrize(
    "columns",
    [
        {"patient": [*"aabb"], "MRN": [*"wxyz"]},
        {"patient": [""] * 4, "MRN": [*"aabb"]},
        {"patient": ["yes", "no", "yes", "no"], "patient_id": [*"aabb"]},
        {"subject": ["chest", "eye", "chest", "eye"], "MRN": [*"aabb"]},
        {"case id": [*"wxyz"], "MRN": [*"aabb"]},
        {"subject": [*"xxyy"], "MRN": [*"aabb"]},
    ],
)
def test_selects_patient_column_by_priority(columns):
    assert read_columns(columns)["patient"].tolist() == [*"aabb"]


def test_rejects_conflicting_patient_columns():
    with pytest.raises(InputError, match=r"'MRN' and 'subject'.*--column patient=HEADER"):
        read_columns({"subject": [*"wxyz"], "MRN": [*"aabb"]})


@pytest.mark.parametrize("patient_ids", [["1", "", "", ""], [*"0101"]])
def test_rejects_incomplete_patient_column_unless_selected(patient_ids):
    columns = {"patient": patient_ids, "MRN": [*"aabc"]}
    with pytest.raises(InputError, match=r"'MRN'.*'patient'.*--column patient=HEADER"):
        read_columns(columns)
    assert read_columns(columns, patient="patient")["patient"].tolist() == patient_ids


def test_split_override_skips_agreement_check():
    rows = read_columns({"split": ["train"] * 4, "is_test": [0, 0, 1, 1]}, split="split")
    assert set(rows["split"]) == {"train"}


@pytest.mark.parametrize("split_column", [{}, {"split": TRAIN_TEST_SPLITS}])
def test_removes_split_names_from_source(split_column):
    sources = ["odir_train", "Training set odir", "odir-test", "odirTest"]
    rows = read_columns({"source": sources, **split_column})
    assert (set(rows["source"]), rows["split"].tolist()) == ({"odir"}, TRAIN_TEST_SPLITS)
