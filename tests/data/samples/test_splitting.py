import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from medkco.data.samples.manifest import read_manifest
from medkco.data.samples.patients import group_patients
from medkco.data.samples.splitting import assign_splits

FRACTIONS = {"train": 0.7, "val": 0.1, "test": 0.2}


def split_rows(rows, fractions, seed):
    return assign_splits(rows["labels"], group_patients(rows), fractions, seed)


def make_rows(row_count, **columns):
    return read_manifest(pd.DataFrame({"image": range(row_count), **columns}))


@given(
    st.lists(
        st.tuples(
            st.integers(0, 30),
            st.sampled_from(["", *"abcdefgh"]),
            st.sampled_from(["", "x", "x;y"]),
        ),
        min_size=1,
    ),
    st.integers(0, 9),
)
def test_no_patient_or_file_is_in_two_splits(records, seed):
    rows = read_manifest(pd.DataFrame(records, columns=["image", "patient", "labels"]))
    rows["split"] = split_rows(rows, FRACTIONS, seed)
    assert set(rows["split"]) <= set(FRACTIONS)
    assert (rows.groupby("image")["split"].nunique() == 1).all()
    assert (rows[rows["patient"] != ""].groupby("patient")["split"].nunique() == 1).all()


@pytest.mark.parametrize("seed", range(3))
def test_rare_and_common_labels_are_split_in_proportion(seed):
    rng = np.random.default_rng(seed)
    targets = rng.random((3000, 4)) < [0.01, 0.05, 0.3, 0.5]
    labels = [";".join(np.array([*"abcd"])[row]) for row in targets]
    splits = split_rows(
        make_rows(3000, labels=labels, patient=np.arange(3000) // 2), FRACTIONS, seed
    )
    for split, fraction in FRACTIONS.items():
        assert targets[splits == split].sum(axis=0) == pytest.approx(
            fraction * targets.sum(axis=0), abs=3
        )
        assert (splits == split).mean() == pytest.approx(fraction, abs=0.01)


def test_labels_with_one_row_each_are_split_in_proportion():
    row_counts = (
        split_rows(make_rows(100, labels=range(100)), FRACTIONS, 0).value_counts().to_dict()
    )
    assert row_counts == pytest.approx({"train": 70, "val": 10, "test": 20}, abs=1)


def test_assignment_depends_only_on_the_seed():
    first_splits, same_seed_splits, other_seed_splits = (
        split_rows(make_rows(50), FRACTIONS, seed) for seed in (1, 1, 2)
    )
    assert first_splits.equals(same_seed_splits)
    assert not first_splits.equals(other_seed_splits)
