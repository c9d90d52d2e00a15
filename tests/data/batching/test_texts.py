"""Tests for text sampling, positive groups and negative masks."""

import numpy as np
import pandas as pd
import pytest

from medkco.data.audit.training_samples import prepare_study_column
from medkco.data.batching.pairs import Pairs
from medkco.data.batching.texts import TextSampler
from medkco.errors import InputError
from medkco.knowledge.pack import Pack
from medkco.settings.recipes import resolve_settings
from medkco.training.pretraining.planning import build_text_sampler

LABELS = {name: {"stage": 1} for name in ("normal", "cyst", "no cyst", "mass", "hole")}


def build_pairs(labels, captions=None, images=None):
    rows = pd.DataFrame({"labels": labels, "caption": captions or ""})
    empty_columns = dict.fromkeys(["negative", "uncertain", "source", "manifest"], "")
    return Pairs.from_rows(rows.assign(image=images or rows.index, frame=-1, **empty_columns))


def sample_batch(labels, captions=None, style="prompt", seed=0, images=None, **options):
    """Sample the texts of a batch of all pairs: the label pairs, then the caption pairs."""
    pairs = build_pairs(labels, captions, images)
    text_sampler = TextSampler(pairs, Pack(labels=LABELS, text_style=style), **options)
    captions = pairs.rows["caption"].take(pairs.row_indices).tolist()
    return text_sampler.sample_texts(np.arange(len(pairs)), captions, np.random.default_rng(seed))


def test_all_texts_are_negatives_by_default():
    assert sample_batch(["normal", "no cyst", "cyst"]).negative_mask.all()


def test_refuted_only_masks_texts_consistent_with_labels():
    batch = sample_batch(
        ["normal", "no cyst", "cyst", ""], ["", "", "dark", "bright"], refuted_only=True
    )
    assert batch.texts == ["normal", "no cyst", "cyst", "dark", "bright"]
    assert batch.negative_mask.astype(int).tolist() == [
        [0, 0, 1, 1, 1],
        [0, 0, 1, 1, 1],
        [1, 1, 0, 0, 1],
        [1, 1, 0, 0, 1],
        [1, 1, 1, 1, 0],
    ]


def test_labels_are_merged_across_rows_of_one_image():
    batch = sample_batch(["cyst", "mass", "hole"], images=["a", "a", "b"], refuted_only=True)
    assert batch.negative_mask.astype(int).tolist() == [[0, 0, 1], [0, 0, 1], [1, 1, 0]]


def test_one_refuted_statement_makes_report_a_negative():
    batch = sample_batch(["cyst", "cyst;mass", "hole"], style="report", refuted_only=True)
    assert batch.negative_mask.astype(int).tolist() == [[0, 1, 1], [0, 0, 1], [1, 1, 0]]


def test_unseen_labels_are_negatives_for_normal_images_only():
    options = {"unseen_labels": ["hole"], "unseen_negative_count": 2}
    batch = sample_batch(["cyst", "normal", "no cyst", "normal;mass"], **options)
    assert batch.texts[4:] == ["hole", "hole"]
    assert batch.negative_mask[:, 4:].T.tolist() == [[False, True, False, False]] * 2
    assert sample_batch(["cyst", "mass"], **options).texts == ["cyst", "mass"]


def test_one_finding_limits_report_to_one_positive_label():
    def sample_reports(**options):
        return {
            sample_batch(["cyst;mass"], None, "report", seed, **options).texts[0]
            for seed in range(20)
        }

    assert sample_reports() == {"cyst. mass.", "mass. cyst."}
    assert sample_reports(one_finding=True) == {"cyst.", "mass."}


def test_caption_equal_to_label_name_joins_label_group():
    assert sample_batch(["cyst", "mass"], ["a cyst", "cyst"]).group_ids.tolist() == [0, 1, 2, 0]


def test_caption_equal_to_label_alias_is_checked_as_label():
    batch = sample_batch(["cyst", "cyst", "mass"], ["Cysts", "", ""], refuted_only=True)
    assert batch.negative_mask[:, 3].tolist() == [False, False, True, False]


def test_unseen_negatives_exclude_held_out_labels():
    pack, overrides = Pack(labels=LABELS), {"data.hold_out": "hole"}
    text_sampler = build_text_sampler(
        build_pairs(["normal", "cyst"]), pack, resolve_settings(overrides, pack)
    )
    batch = text_sampler.sample_texts(np.arange(2), ["", ""], np.random.default_rng(0))
    assert batch.texts == ["normal", "cyst", *["mass"] * 8]


@pytest.mark.parametrize("use_studies", [True, False])
def test_texts_of_a_study_are_not_negatives_for_its_images(use_studies):
    rows = pd.DataFrame(
        {
            "image": [*"abcdef"],
            "caption": ["front", "side", "side", "other", "third", "fourth"],
            "study": ["1", "1", "2", "2", "", ""],
        }
    )
    empty_columns = ["labels", "negative", "uncertain", "source", "manifest"]
    rows = rows.assign(frame=-1, **dict.fromkeys(empty_columns, ""))
    text_sampler = TextSampler(Pairs.from_rows(prepare_study_column(rows, use_studies)), Pack())
    batch = text_sampler.sample_texts(np.arange(6), list(rows["caption"]), np.random.default_rng(0))
    expected_mask = np.ones((6, 6), bool)
    # Both studies have the text "side".
    expected_mask[:2, :3] = expected_mask[2:4, 1:4] = not use_studies
    assert batch.negative_mask.tolist() == expected_mask.tolist()


def test_rejects_a_cohort_name_as_study_unless_patient_ids_divide_it():
    rows = pd.DataFrame({"image": map(str, range(30)), "study": "AREDS"})
    with pytest.raises(InputError, match="'AREDS' has 30 of the 30 image files"):
        prepare_study_column(rows, use_studies=True)
    assert "study" in prepare_study_column(rows.assign(patient=rows["image"]), use_studies=True)
