"""Tests of manifest parsing and validation."""

import os
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from medkco.data.samples.manifest import read_manifest
from medkco.data.samples.rows import format_row_reference, select_split
from medkco.data.samples.values import MAX_CAPTION_LENGTH
from medkco.errors import InputError


@pytest.fixture
def read_csv_manifest(tmp_path):
    """A function that writes CSV text to `manifest.csv` and passes the file to `read_manifest`."""

    def write_and_read_manifest(csv_text, **options):
        (tmp_path / "manifest.csv").write_text(csv_text, encoding="utf-8")
        return read_manifest(tmp_path / "manifest.csv", **options)

    return write_and_read_manifest


def create_empty_files(directory, *relative_paths):
    for path in relative_paths:
        (directory / path).parent.mkdir(parents=True, exist_ok=True)
        (directory / path).touch()


def test_standardizes_columns_and_values(read_csv_manifest, tmp_path):
    rows = read_csv_manifest(
        " IMAGE ,Label,Patient ID,Split,Frame,Sex,row\n"
        "scans\\a.png, drusen ;NO;drusen;,007,Testing,3,F,x\n\n"
        "b.png,,17.0,valid,,M,\n"
    )
    expected_row = {
        "image": f"{tmp_path}/scans/a.png",
        "frame": 3,
        "labels": "drusen;NO",
        "negative": "",
        "uncertain": "",
        "caption": "",
        "patient": "007",
        "source": "",
        "split": "test",
        "manifest": str(tmp_path / "manifest.csv"),
        "row": 2,
        "Sex": "F",
        "row (original)": "x",
    }
    assert list(rows.iloc[0].items()) == list(expected_row.items())
    assert rows.loc[1, ["frame", "labels", "patient", "split"]].tolist() == [-1, "", "17", "val"]
    assert format_row_reference(rows, 1) == f"{tmp_path / 'manifest.csv'}, row 4"
    assert set(rows.drop(columns=["frame", "row"]).dtypes.map(str)) == {"str"}


def test_resolves_image_paths(read_csv_manifest, tmp_path):
    (tmp_path / "root").mkdir()
    paths = ["a", "./x//a", "..\\a", "/data/a", "~/a", "D:\\scans\\a", "x/.a"]
    assert read_csv_manifest("\n".join(["image", *paths]), image_root=tmp_path / "root")[
        "image"
    ].tolist() == [
        f"{tmp_path}/root/a",
        f"{tmp_path}/root/x/a",
        f"{tmp_path}/a",
        "/data/a",
        f"{Path.home()}/a",
        "D:/scans/a",
        f"{tmp_path}/root/x/.a",
    ]


@pytest.mark.parametrize(
    ("cell", "expected"),
    [
        ("drusen, large", "drusen, large"),
        ("None", "None"),
        ("a|b\N{FULLWIDTH SEMICOLON}c", "a;b;c"),
        ("hard\xa0 exudates", "hard exudates"),
        ("e\u0301;\xe9", "\xe9"),
        ("['a', \"Coats' disease\", 'b, c']", "a;Coats' disease;b, c"),
        ("['a' 'b']", "a;b"),
        ('["\\u00e9"]', "\xe9"),
        ("[]", ""),
        ("++", "++"),
        ("-", ""),
        ("a\r\nb", "a;b"),
        ("('a', 'b')", "a;b"),
        ("(old) scar (left)", "(old) scar (left)"),
        ("{'a'}", "a"),
        ('c("a", "b")', "a;b"),
        ("array(['a', 'b'], dtype=object)", "a;b"),
        ("['a', None, nan]", "a"),
        ([3, 12], "3;12"),
        ({"b", "a"}, "a;b"),
        (["a", "b"], "a;b"),
        (np.array(["a", "b"]), "a;b"),
        (None, ""),
    ],
)
def test_normalizes_label_cells(cell, expected):
    assert read_manifest(pd.DataFrame({"image": ["a"], "labels": [cell]}))["labels"][0] == expected


