import pandas as pd
import pytest

import medkco
from medkco.evaluation.target_classes import TargetClassSet


def read_rows(cells, **columns):
    images = [f"{index}.png" for index in range(len(cells))]
    return medkco.read_manifest(pd.DataFrame({"image": images, "DR Grade": cells, **columns}))


@pytest.mark.parametrize(
    ("cells", "expected_classes", "expected_labels"),
    [
        (["10", "2", "2", "2.0", " 2,0", "N/A", ""], ["2", "10"], ["10", "2", "2", "2", "2"]),
        (["Mild", "Mild", "MILD", "none"], ["Mild", "none"], ["Mild", "Mild", "Mild", "none"]),
        (["++", "+", "-"], ["+", "++", "-"], ["++", "+", "-"]),
        (["yes", "yes", "TRUE", "no"], ["no", "yes"], ["yes", "yes", "yes", "no"]),
    ],
)
def test_merges_spellings_of_a_value_and_drops_missing_ones(
    cells, expected_classes, expected_labels
):
    rows = read_rows(cells, labels="normal")
    classes = TargetClassSet.from_column(rows, "dr_grade")
    assert classes.single_label
    assert classes.names == expected_classes
    assert classes.select_rows(rows)["labels"].tolist() == expected_labels


def test_reads_a_binary_column_that_the_manifest_reader_converted_to_a_finding():
    rows = read_rows(["1", "0", "", "-1", "1"])
    assert "DR Grade" not in rows
    classes = TargetClassSet.from_column(rows, "DR Grade")
    assert classes.select_rows(rows)["labels"].tolist() == ["1", "0", "1"]


def test_several_values_in_a_cell_make_the_task_multi_label():
    rows = read_rows(["a;b", "b", "c"])
    classes = TargetClassSet.from_column(rows, "DR Grade", ["b", "a"])
    assert not classes.single_label
    assert classes.select_rows(rows)["labels"].tolist() == ["a;b", "b", ""]
