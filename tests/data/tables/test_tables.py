"""Tests of table file reading and writing."""

import csv
import gzip
import tempfile
from datetime import date
from pathlib import Path

import pandas as pd
import pyarrow as pa
import pytest
import xlsxwriter
from hypothesis import given
from hypothesis import strategies as st
from pyarrow import parquet
from python_calamine import CalamineWorkbook

from medkco.data.tables.reading import read_table
from medkco.data.tables.writing import write_table
from medkco.errors import InputError

EXPECTED_HEADERS = ["image", "labels", "patient"]
VALID_CSV = 'image,labels,patient\na.png,"drusen, large",007\nb.png,NA,12\n'
EXPECTED_CELLS = [["a.png", "drusen, large", "007"], ["b.png", "NA", "12"]]


def write_and_read_table(path, content):
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return read_table(path, EXPECTED_HEADERS)


def write_workbook(path, merged_range=None, **sheets):
    with xlsxwriter.Workbook(path) as workbook:
        for sheet_name, rows in sheets.items():
            sheet = workbook.add_worksheet(sheet_name)
            if merged_range:
                sheet.merge_range(merged_range, "")
            for row_index, row in enumerate(rows):
                sheet.write_row(row_index, 0, row)
    return path


@pytest.mark.parametrize(
    ("text", "expected_row_numbers"),
    [
        (VALID_CSV, [2, 3]),
        (VALID_CSV.replace("\n", "\r\n"), [2, 3]),
        (VALID_CSV.replace("\n", "\r"), [2, 3]),
        (VALID_CSV + "Total,,19\n", [2, 3]),
        ("```csv\n" + VALID_CSV + "```", [3, 4]),
        (VALID_CSV.replace("b.png", "image,labels,patient\nb.png"), [2, 4]),
        ("Export of 3 May; ward 4\n\n" + VALID_CSV, [4, 5]),
        ("Image,Findings,\n" + VALID_CSV, [3, 4]),
        (VALID_CSV.replace("b.png", "\n  \n,,\nb.png") + ",,,,,\n", [2, 6]),
        (VALID_CSV.replace("\n", ",\n"), [2, 3]),
        ('image, labels, patient \na.png, "drusen, large", 007\nb.png\xa0, NA, 12', [2, 3]),
        ("sep=;\nimage;labels;patient\na.png;drusen, large;007\nb.png;NA;12\n", [3, 4]),
        ("image\tlabels\tpatient\na.png\tdrusen, large\t007\nb.png\tNA\t12\n", [2, 3]),
        ("image|labels|patient\na.png|drusen, large|007\nb.png|NA|12\n", [2, 3]),
    ],
)
def test_reads_delimited_text_variants(tmp_path, text, expected_row_numbers):
    table = write_and_read_table(tmp_path / "table.CSV", text)
    assert list(table.columns) == EXPECTED_HEADERS
    assert table.to_numpy().tolist() == EXPECTED_CELLS
    assert table.index.tolist() == expected_row_numbers


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-be", "utf-32"])
def test_reads_unicode_without_option(tmp_path, encoding):
    content = "image\tlabels\na.png\tœdème 白内障\n".encode(encoding)
    assert write_and_read_table(tmp_path / "a.txt", content)["labels"].tolist() == ["œdème 白内障"]


@pytest.mark.parametrize(
    ("encoding", "text"),
    [
        ("cp1252", "lesión"),
        ("cp1250", "plamka żółta"),
        ("koi8-r", "катаракта"),
        ("gbk", "未见异常"),
    ],
)
@pytest.mark.parametrize(
    ("name", "template"), [("a.csv", "image,labels\na,%s"), ("a.jsonl", '{"labels": "%s"}')]
)
def test_legacy_encoding_requires_option(tmp_path, encoding, text, name, template):
    with pytest.raises(InputError, match=f"{name} is not UTF-8 text.*--encoding"):
        write_and_read_table(tmp_path / name, (template % text).encode(encoding))
    assert read_table(tmp_path / name, EXPECTED_HEADERS, encoding)["labels"].tolist() == [text]


def test_rejects_invalid_byte_far_into_file(tmp_path):
    content = ("image,labels\n" + "a.png,œdème\n" * 5000).encode() + b"b.png,l\xe9sion\n"
    with pytest.raises(InputError, match=r"near .*b\.png,l\?sion"):
        write_and_read_table(tmp_path / "table.csv", content)


def test_byte_order_mark_overrides_encoding_option(tmp_path):
    (tmp_path / "table.csv").write_text("image\né.png\n", "utf-8-sig")
    assert read_table(tmp_path / "table.csv", ["image"], "cp1252")["image"].tolist() == ["é.png"]


@pytest.mark.parametrize("encoding", ["western", "hex"])
def test_rejects_unknown_encoding(tmp_path, encoding):
    with pytest.raises(InputError, match=f"'{encoding}' is not a text encoding"):
        read_table(tmp_path / "table.csv", ["image"], encoding)


