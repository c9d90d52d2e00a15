import math

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pycocoevalcap.bleu.bleu import Bleu
from pycocoevalcap.cider.cider import Cider
from pycocoevalcap.rouge.rouge import Rouge

from medkco.captioning import text_metrics
from medkco.captioning.text_metrics import score_reports, select_best_constant, tokenize_words


def compute_scores(candidates, references):
    estimates = score_reports(candidates, references, np.zeros(len(candidates)))
    return {name: estimate.value for name, estimate in estimates.items()}


def convert_to_coco_format(texts):
    return {index: [" ".join(words)] for index, words in enumerate(texts)}


def assert_scores_match_coco(candidates, references):
    coco_inputs = convert_to_coco_format(references), convert_to_coco_format(candidates)
    bleu_scores = Bleu(4).compute_score(*coco_inputs, verbose=0)[0]
    expected = {f"bleu_{order}": score for order, score in enumerate(bleu_scores, start=1)}
    expected["rouge_l"] = Rouge().compute_score(*coco_inputs)[0]
    expected["cider_d"] = Cider().compute_score(*coco_inputs)[0]
    scores = compute_scores(candidates, references)
    assert {name: scores[name] for name in expected} == pytest.approx(expected, abs=1e-5)


def build_text_strategy(min_length):
    return st.lists(st.sampled_from("abcd"), min_size=min_length, max_size=12)


@given(st.lists(st.tuples(build_text_strategy(0), build_text_strategy(1)), min_size=1, max_size=8))
def test_scores_match_coco_on_random_texts(pairs):
    assert_scores_match_coco(*zip(*pairs, strict=True))


def test_scores_match_coco_on_real_reports(shared_data):
    reports = sorted(pd.read_csv(shared_data / "text" / "openi-reports.csv")["caption"].dropna())
    references = [tokenize_words(report) for report in reports[:: len(reports) // 300]]
    assert_scores_match_coco(references[1:] + references[:1], references)


def test_scores_match_closed_form_values():
    scores = compute_scores(
        [tokenize_words("no pleural effusion")], [tokenize_words("no large pleural effusion")]
    )
    brevity_penalty = math.exp(1 - 4 / 3)
    assert scores["bleu_1"] == pytest.approx(brevity_penalty)
    assert scores["bleu_2"] == pytest.approx(brevity_penalty * math.sqrt(1 / 2))
    assert scores["rouge_l"] == pytest.approx(2.44 * 0.75 / (0.75 + 1.44))


def test_meteor_matches_stems():
    scores = compute_scores([tokenize_words("small effusions")], [tokenize_words("small effusion")])
    assert scores["meteor_stems"] == pytest.approx(1 - 0.5 * (1 / 2) ** 3)


def test_omits_meteor_without_nltk(monkeypatch):
    monkeypatch.setattr(text_metrics, "find_spec", lambda name: None)
    assert "meteor_stems" not in compute_scores([["a"]], [["a"]])


def test_bootstrap_resamples_patients():
    candidates, references = [["a"]] * 50 + [["b"]] * 50, [["a"]] * 100
    image_level_estimate = score_reports(candidates, references, np.arange(100))["rouge_l"]
    patient_level_estimate = score_reports(candidates, references, np.arange(100) // 50)["rouge_l"]
    assert (
        0.35
        < image_level_estimate.low
        < image_level_estimate.value
        == 0.5
        < image_level_estimate.high
        < 0.65
    )
    assert (patient_level_estimate.low, patient_level_estimate.high) == (0, 1)


def test_tokenization_preserves_decimals_and_compound_words():
    words = tokenize_words("1. T2-weighted: a 2.5 cm Ödem (left),and/or cyst.No mass")
    assert " ".join(words) == "1 t2-weighted a 2.5 cm ödem left and/or cyst no mass"


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("右肺CT见2.5cm结节。", ["右", "肺", "ct", "见", "2.5cm", "结", "节"]),
        ("カテーテルあり、", ["カ", "テ", "ー", "テ", "ル", "あ", "り"]),
        ("ไม่พบ", ["ไ", "ม่", "พ", "บ"]),
        ("फेफड़े सामान्य हैं।", ["फेफड़े", "सामान्य", "हैं"]),
        ("폐 정상", ["폐", "정상"]),
    ],
)
def test_only_unspaced_scripts_are_split_into_characters(text, expected):
    assert tokenize_words(text) == expected


@pytest.mark.parametrize("seed", range(3))
def test_best_constant_has_the_highest_bleu_of_all_references(seed):
    rng = np.random.default_rng(seed)
    references = [list(rng.choice(list("abc"), rng.integers(4, 16))) for _ in range(8)]
    scores = [
        score_reports([candidate] * 8, references, range(8), 0)["bleu_4"].value
        for candidate in references
    ]
    assert select_best_constant(references) == np.argmax(scores)