def test_label_objects_fill_all_label_columns():
    cells = [{"a": 1, "b": False, "c": -1, "d": None}, "{'a': 0.0}", "b"]
    rows = read_manifest(pd.DataFrame({"image": "x", "labels": cells, "negative": ["e", "", ""]}))
    assert rows[["labels", "negative", "uncertain"]].to_numpy().tolist() == [
        ["a", "b;e", "c"],
        ["", "a", ""],
        ["b", "", ""],
    ]


@pytest.mark.parametrize(
    ("column", "cell", "expected"),
    [
        ("caption", ["One.", None, 'A "b".'], 'One. A "b".'),
        ("caption", "('One.', 'Two.')", "One. Two."),
        ("caption", "b'Caf\\xc3\\xa9'", "Café"),
        ("caption", '["\\ud83d\\ude00 1\\/2"]', "\U0001f600 1/2"),
        ("caption", "[left] Disc [sic]", "[left] Disc [sic]"),
        ("caption", "(1)", "(1)"),
        ("patient", ["p1"], "p1"),
        ("patient", "?", ""),
        ("patient", "1.7E+01", "17"),
        ("patient", "12e45", "12e45"),
        ("patient", "{3F25-04E0}", "{3F25-04E0}"),
        ("study", 17.0, "17"),
        ("study", "unknown", ""),
        ("frame", "1.20E+01", 12),
    ],
)
def test_parses_cell(column, cell, expected):
    assert read_manifest(pd.DataFrame({"image": ["a"], column: [cell]}))[column][0] == expected


@pytest.mark.parametrize(
    ("column", "cells", "message"),
    [
        ("labels", [[0, 1, 0], [1, 1, 0]], "multi-hot"),
        ("labels", ["", "0|1", "1|0"], "row 1: 0.1 is a multi-hot"),
        ("labels", [[{"name": "a"}]], "not a list of quoted labels"),
        ("labels", ["[{'name': 'a'}]"], "nested"),
        ("labels", [{"a": "severe"}], "the finding 'a' is 'severe'"),
        ("negative", [{"a": 1}], "not a list of quoted labels"),
        ("caption", [{"findings": "Clear."}], "'caption' contains an object"),
        ("caption", [object()], "object of type object"),
        ("image", [["a.png", "b.png"]], "list of 2 values"),
        ("image", [np.zeros((2, 2))], "Save images as files"),
        ("patient", ["1.23457e+11"], "rounded the id"),
        ("patient", ["1E+11"], "rounded the id"),
        ("patient", [float(2**60), None], "rounded the id"),
        ("patient", np.array([20_000_001], np.float32), "rounded the id"),
        ("patient", ["1", "#REF!"], "row 1: 'patient' has the spreadsheet error #REF!"),
    ],
)
def test_rejects_cell(column, cells, message):
    with pytest.raises(InputError, match=message):
        read_manifest(pd.DataFrame({"image": "a", column: cells}))


def test_merges_alternative_headers_unless_they_disagree(read_csv_manifest):
    csv_text = "image,labels,Label\na,x,\nb,NA,y\nc,z,z\n"
    assert read_csv_manifest(csv_text)["labels"].tolist() == ["x", "y", "z"]
    with pytest.raises(InputError, match="row 5: the columns 'labels' and 'Label'"):
        read_csv_manifest(csv_text + "d,x,y\n")
    rows = read_csv_manifest(csv_text + "d,x,y\n", columns={"labels": "labels"})
    assert read_manifest(rows)["labels"].tolist() == ["x", "", "z", "x"]


def test_reads_study_under_other_header(read_csv_manifest):
    csv_text = "image,Accession Number,eye\na,A1,left\n"
    assert read_csv_manifest(csv_text).loc[0, ["study", "Accession Number"]].tolist() == ["A1"] * 2
    assert read_csv_manifest(csv_text, columns={"study": "eye"})["study"][0] == "left"
    assert "study" not in read_csv_manifest("image,study\na,AREDS\n", columns={"study": ""})


@pytest.mark.parametrize(
    ("present", "absent", "expected_negative"),
    [
        ("Y", "n", "Mass"),
        ("+", "-", "Mass"),
        ("T", "F", "Mass"),
        ("pos", "Neg", "Mass"),
        ("x", "", ""),
    ],
)
def test_detects_finding_states_in_other_spellings(
    read_csv_manifest, present, absent, expected_negative
):
    rows = read_csv_manifest(f"image,Edema,Mass,Geschlecht\na,1,{present},F\nb,,{absent},F\n")
    assert rows[["labels", "negative"]].to_numpy().tolist() == [
        ["Edema;Mass", ""],
        ["", expected_negative],
    ]


