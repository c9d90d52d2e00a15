"""BLEU, ROUGE-L and CIDEr-D as defined by the COCO caption benchmark, with one reference each."""

import math
import unicodedata
from collections import Counter
from collections.abc import Iterator, Sequence
from functools import cache
from importlib.util import find_spec
from itertools import chain
from types import SimpleNamespace

import numpy as np
import regex
from numpy.typing import ArrayLike

from medkco.evaluation.metrics.bootstrap import (
    DEFAULT_RESAMPLE_COUNT,
    Estimate,
    FloatArray,
    Resamples,
    bootstrap_statistics,
)

type Words = Sequence[str]
type _Ngram = tuple[str, ...]

_NGRAM_ORDERS = (1, 2, 3, 4)
_ROUGE_BETA = 1.2
_CIDER_SIGMA, _CIDER_SCALE = 6, 10
# The benchmark adds these to BLEU's match and n-gram counts. They matter when a count is zero.
_MATCH_EPSILON, _TOTAL_EPSILON = 1e-15, 1e-9
# Scripts without spaces between words. The last class has Thai, Lao, Khmer and Burmese.
_UNSPACED = r"[\p{Han}\p{Hiragana}\p{Katakana}\p{Tibetan}\p{Yi}\u30fc\p{Line_Break=SA}]"
_WORD_PATTERN = regex.compile(
    rf"[\w&&{_UNSPACED}]\p{{M}}*"
    rf"|[\w--{_UNSPACED}]+(?:(?:[-/']|(?<=\d)[.,](?=\d))[\w--{_UNSPACED}]+)*",
    regex.VERSION1,
)


def tokenize_words(text: str) -> list[str]:
    """Return the lowercase words of `text`. "T2-weighted" and "2.5" are one word each.

    In a script without spaces, such as Chinese or Thai, each character counts as a word.
    """
    return _WORD_PATTERN.findall(unicodedata.normalize("NFKC", text).lower())


def select_best_constant(references: Sequence[Words]) -> int:
    """Return the index of the reference with the highest BLEU-4 as the output for all of them."""

    def list_occurrences(words: Words, order: int) -> list[tuple[_Ngram, int]]:
        counts = _count_ngrams(words, order)
        return [(ngram, rank) for ngram, count in counts.items() for rank in range(count)]

    # A candidate's nth occurrence of an n-gram matches each reference that has n or more.
    lengths = np.array([len(reference) for reference in references])
    log_precisions = []
    for order in _NGRAM_ORDERS:
        occurrences = [list_occurrences(reference, order) for reference in references]
        reference_counts = Counter(chain.from_iterable(occurrences))
        match_counts = np.array(
            [sum(map(reference_counts.__getitem__, keys)) for keys in occurrences]
        )
        log_precisions.append(
            np.log((match_counts + _MATCH_EPSILON) / (lengths - order + 1).clip(1))
        )
    log_brevity_penalties = np.minimum(0, 1 - lengths.mean() / lengths.clip(1))
    return int(np.argmax(log_brevity_penalties + np.mean(log_precisions, axis=0)))


def score_reports(
    candidates: Sequence[Words],
    references: Sequence[Words],
    patient_ids: ArrayLike,
    resample_count: int = DEFAULT_RESAMPLE_COUNT,
) -> dict[str, Estimate]:
    """Score generated reports, with confidence intervals from a bootstrap over patients.

    CIDEr-D's document frequencies are computed once from all references, not per resample.

    Args:
        candidates: The words of each generated report, from `tokenize_words`.
        references: The words of each reference report.
        patient_ids: The patient of each report, shape (reports,).
        resample_count: The number of bootstrap resamples.

    Returns:
        Estimates of `bleu_1` to `bleu_4`, `rouge_l`, `cider_d` and, if NLTK is installed,
        `meteor_stems`.
    """
    pairs = list(zip(candidates, references, strict=True))
    candidate_lengths = np.array([len(candidate) for candidate in candidates])
    reference_lengths = np.array([len(reference) for reference in references])
    comparisons = np.array([list(_compare_ngrams(pairs, order)) for order in _NGRAM_ORDERS])
    match_counts, cosines = comparisons[..., 0], comparisons[..., 1]
    length_penalty = np.exp(-((candidate_lengths - reference_lengths) ** 2) / (2 * _CIDER_SIGMA**2))
    report_scores = {
        "rouge_l": [_compute_rouge_l(*pair) for pair in pairs],
        "cider_d": _CIDER_SCALE * cosines.mean(axis=0) * length_penalty,
    }
    if find_spec("nltk"):
        report_scores["meteor_stems"] = _compute_meteor(pairs)

    def compute_statistics(resamples: Resamples) -> dict[str, FloatArray]:
        means = {name: resamples.compute_mean(scores) for name, scores in report_scores.items()}
        return _compute_bleu(resamples, match_counts, candidate_lengths, reference_lengths) | means

    # All metrics except CIDEr-D are in [0, 1].
    bounded_metrics = {*report_scores, *(f"bleu_{order}" for order in _NGRAM_ORDERS)} - {"cider_d"}
    sample_sizes = dict.fromkeys(bounded_metrics, len(np.unique(patient_ids)))
    return bootstrap_statistics(compute_statistics, patient_ids, resample_count, sample_sizes)


