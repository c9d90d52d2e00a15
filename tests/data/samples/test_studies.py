import numpy as np
import pandas as pd
import pytest

from medkco.data.samples.studies import group_studies, merge_study_rows, parse_unit, pool_studies
from medkco.errors import InputError


def make_rows(**columns):
    row_count = len(next(iter(columns.values())))
    text_columns = ["patient", "source", "labels", "negative", "uncertain", "caption"]
    defaults = {"image": [f"{index}.png" for index in range(row_count)]}
    return pd.DataFrame(defaults | dict.fromkeys(text_columns, "") | columns, dtype="str")


def test_study_ids_are_scoped_by_patient_and_source():
    rows = make_rows(study=[*"112111"], patient=[*"aaabbb"], source=[*"xxxxxy"])
    assert group_studies(rows).tolist() == [0, 0, 1, 2, 2, 3]


def test_study_ids_ignore_letter_case_and_leading_zeros():
    assert group_studies(make_rows(study=["A7", "007", "a7", "7"])).tolist() == [0, 1, 0, 1]


def test_row_without_patient_joins_a_study_only_if_it_is_unambiguous():
    rows = make_rows(study=[*"112222"], patient=["", "a", "a", "b", "", ""])
    assert group_studies(rows).tolist() == [0, 0, 1, 2, 3, 4]


def test_rows_without_study_are_grouped_by_file():
    rows = make_rows(image=[*"abacd"], study=["", "", "", "1", "1"], patient=[*"ppppp"])
    assert group_studies(rows).tolist() == [0, 1, 0, 2, 2]
    assert group_studies(rows.drop(columns="study")).tolist() == [0, 1, 0, 2, 3]


@pytest.mark.parametrize(
    ("reduction", "expected"), [("mean", [[2, -4], [7, 8]]), ("max", [[3, -2], [7, 8]])]
)
def test_pools_in_order_of_first_appearance(reduction, expected):
    values = np.array([[1, -2], [7, 8], [3, -6]], np.float16)
    pooled_values = pool_studies(values, [9, 4, 9], reduction)
    assert pooled_values.dtype == np.float16
    assert pooled_values.tolist() == expected


def test_merged_row_has_all_captions_and_consistent_labels():
    rows = make_rows(
        labels=["", "x", "a", "b"],
        uncertain=["a;c", "", "", ""],
        negative=["b", "y", "c;d", ""],
        caption=["One.", "", "One.", "Two."],
    ).set_axis([5, 5, 1, 0])
    studies = merge_study_rows(rows, [3, 1, 3, 3])
    assert studies[["image", "labels", "uncertain", "negative", "caption"]].values.tolist() == [
        ["0.png", "a;b", "c", "d", "One. Two."],
        ["1.png", "x", "", "y", ""],
    ]


def test_accepts_an_empty_table():
    rows = make_rows(study=["1"])[:0]
    assert merge_study_rows(rows, group_studies(rows)).empty
    assert pool_studies(np.zeros((0, 3)), group_studies(rows)).shape == (0, 3)


def test_rejects_an_unknown_unit():
    assert parse_unit("Study") == "study"
    with pytest.raises(InputError, match="per must be 'image' or 'study', got 'eye'"):
        parse_unit("eye")