def test_typed_dataframe_and_parquet_yield_same_rows(tmp_path):
    dataframe = pd.DataFrame(
        {
            "image": ["/a", "/b"],
            "labels": [["x", "y"], []],
            "patient": [123456789012.0, None],
            "frame": pd.array([None, 2], dtype="Int64"),
            "split": pd.Categorical(["train", "dev"]),
        }
    ).set_index("image")
    dataframe.to_parquet(tmp_path / "m.parquet")
    arrow_dataframe = pd.read_parquet(tmp_path / "m.parquet", dtype_backend="pyarrow")
    for source in (dataframe, tmp_path / "m.parquet", arrow_dataframe):
        assert read_manifest(source)[[*dataframe.reset_index(), "row"]].to_numpy().tolist() == [
            ["/a", "x;y", "123456789012", -1, "train", 0],
            ["/b", "", "", 2, "val", 1],
        ]


def test_clears_missing_value_placeholders_in_captions(read_csv_manifest):
    assert read_csv_manifest("image,caption\na,N/A\nb,nan\nc,Mass\n")["caption"].tolist() == [
        "",
        "",
        "Mass",
    ]


def test_detects_finding_columns(read_csv_manifest, capsys):
    rows = read_csv_manifest(
        ",image,sex,grade,Edema,Mass,Hernia\n0,a,1,0,1.0,0,\n1,b,0,3,-1.0,TRUE,1\n2,c,1,2,,no,NA\n"
    )
    assert rows[["labels", "negative", "uncertain"]].to_numpy().tolist() == [
        ["Edema", "Mass", ""],
        ["Mass;Hernia", "", "Edema"],
        ["", "Mass", ""],
    ]
    assert rows["sex"].tolist() == ["1", "0", "1"]
    assert "findings are Edema, Mass, Hernia." in capsys.readouterr().err


def test_override_or_labels_column_disables_finding_detection(read_csv_manifest):
    csv_text = "image,caption,smoker,Edema\na,text,1,1\n"
    assert read_csv_manifest(csv_text, columns={"findings": "edema"})["labels"][0] == "Edema"
    assert read_csv_manifest(csv_text, columns={"findings": ""})["labels"][0] == ""
    assert read_csv_manifest("image,labels,smoker\na,x,1\n")["labels"][0] == "x"
    assert (
        read_csv_manifest("image,labels,Edema\na,x,1\n", columns={"findings": "Edema"})["labels"][0]
        == "x;Edema"
    )


def test_applies_column_overrides(read_csv_manifest):
    columns = {"image": "path", "labels": "Dx", "source": ""}
    rows = read_csv_manifest("Path,labels,Dx,source\na,['N'],normal,web\n", columns=columns)
    assert rows.loc[0, ["labels", "labels (original)", "source"]].tolist() == [
        "normal",
        "['N']",
        "",
    ]


def test_concatenates_sources_with_different_columns():
    dataframe = pd.DataFrame({"Path": ["/a"], "site": ["x"], "split": ["val"]})
    rows = read_manifest([dataframe, pd.DataFrame({"image": ["/b"]})], columns={"image": "Path"})
    assert rows[["image", "site"]].to_numpy().tolist() == [["/a", "x"], ["/b", ""]]
    assert rows["manifest"].is_unique
    rows_by_split = {
        split: select_split(rows, split) for split in ("train", "Validation", "test", "all")
    }
    assert [split_rows["image"].tolist() for split_rows in rows_by_split.values()] == [
        ["/b"],
        ["/a"],
        ["/b"],
        ["/a", "/b"],
    ]
    assert rows_by_split["train"].index.tolist() == [0]


