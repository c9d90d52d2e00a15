import nibabel
import numpy as np
import pandas as pd
import pytest
from sample_images import save_dicom

from medkco.data.samples.manifest import read_manifest
from medkco.workflows.split import split_manifest


@pytest.fixture
def table():
    return pd.DataFrame(
        {
            "image": [f"scans\\{index}.png" for index in range(39)] + ["/absolute/a.png"],
            "Label": ["drusen"] * 20 + ["normal"] * 20,
            "patient": [f"{index // 2:03}" for index in range(40)],
            "note": "=SUM(A1)",
        }
    )


@pytest.mark.parametrize("output_name", ["output.csv", "nested/directory/output.xlsx"])
def test_adds_split_column_and_preserves_other_columns(cli, tmp_path, table, output_name):
    table.to_csv(tmp_path / "input.csv", index=False)
    result = cli("split", tmp_path / "input.csv", "--out", tmp_path / output_name)
    assert result.out.split()[3:] == ["train", "28", "14", "val", "4", "2", "test", "8", "4"]
    input_rows, output_rows = (
        read_manifest(tmp_path / "input.csv"),
        read_manifest(tmp_path / output_name),
    )
    unchanged_columns = input_rows.columns.drop(["manifest", "split"])
    assert output_rows.drop(columns=["manifest", "split"]).equals(input_rows[unchanged_columns])
    test_labels = output_rows["labels"][output_rows["split"] == "test"]
    assert test_labels.tolist() == ["drusen"] * 4 + ["normal"] * 4


def test_zero_fraction_preserves_existing_split(cli, tmp_path, table):
    table.assign(Split=["Testing"] * 20 + ["train"] * 20).to_csv(
        tmp_path / "input.csv", index=False
    )
    assert (
        cli("split", tmp_path / "input.csv", "--out", tmp_path / "output.csv", "--test", 0).status
        == 0
    )
    splits = pd.read_csv(tmp_path / "output.csv")["Split"]
    assert set(splits[:20]) == {"test"}
    assert splits[20:].value_counts().to_dict() == {"train": 18, "val": 2}


def test_replaces_existing_split_with_notice(cli, tmp_path, table):
    table.assign(split="fold 1").to_csv(tmp_path / "input.csv", index=False)
    assert (
        "is replaced" in cli("split", tmp_path / "input.csv", "--out", tmp_path / "output.csv").err
    )
    assert set(pd.read_csv(tmp_path / "output.csv")["split"]) == {"train", "val", "test"}


def test_splits_class_directories(cli, tmp_path):
    (tmp_path / "scans/cyst").mkdir(parents=True)
    for index in range(10):
        (tmp_path / f"scans/cyst/{index}.png").touch()
    result = cli("split", tmp_path / "scans", "--out", tmp_path / "output.csv")
    assert "10 rows have no patient id" in result.err
    assert pd.read_csv(tmp_path / "output.csv").iloc[0, :2].tolist() == ["scans/cyst/0.png", "cyst"]


@pytest.mark.parametrize(
    ("output_name", "options", "expected_message"),
    [
        ("input.csv", [], "already exists"),
        ("output.csv", ["--test", 20], "fractions"),
        ("output.csv", ["--val", "nan"], "fractions"),
        ("output.csv", ["--seed", -1], "seed"),
        ("output.csv", ["--column", "patient=note"], "too few patients to put any in test and val"),
        ("output.csv", ["--column", "patient=MRN"], "no column 'MRN'"),
    ],
)
def test_rejects_invalid_arguments_without_writing(
    cli, tmp_path, table, output_name, options, expected_message
):
    table.to_csv(tmp_path / "input.csv", index=False)
    result = cli("split", tmp_path / "input.csv", "--out", tmp_path / output_name, *options)
    assert (result.status, expected_message in result.err) == (2, True)
    assert [path.name for path in tmp_path.iterdir()] == ["input.csv"]


@pytest.mark.parametrize("header", ["split", "Set"])
def test_preserved_split_propagates_to_all_rows_of_a_patient(cli, tmp_path, table, header):
    table[header] = ["test"] * 3 + ["train"] * 37
    table.to_csv(tmp_path / "input.csv", index=False)
    cli("split", tmp_path / "input.csv", "--out", tmp_path / "output.csv", "--test", 0)
    rows = read_manifest(tmp_path / "output.csv")
    assert rows.index[rows["split"] == "test"].tolist() == [0, 1, 2, 3]


def test_adding_split_column_preserves_fold_column(cli, tmp_path, table):
    table.assign(fold=[0, 1] * 20).to_csv(tmp_path / "input.csv", index=False)
    cli("split", tmp_path / "input.csv", "--out", tmp_path / "output.csv")
    rows = read_manifest(tmp_path / "output.csv")
    assert rows["fold"].tolist() == ["0", "1"] * 20
    assert set(rows["split"]) == {"train", "val", "test"}


@pytest.mark.parametrize("patient_ids", ["", [f"p{index}" for index in range(40)]])
def test_keeps_studies_together(tmp_path, table, patient_ids):
    table = table.assign(patient=patient_ids, study=[f"s{index % 10}" for index in range(40)])
    rows = split_manifest(table, tmp_path / "output.csv")
    assert rows.groupby("study")["split"].nunique().max() == 1
    assert rows["split"].nunique() == 3


def test_visit_numbers_do_not_link_patients(tmp_path, table):
    rows = split_manifest(table.assign(study=["1", "2"] * 20), tmp_path / "output.csv")
    assert rows["split"].value_counts().to_dict() == {"train": 28, "test": 8, "val": 4}


def test_writes_only_the_selected_rows(cli, tmp_path, table):
    table.assign(view=["PA", "LL"] * 20).to_csv(tmp_path / "input.csv", index=False)
    cli("split", tmp_path / "input.csv", "--out", tmp_path / "output.csv", "--where", "view == LL")
    output = pd.read_csv(tmp_path / "output.csv")
    assert output["image"].tolist() == table["image"][1::2].tolist()
    assert output["split"].value_counts().to_dict() == {"train": 14, "test": 4, "val": 2}


def test_links_volumes_by_duplicates_and_dicom_patient_ids(cli, tmp_path):
    volumes = np.random.default_rng(0).integers(4000, size=(12, 2, 32, 32), dtype=np.uint16)
    names = []
    for index in range(8):
        # Consecutive files have the same pixels (NIfTI) or the same patient id (DICOM).
        volume = nibabel.Nifti1Image(volumes[index // 2].T, np.diag([1, 1, 5, 1]))
        nibabel.save(volume, tmp_path / f"{index}.nii.gz")
        save_dicom(tmp_path / f"{index}.dcm", volumes[4 + index], PatientID=f"P{index // 2}")
        names += [f"{index}.nii.gz", f"{index}.dcm"]
    pd.DataFrame({"image": sorted(names), "labels": "mass"}).to_csv(tmp_path / "a.csv", index=False)

    result = cli("split", tmp_path / "a.csv", "--out", tmp_path / "b.csv", "--val", 0.3)

    assert "cannot be read" not in result.out + result.err
    splits = pd.read_csv(tmp_path / "b.csv")["split"].to_numpy().reshape(4, 2, 2)
    assert splits[:, 0].tolist() == splits[:, 1].tolist()
