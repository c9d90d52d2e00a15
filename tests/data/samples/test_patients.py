import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from medkco.data.samples.fellow_eyes import extract_fellow_eye_keys
from medkco.data.samples.patients import (
    compute_identifiers,
    compute_query_keys,
    compute_reference_keys,
    count_identified_patients,
    group_patients,
    merge_groups,
)


def make_rows(patients, sources, images=None):
    images = images or [f"{index}.png" for index in range(len(patients))]
    return pd.DataFrame({"image": images, "patient": patients, "source": sources}, dtype="str")


def test_equal_ids_are_one_patient_unless_both_sources_differ():
    rows = make_rows(["1", "1", "1", "2", "2", "", ""], ["A", "a", "B", "A", "", "A", "A"])
    assert group_patients(rows).tolist() == [0, 0, 1, 2, 2, 3, 4]
    assert count_identified_patients(rows) == 3


def test_ignores_letter_case_and_leading_zeros():
    rows = make_rows(["P017", "p017", "P17", "0017", "17", "170", "0", "00"], [""] * 8)
    assert group_patients(rows).tolist() == [0, 0, 1, 2, 2, 3, 4, 4]


def test_ignores_thousands_separators_and_digit_width():
    patients = ["1001", "1,001", "1.001", "1\xa0001", "\uff11001", "10.01"]
    assert group_patients(make_rows(patients, [""] * 6)).tolist() == [0, 0, 0, 0, 0, 1]


def test_shared_file_links_patients_transitively():
    rows = make_rows([*"1121", "", ""], [*"xxxyxx"], images=[*"abbcde"])
    assert group_patients(rows).tolist() == [0, 0, 0, 1, 2, 3]


def test_merge_groups_ignores_missing_keys():
    assert merge_groups([1, 2, 2, 3, 4], ["a", "a", None, None, None]).tolist() == [0, 0, 0, 1, 2]


PATIENT_STRATEGY = st.tuples(
    st.sampled_from(["", "a", "A", "b"]), st.sampled_from(["", "x", "X", "any"])
)


@given(PATIENT_STRATEGY, PATIENT_STRATEGY)
def test_hashed_keys_are_consistent_with_grouping(query, reference):
    (query_id, query_source), (reference_id, reference_source) = query, reference
    expected = query_id.lower() == reference_id.lower() != "" and (
        "" in (query_source, reference_source) or query_source.lower() == reference_source.lower()
    )
    rows = make_rows([query_id, reference_id], [query_source, reference_source])
    identifiers = compute_identifiers(rows)
    common_keys = np.intersect1d(
        compute_query_keys(identifiers)[0], compute_reference_keys(identifiers)[1]
    )
    assert common_keys.any() == expected
    assert (group_patients(rows).tolist() == [0, 0]) == expected


@pytest.mark.parametrize(
    ("paths", "expected"),
    [
        (["12_left.jpg", "12_right.png", "13_left.jpg", "112_right.jpg"], [0, 0, 1, 2]),
        (["cyst/7_OD_1.jpg", "normal/7-os-2.jpg", "7.jpg", "8_OD.jpg"], [0, 0, 1, 2]),
        (["Image_01L.jpg", "Image_01R.jpg", "2_l1.jpg", "2_r2.jpg"], [0, 0, 1, 1]),
        (["left_1.jpg", "right_1.jpg", "left_2.jpg", "right_3.jpg"], [0, 0, 1, 2]),
        (["a/left.jpg", "a/right.jpg", "b/left eye.jpg", "b/right eye.jpg"], [0, 0, 1, 1]),
        (["OD/1.jpg", "OS/1.jpg", "OS/2.jpg", "other/1.jpg"], [0, 0, 1, 2]),
        (["1_dr.jpg", "1_normal.jpg", "1_blood.jpg", "1_lesion.jpg"], [0, 1, 2, 3]),
        ([f"{name}/img1_{eye}.jpg" for eye in ("OD", "OS") for name in "abcde"], [*range(5)] * 2),
        ([f"{year}/{n}_left.png" for year in range(2019, 2024) for n in (17, 18)], [0, 1] * 5),
        (["p1/img1_OD.png", "p1/img12_OS.png", "p2/img1_OD.png", "p2/OS_1.png"], [0, 0, 1, 1]),
        (["train/img1_L.png", "test/img1_R.png", "train/img2_L.png"], [0, 0, 1]),
        (["2023-05-01_OD_17.png", "2024-01-09_OS_17.png", "2023-05-01_OD_18.png"], [0, 0, 1]),
        (["2023-05-01_OD.png", "2023-05-01_OS.png", "2023-05-02_OD.png"], [0, 0, 1]),
        (["visit1_left_1.png", "visit2_right_1.png", "visit1_left_2.png"], [0, 0, 1]),
        (["800x600_r_1.png", "800x600_l_1.png", "800x600_r_2.png"], [0, 0, 1]),
    ],
)
def test_groups_fellow_eyes_by_path(paths, expected):
    rows = make_rows([""] * len(paths), [""] * len(paths), [f"/data/{path}" for path in paths])
    assert group_patients(rows).tolist() == expected


@pytest.mark.parametrize(
    ("patients", "sources", "expected"),
    [(["a", ""], ["", ""], True), (["a", "b"], ["", ""], False), (["", ""], ["x", "y"], False)],
)
def test_patient_ids_and_sources_take_precedence_over_file_names(patients, sources, expected):
    rows = make_rows(patients, sources, ["/1_left.png", "/1_right.png"])
    assert (group_patients(rows).tolist() == [0, 0]) == expected
    identifiers = compute_identifiers(rows)
    query_keys, reference_keys = (
        compute_query_keys(identifiers),
        compute_reference_keys(identifiers),
    )
    assert np.intersect1d(query_keys[0], reference_keys[1]).any() == expected
    assert np.intersect1d(query_keys[1], reference_keys[0]).any() == expected


def test_fellow_eye_key_is_independent_of_other_rows():
    train_keys = extract_fellow_eye_keys(pd.Series([f"/p{n}/img1_OD.png" for n in range(20)]))
    test_keys = extract_fellow_eye_keys(pd.Series([f"/p{n}/img1_OS.png" for n in range(3)]))
    assert train_keys.is_unique
    assert test_keys.tolist() == train_keys[:3].tolist()


@pytest.mark.parametrize(
    ("patients", "sources", "expected"),
    [
        (["", ""], ["", "x"], True),
        (["a", ""], ["x", "x"], True),
        (["a", "b"], ["", ""], False),
        (["", ""], ["x", "y"], False),
    ],
)
def test_study_id_links_rows_unless_patient_ids_or_sources_differ(patients, sources, expected):
    rows = make_rows(patients, sources).assign(study="S1")
    assert (group_patients(rows).tolist() == [0, 0]) == expected
    first, second = compute_identifiers(rows[:1]), compute_identifiers(rows[1:])
    for query, reference in [(first, second), (second, first)]:
        common_keys = np.intersect1d(compute_query_keys(query), compute_reference_keys(reference))
        assert common_keys.any() == expected


def test_visit_number_of_a_row_without_patient_links_no_patients():
    rows = make_rows(["a", "b", ""], [""] * 3).assign(study="1")
    assert group_patients(rows).tolist() == [0, 1, 2]