@pytest.mark.parametrize(
    ("csv_text", "columns", "message"),
    [
        ("path,labels\na,x\n", {}, "no 'image' column, only path, labels"),
        ("image,labels\na,x\n,y\n", {}, "manifest.csv, row 3: the image cell is empty"),
        ("image,split\na,train\nb,\n", {}, "row 3: the split is empty"),
        ("image,split\na,fold1\n", {}, "row 2: the split is 'fold1'"),
        ("image,frame\na,1\nb,1\nc,1.5\n", {}, "row 4: the frame is '1.5'"),
        ("image,patient\na,1.23457E+11\n", {}, "row 2: a spreadsheet has rounded"),
        ("image,labels\na,[print('x')]\n", {}, "row 2: .* is not a list of quoted labels"),
        ("image,Edema,Mass\na,1,0\nb,0,1\nc,1,?\n", {}, "row 4: the finding 'Mass' is '\\?'"),
        ("image,Edema,Mass\na,1,0\nb,0,1\nc,1,2\n", {}, "row 4: the finding 'Mass' is '2'"),
        ("image,labels,Dx\na,x,y\n", {"labels": "Dxx"}, "no column 'Dxx'.*Did you mean 'Dx'"),
        ("Path\na\n", {"Path": "image"}, "format COLUMN=HEADER"),
    ],
)
def test_rejects_invalid_manifest(read_csv_manifest, csv_text, columns, message):
    with pytest.raises(InputError, match=message):
        read_csv_manifest(csv_text, columns=columns)


def test_rejects_caption_above_max_length(read_csv_manifest):
    max_length_caption = "x" * MAX_CAPTION_LENGTH
    with pytest.raises(InputError, match="row 3: the caption is longer than the limit of 50,000"):
        read_csv_manifest(f"image,caption\na,{max_length_caption}\nb,{max_length_caption}x\n")


def test_reads_class_directories(tmp_path):
    create_empty_files(tmp_path, "cyst/b.PNG", "cyst/p1/1.2.840.5", "normal/IM01")
    create_empty_files(
        tmp_path, "cyst/Thumbs.db", "cyst/._b.PNG", "__MACOSX/cyst/b.PNG", "README.md"
    )
    (tmp_path / "normal" / "loop").symlink_to(tmp_path)
    assert read_manifest(tmp_path)[["image", "labels", "split"]].to_numpy().tolist() == [
        [f"{tmp_path}/cyst/b.PNG", "cyst", ""],
        [f"{tmp_path}/cyst/p1/1.2.840.5", "cyst", ""],
        [f"{tmp_path}/normal/IM01", "normal", ""],
    ]


def test_reads_class_directories_inside_split_directories(tmp_path):
    create_empty_files(tmp_path, "Training set/cyst/a.png", "valid/normal/b.png")
    rows = read_manifest(tmp_path)
    assert rows[["labels", "split"]].to_numpy().tolist() == [["cyst", "train"], ["normal", "val"]]


@pytest.mark.parametrize(
    ("relative_paths", "message"),
    [
        (["train/cyst/a.png", "extra/b.png"], "extra/b.png is outside"),
        (["images/a.png", "manifest.csv"], "contains a manifest"),
        (["notes.txt"], "contains no images"),
        ([os.fsdecode(b"cyst/\xe9.png")], "not UTF-8"),
    ],
)
def test_rejects_invalid_directory_layout(tmp_path, relative_paths, message):
    create_empty_files(tmp_path, *relative_paths)
    with pytest.raises(InputError, match=message):
        read_manifest(tmp_path)


def test_reads_real_flair_table(shared_data, tmp_path):
    rows = read_manifest(shared_data / "raw-samples/flair-style-table.csv", image_root=tmp_path)
    assert len(rows) == 30
    assert rows["labels"][2] == "microaneurysms;haemorrhages;hard exudates"
    assert rows["image"][2].startswith(f"{tmp_path}/03_IDRiD/A. Segmentation/")


@pytest.mark.parametrize("placeholder", ["NA", "N/A", "nan", "NULL"])
def test_clears_missing_value_placeholders_in_labels_patient_and_source(tmp_path, placeholder):
    (tmp_path / "manifest.csv").write_text(
        "image,labels,patient,source\na.png" + f",{placeholder}" * 3
    )
    row = read_manifest(tmp_path / "manifest.csv").iloc[0]
    assert row[["labels", "patient", "source"]].tolist() == ["", "", ""]