@pytest.mark.parametrize(
    ("lines", "expected_cells"),
    [
        (['a\t"x', "b\ty", 'c\t2"'], ['"x', "y", '2"']),
        (['a\t"x" sign', 'b\t"say ""y"""'], ['"x" sign', 'say "y"']),
        (['a\t"x', 'y"', "b\tz"], ["x\ny", "z"]),
        (['a\t"x', '\tindented"'], ["x\n\tindented"]),
    ],
)
def test_quotation_marks_in_tsv(tmp_path, lines, expected_cells):
    table = write_and_read_table(tmp_path / "table.tsv", "\n".join(["image\tlabels", *lines]))
    assert table["labels"].tolist() == expected_cells


def test_multiline_cell_may_mention_file_name(tmp_path):
    cell = "Stable.\nAs in prior.png, no edema."
    table = write_and_read_table(tmp_path / "table.csv", f'image,labels\na.png,"{cell}"\n')
    assert table["labels"].tolist() == [cell]


def test_reads_gzip_compressed_csv(tmp_path):
    assert (
        write_and_read_table(tmp_path / "table.csv.gz", gzip.compress(VALID_CSV.encode()))
        .to_numpy()
        .tolist()
        == EXPECTED_CELLS
    )


def test_delimiter_detection_ignores_punctuation_in_cells_and_headers(tmp_path):
    assert write_and_read_table(tmp_path / "a.csv", "image,labels\na,x;y;z\nb,x;y;z\n").shape == (
        2,
        2,
    )
    assert list(write_and_read_table(tmp_path / "b.csv", "image;size, mm\na;1,5\n")) == [
        "image",
        "size, mm",
    ]
    assert write_and_read_table(tmp_path / "c.csv", "image\na b.png\n")["image"].tolist() == [
        "a b.png"
    ]


def test_counts_multiline_row_once_and_pads_short_rows(tmp_path):
    table = write_and_read_table(tmp_path / "table.csv", 'image,labels,patient\na,"x\ny"\nb\n')
    assert table.T.to_dict("list") == {2: ["a", "x\ny", ""], 3: ["b", "", ""]}


def test_renames_duplicate_and_empty_headers(tmp_path):
    table = write_and_read_table(tmp_path / "table.csv", ",image,note,note\n0,a,x,y\n")
    assert list(table.columns) == ["column 1", "image", "note", "note (2)"]


def test_reads_json_lines_with_mixed_types(tmp_path):
    json_lines = '{"image":"a","labels":["x","y"],"patient":17}\n\n{"image":"b","patient":"007"}\n'
    table = write_and_read_table(
        tmp_path / "table.jsonl", json_lines + '{"image":"c","labels":null,"patient":17.0}'
    )
    assert table.T.to_dict("list") == {
        1: ["a", '["x", "y"]', "17"],
        3: ["b", "", "007"],
        4: ["c", "", "17"],
    }


def test_reads_workbook_with_extra_sheet_title_row_and_merged_cells(tmp_path):
    rows = [["Ward 4"], [], [None, *EXPECTED_HEADERS], [None, "a", "x", 17], [None, "b", "None"]]
    path = write_workbook(
        tmp_path / "table.xlsx", "D4:D5", notes=[["labels", "by Dr X"]], data=rows
    )
    assert read_table(path, EXPECTED_HEADERS).T.to_dict("list") == {
        4: ["a", "x", "17"],
        5: ["b", "None", "17"],
    }


@pytest.mark.parametrize("headers", [EXPECTED_HEADERS, ["image"], ["patient", "labels"]])
def test_rejects_workbook_with_tables_on_two_sheets(tmp_path, headers):
    path = write_workbook(
        tmp_path / "table.xlsx",
        train=[EXPECTED_HEADERS, EXPECTED_CELLS[0]],
        test=[headers, ["b"] * len(headers)],
    )
    with pytest.raises(InputError, match="sheets train, test"):
        read_table(path, EXPECTED_HEADERS)


def test_distant_cell_is_rejected_only_if_it_has_a_value(tmp_path):
    for name, value in [("styled.xlsx", None), ("stray.xlsx", " ")]:
        with xlsxwriter.Workbook(tmp_path / name) as workbook:
            sheet = workbook.add_worksheet()
            sheet.write_column("C3", ["image", "a.png"])
            sheet.write("XFD1048576", value, workbook.add_format({"bold": True}))
    assert read_table(tmp_path / "styled.xlsx", ["image"]).to_dict() == {"image": {4: "a.png"}}
    with pytest.raises(InputError, match="column XFD and row 1048576"):
        read_table(tmp_path / "stray.xlsx", ["image"])


