"""Tests for holding labels out of training."""

import numpy as np
import pytest

from medkco.errors import InputError
from medkco.knowledge.holdout import HoldOut
from medkco.knowledge.loading import BUILT_IN_PACKS, load_pack
from medkco.knowledge.prompts import Findings, sample_text

PAPER_HELD_OUT_LABELS = ["myopia", "cataract", "retinitis pigmentosa", "macular hole"]


@pytest.mark.parametrize(
    ("modality", "name", "expected_labels"),
    [
        ("cfp", "myopia", {"myopia", "pathologic myopia"}),
        ("cfp", "Pathological_Myopia", {"myopia", "pathologic myopia"}),
        ("cfp", "cataract", {"cataract", "no cataract", "suspected cataract"}),
        ("cfp", "retinitis pigmentosa", {"retinitis pigmentosa"}),
        ("cxr", "lung lesion", {"lung lesion", "nodule", "mass"}),
        ("cxr", "viral pneumonia", {"viral pneumonia", "COVID-19", "no COVID-19"}),
    ],
)
def test_covers_subtypes_and_mentioning_labels(modality, name, expected_labels):
    pack = load_pack(modality)
    assert set(filter(HoldOut(pack, [name]).covers_label, pack.labels)) == expected_labels


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("High MYOPIA, both eyes", True),
        ("a myopic crescent", True),
        ("nonmyopic", True),
        ("laser spot\N{FULLWIDTH COMMA}cataracts", True),
        ("full-thickness macular-holes", True),
        ("retinitis\npigmentosa", True),
        ("known RP.", True),
        ("RPE changes, sharp disc", False),
        ("retinitis near the macula; a peripheral hole", False),
        ("", False),
    ],
)
def test_caption_search_matches_whole_words(text, expected):
    assert HoldOut(load_pack("cfp"), PAPER_HELD_OUT_LABELS).is_mentioned_in(text) is expected


def test_removes_descriptions_that_mention_held_out_label():
    pack = load_pack("cxr")
    filtered_pack = HoldOut(pack, ["consolidation"]).pack
    assert filtered_pack.labels["bacterial pneumonia"].descriptions == (
        "focal airspace opacity with air bronchograms",
    )
    assert filtered_pack.labels["consolidation"] == pack.labels["consolidation"]
    assert len(pack.labels["bacterial pneumonia"].descriptions) == 2


@pytest.mark.parametrize("modality", BUILT_IN_PACKS)
def test_sampled_texts_never_mention_held_out_label(modality):
    pack, rng = load_pack(modality), np.random.default_rng(0)
    for name in list(pack.labels)[1::4]:
        hold_out = HoldOut(pack, [name])
        for remaining_label in (label for label in pack.labels if not hold_out.covers_label(label)):
            text, _ = sample_text(hold_out.pack, Findings((remaining_label,)), rng)
            assert not hold_out.is_mentioned_in(text), (name, text)


def test_rejects_unknown_label_with_suggestion():
    with pytest.raises(InputError, match=r"'catarct'.*Did you mean 'cataract'"):
        HoldOut(load_pack("cfp"), ["catarct"])


def test_pack_without_labels_treats_names_as_search_terms():
    hold_out = HoldOut(load_pack(None), ["brain tumour"])
    assert hold_out.is_mentioned_in("Two brain tumors.")
    assert not hold_out.is_mentioned_in("A tumour of the liver.")


def test_empty_name_list_excludes_nothing():
    hold_out = HoldOut(load_pack("cfp"), [])
    assert hold_out.pack == load_pack("cfp")
    assert not hold_out.covers_label("cataract")
    assert not hold_out.is_mentioned_in("cataract")
    assert not hold_out.is_mentioned_in("")
