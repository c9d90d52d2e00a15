import numpy as np
import pandas as pd
import pytest

import medkco
from medkco.data.samples.table import SampleTable
from medkco.evaluation.classes import ClassSet
from medkco.knowledge.pack import Pack


def make_rows(*cells):
    """Build one row per cell, each in the format "labels/negative/uncertain"."""
    columns = ["labels", "negative", "uncertain"]
    rows = pd.DataFrame([[*cell.split("/"), "", ""][:3] for cell in cells], columns=columns)
    return rows.assign(image=range(len(rows)), frame=-1)


def format_targets(classes, rows):
    """Return a string of 1, 0 or ? (unknown) per class for each row, or None if it is excluded."""
    samples = SampleTable.from_rows(classes.select_rows(rows))
    targets, valid_mask = samples.build_targets(classes.names)
    symbols = np.where(valid_mask, np.where(targets, "1", "0"), "?")
    targets_by_image = dict(zip(samples.rows["image"], map("".join, symbols), strict=True))
    return [targets_by_image.get(image) for image in rows["image"]]


@pytest.mark.parametrize(
    ("cell", "expected"),
    [
        ("mild DR", "11000"),
        ("DR", "1??00"),
        ("DR;mild DR", "11000"),
        ("DR/PDR", "1?000"),
        ("DR//PDR", "1??00"),
        ("drusen//mild DR", "??00?"),
        ("drusen/DR/mild DR", "0?001"),
        ("mild DR/DR", "11000"),
        ("/DR", "000?1"),
        ("/normal;PDR", "??00?"),
        ("no DR", "000?1"),
        ("normal", "00011"),
        ("drusen", "0000?"),
        ("a label outside the pack", "0000?"),
        ("", None),
    ],
)
def test_targets_follow_hierarchy(cell, expected):
    rows, labels = make_rows(cell), ["DR", "mild DR", "PDR", "normal", "no DR"]
    classes = ClassSet.from_rows(rows, medkco.load_pack("cfp"), labels)
    assert not classes.single_label
    assert format_targets(classes, rows) == [expected]


@pytest.mark.parametrize(
    ("labels", "cells", "expected_single_label", "expected_targets"),
    [
        (["DR", "normal"], ["mild DR", "normal", "drusen"], True, ["10", "01", None]),
        (["PDR", "normal"], ["PDR", "normal", "DR"], True, ["10", "01", None]),
        (["PDR", "mild DR"], ["PDR", "mild DR", "no DR"], True, ["10", "01", None]),
        (["PDR", "mild DR"], ["PDR", "mild DR", "/DR"], False, ["10", "01", "00"]),
        (["DR", "AMD"], ["PDR;AMD", "normal", "drusen"], False, ["11", "00", "00"]),
        (["DR", "no DR"], ["PDR", "normal", "/DR", "drusen"], True, ["10", "01", "01", None]),
        (["DR"], ["PDR", "drusen", "drusen//DR"], True, ["10", "01", None]),
        (["a disease", "normal"], ["drusen", "normal"], True, ["10", "01"]),
        (["no DR", "grade 2"], ["no DR", "grade 2"], True, ["10", "01"]),
    ],
)
def test_selects_task_and_rows(labels, cells, expected_single_label, expected_targets):
    rows = make_rows(*cells)
    classes = ClassSet.from_rows(rows, medkco.load_pack("cfp"), labels)
    assert classes.single_label is expected_single_label
    assert format_targets(classes, rows) == expected_targets


@pytest.mark.parametrize(("pack_name", "expected"), [("cxr", "10"), ("custom", None)])
def test_stored_built_in_pack_gets_current_relations(pack_name, expected):
    labels = {name: {"stage": 1} for name in ("pneumonia", "lung opacity", "normal")}
    rows = make_rows("pneumonia", "normal")
    pack = Pack(name=pack_name, labels=labels)
    classes = ClassSet.from_rows(rows, pack, ["lung opacity", "normal"])
    assert format_targets(classes, rows) == [expected, "01"]


@pytest.mark.parametrize(
    ("dataset", "labels"),
    [
        ("oct/octdl", []),
        ("oct/kermany", []),
        ("cfp/odir200x3", []),
        ("cfp/deepdrid", []),
        ("cxr/kermany-pediatric", ["normal", "pneumonia"]),
        ("cxr/kermany-pediatric", ["normal", "viral pneumonia", "bacterial pneumonia"]),
    ],
)
def test_public_benchmarks_are_single_label(shared_data, dataset, labels):
    rows = medkco.read_manifest(shared_data / dataset / "manifest.csv")
    classes = ClassSet.from_rows(rows, medkco.load_pack(dataset.split("/")[0]), labels)
    assert classes.single_label
    assert len(classes.select_rows(rows)) == len(rows)


@pytest.mark.parametrize(
    ("labels", "cells", "expected"),
    [
        (["normal", "drusen", "glaucoma"], ["normal", "drusen"], "010"),
        (["normal", "drusen", "glaucoma"], ["normal", ""], "100"),
        (["normal", "drusen", "glaucoma"], ["glaucoma", "drusen"], "011"),
        (["normal", "drusen", "glaucoma"], ["normal", "cataract"], None),
        (["normal", "drusen", "glaucoma"], ["drusen;glaucoma", "drusen//glaucoma"], "011"),
        (["normal", "drusen", "glaucoma"], ["/drusen", "/drusen/glaucoma"], "?0?"),
        (["drusen"], ["normal", "drusen"], "10"),
        (["drusen"], ["normal", "glaucoma//drusen"], None),
        (["normal"], ["normal", "drusen"], "01"),
    ],
)
def test_study_has_a_finding_of_any_image_and_is_normal_only_if_all_are(labels, cells, expected):
    rows = make_rows(*cells, "").assign(study=["a", "a", "unlabeled"])
    classes = ClassSet.from_rows(rows, medkco.load_pack("cfp"), labels, per_study=True)
    assert format_targets(classes, rows) == [expected, expected, None]


@pytest.mark.parametrize(("ordinal", "expected"), [(True, "010"), (False, None)])
def test_study_with_several_exclusive_classes_has_the_highest_grade_or_none(ordinal, expected):
    rows = make_rows("low", "high", "low").assign(study="a")
    classes = ClassSet(Pack(), ["low", "high", "top"], True, True, ordinal, per_study=True)
    assert format_targets(classes, rows) == [expected] * 3