def _compare_ngrams(pairs: list[tuple[Words, Words]], order: int) -> Iterator[tuple[int, float]]:
    """Yield each pair's clipped n-gram match count and clipped TF-IDF cosine similarity."""
    document_frequencies = Counter(
        chain.from_iterable(_count_ngrams(reference, order) for _, reference in pairs)
    )

    def compute_tf_idf(ngram_counts: Counter[_Ngram]) -> dict[_Ngram, float]:
        return {
            ngram: count * math.log(len(pairs) / document_frequencies.get(ngram, 1))
            for ngram, count in ngram_counts.items()
        }

    for candidate, reference in pairs:
        candidate_counts = _count_ngrams(candidate, order)
        reference_counts = _count_ngrams(reference, order)
        clipped_counts = candidate_counts & reference_counts
        if not clipped_counts:
            yield 0, 0.0
            continue
        reference_weights = compute_tf_idf(reference_counts)
        dot_product = sum(
            weight * reference_weights[ngram]
            for ngram, weight in compute_tf_idf(clipped_counts).items()
        )
        candidate_norm = math.hypot(*compute_tf_idf(candidate_counts).values())
        norm_product = candidate_norm * math.hypot(*reference_weights.values())
        yield clipped_counts.total(), dot_product / norm_product if norm_product else 0.0


def _count_ngrams(words: Words, order: int) -> Counter[_Ngram]:
    return Counter(zip(*(words[start:] for start in range(order)), strict=False))


def _compute_bleu(
    resamples: Resamples,
    match_counts: np.ndarray,
    candidate_lengths: np.ndarray,
    reference_lengths: np.ndarray,
) -> dict[str, FloatArray]:
    """Compute corpus-level BLEU, in which counts are summed over reports before dividing."""

    def sum_per_resample(values: np.ndarray) -> FloatArray:
        return resamples.sum_by_bin(np.zeros(len(values), int), 1, values)[0].astype(float)

    length_ratio = sum_per_resample(reference_lengths) / sum_per_resample(candidate_lengths)
    brevity_penalty = np.exp(np.minimum(0, 1 - length_ratio))
    precisions = [
        (sum_per_resample(order_match_counts) + _MATCH_EPSILON)
        / (sum_per_resample((candidate_lengths - order + 1).clip(0)) + _TOTAL_EPSILON)
        for order, order_match_counts in zip(_NGRAM_ORDERS, match_counts, strict=True)
    ]
    return {
        f"bleu_{order}": brevity_penalty * np.prod(precisions[:order], axis=0) ** (1 / order)
        for order in _NGRAM_ORDERS
    }


def _compute_rouge_l(candidate: Words, reference: Words) -> float:
    lcs_length = _compute_lcs_length(candidate, reference)
    if not lcs_length:
        return 0.0
    beta_squared = _ROUGE_BETA**2
    return (1 + beta_squared) * lcs_length / (len(candidate) + beta_squared * len(reference))


def _compute_lcs_length(candidate: Words, reference: Words) -> int:
    """Compute the length of the longest common subsequence with a bit-parallel algorithm.

    One integer encodes a row of the dynamic programming table, with a 0 bit at each increment.
    """
    position_masks: dict[str, int] = {}
    for index, word in enumerate(candidate):
        position_masks[word] = position_masks.get(word, 0) | 1 << index
    row = full_mask = (1 << len(candidate)) - 1
    for word in reference:
        match_mask = row & position_masks.get(word, 0)
        row = ((row + match_mask) | (row - match_mask)) & full_mask
    return len(candidate) - row.bit_count()


def _compute_meteor(pairs: list[tuple[Words, Words]]) -> list[float]:
    """Compute NLTK's METEOR with exact and stem matches only: synonyms require a download."""
    from nltk.stem import PorterStemmer
    from nltk.translate.meteor_score import single_meteor_score

    stemmer = SimpleNamespace(stem=cache(PorterStemmer().stem))
    empty_wordnet = SimpleNamespace(synsets=lambda word: [])
    return [
        single_meteor_score(reference, candidate, stemmer=stemmer, wordnet=empty_wordnet)
        for candidate, reference in pairs
    ]
