"""Tests for matching manifest labels to pack labels."""

from textwrap import dedent

import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

from medkco.errors import InputError
from medkco.knowledge.loading import load_pack
from medkco.knowledge.matching import find_unknown_labels, quote_yaml_string, resolve_labels


def test_resolves_aliases_to_canonical_names():
    row_counts = {"Effusion": 2, "No Finding": 1, "Pleural_Other": 1}
    assert resolve_labels(load_pack("cxr"), row_counts) == {
        "Effusion": "pleural effusion",
        "No Finding": "normal",
        "Pleural_Other": "other pleural abnormality",
    }


def test_unknown_labels_are_merged_by_key_and_sorted_by_row_count():
    row_counts = {"glaucoma": 9, "qqq": 4, "Glacoma": 2, "glacoma": 3}
    assert find_unknown_labels(load_pack("cfp"), row_counts) == [
        ("glacoma", 5, "glaucoma"),
        ("qqq", 4, None),
    ]


def test_error_lists_unknown_labels_with_valid_pack_snippet(tmp_path):
    row_counts = {"glacoma": 1200, "NO": 1, "cataract": 3}
    with pytest.raises(InputError) as error:
        resolve_labels(load_pack("cfp"), row_counts)
    label_list, snippet, instructions = str(error.value).split("\n\n")
    assert "'glacoma' (1,200 rows; nearest known label: 'glaucoma')" in label_list
    assert "'NO' (1 row" in label_list
    assert "medkco draft-pack MANIFEST... --out PACK.yaml --extends cfp" in instructions

    (tmp_path / "custom.yaml").write_text(dedent(snippet).replace("stage:", "stage: 2"))
    expected = {label: label for label in row_counts}
    assert resolve_labels(load_pack(tmp_path / "custom.yaml"), row_counts) == expected


def test_error_truncates_long_list_of_unknown_labels():
    with pytest.raises(InputError, match="5,000 of the labels") as error:
        resolve_labels(load_pack(None), {f"case {index}": 1 for index in range(5000)})
    assert "and 4,900 more" in str(error.value)


@given(st.text())
def test_quoted_string_round_trips_on_one_line(text):
    assert len(quote_yaml_string(text).splitlines()) == 1
    assert yaml.safe_load(quote_yaml_string(text)) == text


@pytest.mark.parametrize(
    ("label", "expected"),
    [
        ("Central serous retinopathy (CSR)", "central serous retinopathy"),
        ("optic disc pallor (odp)", "optic disc pallor"),
        ("branch retinal vein occlusion (old)", None),
        ("neovascularization (no)", None),
    ],
)
def test_only_an_abbreviation_may_follow_a_label(label, expected):
    assert load_pack("cfp").find(label) == expected
