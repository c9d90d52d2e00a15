"""Tests of label counting, renaming and multi-hot encoding."""

import pandas as pd

from medkco.data.samples.labels import (
    LABEL_COLUMNS,
    build_label_matrix,
    count_labels,
    rename_labels,
)

ROWS = pd.DataFrame(
    {
        "labels": ["b;a", "", "b", "b;a"],
        "negative": ["c", "a", "", ""],
        "uncertain": ["a", "", "", ""],
    },
    index=[7, 3, 5, 1],
)


def test_counts_each_label_once_per_row():
    assert list(count_labels(ROWS).items()) == [("b", 3), ("a", 2)]
    assert count_labels(ROWS, LABEL_COLUMNS) == {"a": 3, "b": 3, "c": 1}


def test_rename_merges_sorts_and_drops_labels():
    assert rename_labels(ROWS, {"a": "x", "b": "x"})["labels"].tolist() == ["x", "", "x", "x"]
    renamed_rows = rename_labels(ROWS, {"a": "x", "b": "y"})
    assert renamed_rows.loc[7].tolist() == ["x;y", "", "x"]
    assert ROWS.loc[7, "labels"] == "b;a"


def test_label_matrix_columns_match_class_order():
    assert build_label_matrix(ROWS, ["a", "z", "b"]).tolist() == [
        [1, 0, 1],
        [0, 0, 0],
        [0, 0, 1],
        [1, 0, 1],
    ]
    assert build_label_matrix(ROWS, ["a"], "negative").tolist() == [[0], [1], [0], [0]]


def test_accepts_empty_table():
    assert count_labels(ROWS[:0]) == {}
    assert rename_labels(ROWS[:0], {}).empty
    assert build_label_matrix(ROWS[:0], ["a"]).shape == (0, 1)
