import pandas as pd
import pytest

import medkco
from medkco.data.audit.sources import find_confounded_labels


def find_labels(row_counts):
    records = [key for key, row_count in row_counts.items() for _ in range(row_count)]
    table = pd.DataFrame(records, columns=["source", "labels"])
    table["image"] = [f"/{index}.png" for index in range(len(table))]
    return [entry[:4] for entry in find_confounded_labels(medkco.read_manifest(table))]


def test_reports_label_that_a_minority_source_owns():
    row_counts = {
        ("north", "normal"): 78,
        ("north", "effusion"): 20,
        ("north", "covid"): 2,
        ("South", "covid"): 20,
        ("SOUTH", "covid;effusion"): 18,
        ("South", "normal"): 2,
    }
    assert find_labels(row_counts) == [
        ("covid", "South", 0.95, 0.02),
        ("normal", "north", 0.975, pytest.approx(22 / 60)),
    ]


@pytest.mark.parametrize(
    "row_counts",
    [
        {("north", "normal"): 50, ("north", "effusion"): 50},
        {("north", "normal"): 50, ("north", "effusion"): 50, ("south", "covid"): 9},
        {("north", ""): 20, ("south", ""): 20},
    ],
    ids=["one-source", "rare-label", "no-labels"],
)
def test_reports_nothing_if_the_source_predicts_no_label(row_counts):
    assert find_labels(row_counts) == []


def test_check_treats_manifests_as_sources(synthetic_manifest, cli, tmp_path):
    rows = medkco.read_manifest(synthetic_manifest)[["image", "labels"]]
    rows[rows["labels"] == "glaucoma"].to_csv(tmp_path / "clinic.csv", index=False)
    rows[rows["labels"] != "glaucoma"].to_csv(tmp_path / "screening.csv", index=False)
    result = cli("check", tmp_path / "clinic.csv", tmp_path / "screening.csv")
    assert result.status == 0
    assert "Labels that one source nearly owns" in result.out
    assert "clinic.csv has 100% of the training rows with this label, and 0%" in result.out
