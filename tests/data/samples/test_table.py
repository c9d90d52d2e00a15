import pandas as pd
import pytest

from medkco import read_manifest
from medkco.data.samples.table import SampleTable


@pytest.fixture
def samples():
    columns = {
        "image": [*"abcd"],
        "labels": ["x", "x;y", "", "y"],
        "uncertain": ["y", "x", "", ""],
        "split": ["train", "val", "test", "train"],
    }
    return SampleTable.from_rows(read_manifest(pd.DataFrame(columns)))


def test_masks_refer_to_included_rows(samples):
    filtered_samples = samples.exclude_rows([1, 0, 0, 0], "first").exclude_rows([0, 1, 0], "second")
    assert filtered_samples.rows["row"].tolist() == [1, 3]
    assert filtered_samples.exclusions[["row", "reason"]].to_numpy().tolist() == [
        [0, "first"],
        [2, "second"],
    ]
    assert filtered_samples.count_exclusions() == {"first": 1, "second": 1}
    assert filtered_samples.select_splits("train").rows["row"].tolist() == [3]
    assert len(filtered_samples.restore_excluded_rows()) == len(samples) == 4


def test_row_selection_reindexes_scan(samples):
    scanned_samples = samples.with_scan().exclude_rows([1, 0, 0, 0], "first").select_rows([2, 0])
    assert scanned_samples.rows["row"].tolist() == [3, 1]
    assert scanned_samples.scan.errors == {0: "no such file", 1: "no such file"}


def test_uncertain_label_is_masked_unless_also_positive(samples):
    targets, valid_mask = samples.build_targets(["x", "y"])
    assert targets.tolist() == [[1, 0], [1, 1], [0, 0], [0, 1]]
    assert valid_mask.tolist() == [[1, 0], [1, 1], [1, 1], [1, 1]]
