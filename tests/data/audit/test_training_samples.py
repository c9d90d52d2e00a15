"""Tests of the selection of training rows."""

import pandas as pd
import pytest

from medkco.data.audit.training_samples import prepare_study_column, select_pretraining_samples
from medkco.data.samples.manifest import read_manifest
from medkco.knowledge.holdout import HoldOut
from medkco.knowledge.loading import load_pack
from medkco.knowledge.pack import Pack
from medkco.settings.migration import get_original_defaults
from medkco.settings.recipes import RECIPES, resolve_settings
from medkco.workflows.configuration import select_training_samples


def test_hold_out_excludes_every_image_of_a_study():
    table = pd.DataFrame(
        {
            "image": ["a.png", "b.png", "c.png"],
            "labels": ["cyst", "mass", "mass"],
            "study": [1, 1, 2],
        }
    )
    pack = Pack(labels={"cyst": {"stage": 1}, "mass": {"stage": 1}})
    samples = select_pretraining_samples(read_manifest(table), HoldOut(pack, ["cyst"]))
    assert samples.rows["study"].tolist() == ["2"]


@pytest.mark.parametrize(
    ("modality", "name", "recipe", "format_version"),
    [
        *(("cxr", "cardiomegaly", recipe, None) for recipe in RECIPES),
        (None, "enlarged heart", "default", None),
        ("cxr", "cardiomegaly", "default", 4),
    ],
)
def test_hold_out_finds_separated_terms_except_in_stored_runs(
    modality, name, recipe, format_version
):
    captions = [
        "The heart is mildly enlarged.",
        "History: enlargement of the heart. Findings: Effusion.",
        "Normal heart. Enlarged hilum.",
    ]
    table = pd.DataFrame({"image": list("abc"), "labels": "pleural effusion", "caption": captions})
    pack = load_pack(modality)
    overrides = get_original_defaults({"format_version": format_version})
    settings = resolve_settings(overrides | {"recipe": recipe, "data.hold_out": [name]}, pack)
    samples = select_training_samples(read_manifest(table), HoldOut(pack, [name]), settings.data)
    assert samples.rows["caption"].tolist() == (captions if format_version else captions[2:])


def test_accepts_a_large_study_that_has_a_patient_id():
    ids = ["1"] * 200 + ["2"] * 150 + ["3"] * 150
    rows = pd.DataFrame({"image": map(str, range(500)), "study": ids, "patient": ids})
    assert prepare_study_column(rows, use_studies=True).equals(rows)