def test_reads_typed_parquet_columns(tmp_path, capsys):
    columns = {
        "image": pa.array(["a", "b"]).dictionary_encode(),
        "patient": [2**62 + 1, None],
        "labels": ["é".encode(), None],
        "empty": [None, None],
        "struct": [{"x": 1}, None],
        "date": [date(2024, 1, 31), None],
        "pixels": [b"\xff\xd8", b""],
    }
    parquet.write_table(pa.table(columns), tmp_path / "table.parquet")
    assert read_table(tmp_path / "table.parquet", EXPECTED_HEADERS).to_numpy().tolist() == [
        ["a", "4611686018427387905", "é", "", '{"x": "1"}', "2024-01-31"],
        ["b", "", "", "", "", ""],
    ]
    assert "column 'pixels', row 0" in capsys.readouterr().err
    with pytest.raises(InputError, match="column 'pixels', row 0: the cell has binary data"):
        read_table(tmp_path / "table.parquet", ["pixels"])


@pytest.mark.parametrize(
    ("file_name", "content", "message"),
    [
        ("table.csv", "image,labels\na,x\nb,drusen, large\n", "table.csv, row 3: more cells"),
        ("table.csv", 'image,labels\na,"x\nb,y\nc,"z"\n', "row 2: a quotation mark"),
        pytest.param(
            "table.csv",
            "image\n" + "x" * 200_000,
            "row 2: .* exceeds the limit",
            id="oversized-cell",
        ),
        ("table.csv", 'image,labels\na.png,"x\nb.png,y\nc.png,2"\n', "row 2: a quotation mark"),
        ("table.csv", 'labels,image\n"x,a.png\ny,b.png\n2",c.png\n', "row 2: a quotation mark"),
        ("table.csv", "image,labels,patient\na,x,1\nb,dru", "row 3: .* may be truncated"),
        ("table.csv", "image,labels,Labels\na,x,y\n", "duplicate column 'Labels'"),
        ("table.csv", "image,labels\n,\n", "no rows"),
        ("table.csv", "", "no rows"),
        ("table.csv", b"\x89PNG\r\n\x1a\n" + bytes(range(64)), "not UTF-8 text"),
        ("table.csv.gz", gzip.compress(VALID_CSV.encode(), mtime=0)[:-12], "Cannot read"),
        ("table.jsonl", '{"image": "a"}\n{"image": \n', "row 2: not valid JSON"),
        ("table.jsonl", '["a"]\n', "row 1: not a JSON object"),
        ("table.xlsx", VALID_CSV, "Cannot read"),
        ("table.parquet", VALID_CSV, "Cannot read"),
        ("table.docx", VALID_CSV, "not a table"),
    ],
)
def test_rejects_malformed_table(tmp_path, file_name, content, message):
    with pytest.raises(InputError, match=message):
        write_and_read_table(tmp_path / file_name, content)


SPECIAL_CHARACTER_STRATEGY = st.lists(st.sampled_from([*"=+-@'\",;\t\n\r 0a{}é", "NA", "1.0"])).map(
    "".join
)


@given(
    st.lists(SPECIAL_CHARACTER_STRATEGY.map(str.strip), min_size=1, max_size=5),
    st.sampled_from([".csv", ".tsv", ".csv.gz", ".xlsx", ".jsonl", ".parquet"]),
)
def test_write_and_read_round_trip(cells, suffix):
    expected_table = pd.DataFrame({"image": "a.png", "labels": cells, "=a; b": "007"})
    with tempfile.TemporaryDirectory() as directory:
        write_table(expected_table, Path(directory, f"table{suffix}"))
        table = read_table(Path(directory, f"table{suffix}"), EXPECTED_HEADERS)
    assert table.to_dict("list") == expected_table.to_dict("list")


def test_write_escapes_formulas_and_preserves_numbers(tmp_path):
    expected_table = pd.DataFrame(
        {"text": ["=1+1", "{=A1}", "-1", "007"], "score": [0.5, -2, 1, None]}
    )
    write_table(expected_table, tmp_path / "table.csv")
    write_table(expected_table, tmp_path / "table.xlsx")
    with (tmp_path / "table.csv").open() as file:
        assert list(csv.reader(file))[1:] == [
            ["'=1+1", "0.5"],
            ["{=A1}", "-2"],
            ["-1", "1"],
            ["007", ""],
        ]
    sheet = CalamineWorkbook.from_path(tmp_path / "table.xlsx").get_sheet_by_index(
        0, load_merged_cells=False
    )
    assert sheet.to_python()[1:] == [["=1+1", 0.5], ["{=A1}", -2], ["-1", 1], ["007", ""]]


def test_rejected_write_leaves_directory_unchanged(tmp_path):
    (tmp_path / "existing.csv").write_text("original")
    for file_name, message in [
        ("existing.csv", "exists"),
        ("table.xlsx", "Row 2 exceeds"),
        ("table", "end in"),
    ]:
        with pytest.raises(InputError, match=message):
            write_table(pd.DataFrame({"caption": ["x" * 40_000]}), tmp_path / file_name)
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == {
        "existing.csv": "original"
    }
