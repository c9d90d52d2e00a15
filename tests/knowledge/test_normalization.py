"""Tests for label normalization and term search."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from medkco.knowledge.normalization import MentionMatcher, normalize_label


@pytest.mark.parametrize(
    ("first_name", "second_name"),
    [
        ("Hard_Exudates", "hard exudate"),
        (" age-related  macular degeneration.", "AgeRelatedMacularDegeneration"),
        ("haemorrhages", "Hemorrhage"),
        ("no oedema", "no edema"),
        ("myelinated nerve fibres", "myelinated nerve fiber"),
        ("ischaemic optic disk", "ischemic optic disc"),
        ("abnormalities", "abnormality"),
        ("masses", "mass"),
        ("Behçet", "behcet"),
        ("stage3", "stage 3"),
        ("stage1.5", "stage 1.5"),
    ],
)
def test_variants_have_equal_keys(first_name, second_name):
    assert normalize_label(first_name) == normalize_label(second_name)


@pytest.mark.parametrize(
    ("first_name", "second_name"),
    [
        ("HER2+", "HER2-"),
        ("<5 mm", ">5 mm"),
        ("?fracture", "fracture"),
        ("1.5", "15"),
        ("grade 1-2", "grade 12"),
        ("-1", "1"),
        ("CRS", "CR"),
        ("*", "-"),
        ("白内障", "青光眼"),
    ],
)
def test_different_names_have_different_keys(first_name, second_name):
    assert normalize_label(first_name) != normalize_label(second_name)


@given(st.lists(st.text("abcehisxy", min_size=1), min_size=1, max_size=4), st.sampled_from("-_ /"))
def test_matcher_ignores_case_and_separators(words, separator):
    variant = separator.join(words).upper()
    assert normalize_label(variant) == normalize_label(" ".join(words))
    assert MentionMatcher([" ".join(words)]).matches_text(f"Known ({variant}), unchanged.")


def test_matcher_supports_scripts_without_spaces():
    assert MentionMatcher(["白内障"]).matches_text("左眼白内障术后")
