"""Tests for training texts and zero-shot prompts."""

from collections import Counter

import numpy as np
import pytest

from medkco.knowledge.loading import BUILT_IN_PACKS, load_pack
from medkco.knowledge.pack import Pack
from medkco.knowledge.prompts import Findings, build_label_prompts, sample_text

LABELS = {
    "cyst": {"stage": 1, "spellings": ["bleb"], "descriptions": ["a dark space", "a thin wall"]},
    "mass": {"stage": 2},
    "scar": {"stage": 1},
    "no scar": {"stage": 1},
    "normal": {"stage": 2, "negative": ["an abnormality"]},
}
PROMPT_PACK = Pack(templates=["scan of {}"], labels=LABELS)
REPORT_PACK = Pack(text_style="report", labels=LABELS)


def count_sampled_texts(pack, findings, sample_count=200):
    """Sample texts and return the frequency of each (text, sorted statements) tuple."""
    rng = np.random.default_rng(0)
    samples = (sample_text(pack, findings, rng) for _ in range(sample_count))
    return Counter((text, tuple(sorted(statements))) for text, statements in samples)


def test_prompt_samples_positive_label_and_description_uniformly():
    text_counts = count_sampled_texts(
        PROMPT_PACK, Findings(("cyst", "mass"), ("normal",), ("scar",)), 4000
    )
    assert {sample: count / 4000 for sample, count in text_counts.items()} == pytest.approx(
        {
            ("scan of mass", (("positive", "mass"),)): 0.5,
            ("scan of cyst", (("positive", "cyst"),)): 0.25,
            ("scan of a dark space", (("positive", "cyst"),)): 0.125,
            ("scan of a thin wall", (("positive", "cyst"),)): 0.125,
        },
        abs=0.03,
    )


@pytest.mark.parametrize(
    ("findings", "expected"),
    [
        (Findings((), ("mass",), ("cyst",)), ("scan of possible cyst", (("uncertain", "cyst"),))),
        (Findings(negative=("cyst",)), ("scan of no cyst", (("negative", "cyst"),))),
        (Findings(negative=("normal",)), ("scan of an abnormality", (("negative", "normal"),))),
        (Findings(negative=("scar",)), ("scan of no scar", (("positive", "no scar"),))),
        (Findings(negative=("no scar",)), ("scan of scar", (("positive", "scar"),))),
    ],
)
def test_prompt_falls_back_to_uncertain_then_negative_label(findings, expected):
    assert set(count_sampled_texts(PROMPT_PACK, findings)) == {expected}


def test_report_states_all_findings_in_random_order():
    text_counts = count_sampled_texts(
        REPORT_PACK, Findings(("mass", "scar"), ("cyst",), ("normal",))
    )
    assert {text for text, _ in text_counts} == {
        "mass. scar. possible normal. no cyst.",
        "scar. mass. possible normal. no cyst.",
    }


def test_report_statements_are_equal_only_for_equivalent_findings():
    def sample_key(**findings):
        text_counts = count_sampled_texts(REPORT_PACK, Findings(**findings), 20)
        (group_key,) = {statements for _, statements in text_counts}
        return group_key

    assert sample_key(positive=("cyst", "mass")) == sample_key(positive=("mass", "cyst"))
    assert sample_key(positive=("no scar",)) == sample_key(negative=("scar",))
    assert len({sample_key(**{polarity: ("cyst",)}) for polarity in Findings._fields}) == 3


@pytest.mark.parametrize(
    ("label", "expected"),
    [
        ("Blebs", ["scan of cyst", "scan of a dark space", "scan of a thin wall"]),
        ("No blebs", ["scan of no cyst"]),
        ("a {0} {} {thing", ["scan of a {0} {} {thing"]),
    ],
)
def test_zero_shot_prompts_for_alias_negation_and_free_text(label, expected):
    assert build_label_prompts(PROMPT_PACK, label) == expected


@pytest.mark.parametrize("modality", BUILT_IN_PACKS)
def test_zero_shot_ensemble_is_bounded_and_includes_every_description(modality):
    pack = load_pack(modality)
    for name, label in pack.labels.items():
        prompts = build_label_prompts(pack, name)
        assert len(prompts) <= 12
        assert all(description in " ".join(prompts) for description in label.descriptions)


@pytest.mark.parametrize("modality", BUILT_IN_PACKS)
def test_zero_shot_prompts_are_subset_of_training_texts(modality):
    pack = load_pack(modality)
    training_texts = {text for text, _ in count_sampled_texts(pack, Findings(("normal",)), 2000)}
    assert training_texts >= set(build_label_prompts(pack, "normal"))
