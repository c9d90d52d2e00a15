import json
import pickle
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from PIL import Image
from sample_images import make_similar_image, save_dicom

from medkco.workflows.check import check

VALID_LINES = ["0.png,Normal,a,train", "1.png,normal;glaucoma,b,val", "2.png,cataract,c,test"]


@pytest.fixture
def write_manifest(tmp_path):
    for seed in range(6):
        make_similar_image(seed).save(tmp_path / f"{seed}.png")
        make_similar_image(seed).resize((120, 120)).save(tmp_path / f"{seed}.jpg")

    def write_lines(*lines, name="manifest.csv"):
        (tmp_path / name).write_text("\n".join(["image,labels,patient,split", *lines]))
        return tmp_path / name

    return write_lines


def test_valid_manifest_has_no_problems(cli, write_manifest):
    report = cli("check", write_manifest(*VALID_LINES), "--modality", "cfp", "--json").json()
    assert report["rows"] == 3
    assert report["labels"] == {"normal": 2, "cataract": 1, "glaucoma": 1}
    assert report["stages"].keys() == report["labels"].keys()
    assert report["problems"] == []


@pytest.mark.parametrize(
    ("line", "expected_kind", "expected_status", "expected_message"),
    [
        ("3.png,glaucomaa,d,train", "unknown_label", 2, "nearest known label: 'glaucoma'"),
        ("3.png,glaucomaa,d,test", "unknown_label", 0, "'glaucomaa'"),
        ("3.png,,d,train", "no_text", 0, "no label and no caption"),
        ("9.png,normal,d,train", "unreadable", 2, "no such file"),
        ("0.jpg,normal,d,train", "duplicate", 0, "same picture"),
        ("2.png,normal,d,test", "duplicate", 0, "same file"),
        ("2.jpg,normal,d,train", "leak", 2, "same picture"),
        ("3.png,normal,b,train", "leak", 2, "same patient"),
        ("3.png,normal,c,val", "leak", 0, "same patient"),
    ],
)
def test_reports_problem_kind_row_and_message(
    cli, write_manifest, line, expected_kind, expected_status, expected_message
):
    arguments = ["check", write_manifest(*VALID_LINES, line), "--modality", "cfp"]
    json_result, text_result = cli(*arguments, "--json"), cli(*arguments)
    (problem,) = json.loads(json_result.out)["problems"]
    assert (problem["kind"], problem["row"]) == (expected_kind, 5)
    assert problem["blocking"] == (expected_status == 2)
    assert problem["image"].endswith(line[:5])
    assert expected_message in problem["message"]
    assert problem["message"] in text_result.out
    assert json_result.status == text_result.status == expected_status


@pytest.mark.parametrize(
    "command_line",
    ["M --against A B", "M --against A --against B", "--against A B --modality cfp M"],
)
def test_against_accepts_multiple_manifests(cli, write_manifest, command_line):
    paths = {
        "M": write_manifest(*VALID_LINES),
        "A": write_manifest("0.jpg,normal,x,test", "4.png,normal,b,test", name="a.csv"),
        "B": write_manifest("2.png,normal,y,test", name="b.csv"),
    }
    result = cli("check", *(paths.get(token, token) for token in command_line.split()), "--json")
    report = json.loads(result.out)
    assert (result.status, report["rows"]) == (2, 3)
    assert [(problem["kind"], problem["row"]) for problem in report["problems"]] == [
        ("leak", 2),
        ("leak", 3),
        ("leak", 4),
    ]


def test_problem_list_is_not_truncated(cli, write_manifest):
    path = write_manifest(*(f"missing{index}.png,normal,,train" for index in range(60)))
    assert len(json.loads(cli("check", path, "--json").out)["problems"]) == 60
    assert cli("check", path).out.count("no such file") == 60


def test_reports_label_that_is_present_and_absent_under_another_alias(write_manifest, tmp_path):
    table = pd.DataFrame(
        {
            "image": ["0.png", "1.png"],
            "labels": "drusen;glaucoma",
            "negative": ["cataract", "Drusen"],
        }
    )
    (problem,) = check(table, "cfp", image_root=tmp_path).problems
    assert (problem.kind, problem.row, problem.blocking) == ("conflicting_label", 1, False)
    assert "'drusen' is in more than one" in problem.message


