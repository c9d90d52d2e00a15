"""Tests for the content of the built-in packs."""

import csv

import pytest

from medkco.knowledge.laterality import mentions_laterality
from medkco.knowledge.loading import BUILT_IN_PACKS, load_pack


def read_csv_rows(path):
    with path.open(encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file))


@pytest.mark.parametrize("modality", BUILT_IN_PACKS)
def test_labels_have_stage_source_and_short_descriptions_without_laterality(modality):
    for name, label in load_pack(modality).labels.items():
        assert label.stage_source in ("paper", "model"), name
        assert 2 <= len(label.descriptions) <= 4, name
        for text in label.descriptions:
            assert 4 <= len(text.split()) <= 12, text
            assert not mentions_laterality(text), text


@pytest.mark.parametrize(
    ("modality", "classes"),
    [
        ("cfp", "AMD; dry AMD; wet AMD; glaucoma; suspected glaucoma; myopia; pathological myopia"),
        ("oct", "AMD; normal; ERM; DME; RVO; VID; RAO; CNV; drusen; DR; CSR; MH; no DME"),
        ("cxr", "No Finding; no pneumothorax; no lung opacity; COVID-19; viral pneumonia; Mass"),
    ],
)
def test_public_dataset_classes_resolve_to_unique_labels(modality, classes):
    names = [load_pack(modality).find(alias) for alias in classes.split(";")]
    assert None not in names
    assert len(set(names)) == len(names)


def test_paper_stages_match_published_table(shared_data):
    published_stages = {
        (row["modality"], load_pack(row["modality"]).find(row["label"]), int(row["stage"]))
        for row in read_csv_rows(shared_data / "text" / "sensitivity-stages.csv")
    }
    assert published_stages == {
        (modality, name, label.stage)
        for modality in BUILT_IN_PACKS
        for name, label in load_pack(modality).labels.items()
        if label.stage_source == "paper"
    }


def test_public_aliases_resolve_except_non_findings(shared_data):
    rows = read_csv_rows(shared_data / "text" / "label-spellings.csv")
    unknown_labels = {
        row["label"] for row in rows if not load_pack(row["modality"]).find(row["label"])
    }
    assert unknown_labels == {"unknown diagnosis", "fundus area"}


@pytest.mark.parametrize("modality", BUILT_IN_PACKS)
def test_development_dataset_labels_resolve(shared_data, modality):
    rows = [
        row
        for path in shared_data.glob(f"{modality}/*/manifest.csv")
        for row in read_csv_rows(path)
    ]
    labels = {label for row in rows for label in row["labels"].split(";") if label}
    assert labels
    assert [label for label in labels if not load_pack(modality).find(label)] == []


@pytest.mark.parametrize(
    ("modality", "ancestor", "subtypes"),
    [
        ("cxr", "lung opacity", "COVID-19; atelectasis; edema; nodule; ARDS"),
        ("cxr", "enlarged cardiomediastinum", "cardiomegaly"),
        ("cfp", "abnormal optic disc", "papillitis; morning glory syndrome; large optic cup"),
        ("cfp", "abnormal macula", "dry AMD; DME; optic disc pit maculopathy"),
        ("cfp", "abnormal vessels", "severe hypertensive retinopathy; IRMA"),
        ("oct", "choroidal neovascularization", "wet AMD"),
    ],
)
def test_subtypes_have_expected_ancestor(modality, ancestor, subtypes):
    pack = load_pack(modality)
    for alias in subtypes.split(";"):
        assert ancestor in pack.ancestors_by_label[pack.find(alias)], alias


@pytest.mark.parametrize(
    ("modality", "classes"),
    [
        ("oct", "AMD; normal; ERM; DME; RVO; VID; RAO"),
        ("oct", "CNV; DME; drusen; normal"),
        ("cfp", "normal; cataract; pathologic myopia; glaucoma; AMD; DR"),
    ],
)
def test_exclusive_benchmark_classes_are_not_nested(modality, classes):
    pack = load_pack(modality)
    names = {pack.find(alias) for alias in classes.split(";")}
    for name in names:
        assert pack.ancestors_by_label[name] & names == {name}