def test_where_does_not_apply_to_against_manifests(cli, write_manifest):
    other_path = write_manifest("0.png,normal,x,test", name="other.csv")
    other_path.write_bytes(other_path.read_bytes().replace(b"normal", b"l\xe9sion"))
    options = ["--where", "split == train", "--encoding", "cp1252", "--against", other_path]
    report = json.loads(cli("check", write_manifest(*VALID_LINES), *options, "--json").out)
    assert (report["rows"], [problem["kind"] for problem in report["problems"]]) == (1, ["leak"])


def test_problems_behave_as_a_list(write_manifest):
    lines = ["0.png,,a,train", "0.png,,a,train", "9.png,normal,,train", "0.png,normal,b,test"]
    report = check(write_manifest(*lines))
    problems = list(report.problems)
    kinds = ["no_text", "no_text", "unreadable", "duplicate", "leak", "leak"]
    assert [problem.kind for problem in problems] == kinds
    for index in (0, 3, -1, slice(1, 5), slice(None, None, -2), slice(9, None)):
        assert report.problems[index] == problems[index]
    assert pickle.loads(pickle.dumps(report)).problems == problems
    assert report.problems.count_blocking() == 3


def test_labels_are_not_renamed_without_pack(write_manifest, tmp_path):
    report = check(pd.DataFrame({"image": ["0.png"], "labels": ["Odd"]}), image_root=tmp_path)
    assert (report.labels, report.stages, report.passed) == ({"Odd": 1}, {}, True)


def test_detects_resized_real_test_images_in_training_rows(shared_data, tmp_path):
    dataset_directory = shared_data / "cfp/odir5k"
    table = pd.read_csv(dataset_directory / "manifest.csv")
    duplicate_paths = [str(tmp_path / f"{index}.jpg") for index in range(50)]
    test_paths = table["image"][table["split"] == "test"].sample(50, random_state=0)
    for index, (original_path, duplicate_path) in enumerate(
        zip(test_paths, duplicate_paths, strict=True)
    ):
        with Image.open(dataset_directory / original_path) as image:
            image.resize((112 + 4 * index,) * 2).save(duplicate_path, quality=50 + 7 * index % 40)
    training_rows = pd.DataFrame({"image": duplicate_paths, "labels": "normal", "split": "train"})
    report = check(
        pd.concat([table, training_rows], ignore_index=True), image_root=dataset_directory
    )
    assert [(problem.kind, problem.image) for problem in report.problems] == [
        ("leak", path) for path in duplicate_paths
    ]


def test_import_does_not_load_torch_or_pydicom():
    code = "import sys, medkco.workflows.check; print({'torch', 'pydicom'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"


@pytest.mark.parametrize(
    ("dicom_ids", "patient_ids", "expected_count"),
    [
        (["4711", "4711"], ["", ""], 1),
        (["x7", "X7"], ["a", "b"], 1),
        (["4711", ""], ["", "4711"], 1),
        (["4711", "4712"], ["", ""], 0),
        (["Anonymous", "Anonymous"], ["", ""], 0),
        (["000000", "000000"], ["", ""], 0),
        (["0", "0", "1"], ["", "", ""], 1),
        (["12345"] * 6, [*"abcdef"], 0),
    ],
)
def test_dicom_patient_id_leaks_unless_placeholder(
    tmp_path, dicom_ids, patient_ids, expected_count
):
    paths = [
        save_dicom(
            tmp_path / f"{seed}.dcm",
            np.asarray(make_similar_image(seed).convert("L")),
            PatientID=dicom_id,
        )
        for seed, dicom_id in enumerate(dicom_ids)
    ]
    splits = ["train"] + ["test"] * (len(paths) - 1)
    table = pd.DataFrame({"image": paths, "labels": "a", "patient": patient_ids, "split": splits})
    for _ in ("cache miss", "cache hit"):
        assert [problem.kind for problem in check(table).problems] == ["leak"] * expected_count


def test_patient_override_applies_to_against_manifests(write_manifest, tmp_path):
    tables = [
        pd.DataFrame({"image": [tmp_path / name], "labels": "normal", "chart": "17"})
        for name in ("0.png", "1.png")
    ]
    assert check(tables[0], against=tables[1]).passed
    assert not check(tables[0], against=tables[1], columns={"patient": "chart"}).passed
