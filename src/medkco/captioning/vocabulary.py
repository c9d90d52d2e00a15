"""The captioner's tokenizer. It is saved with the captioner, so it must not contain a name.

Neither frequency nor letter case identifies a name: a clinician may sign every report, in any case.
Pretrained vocabularies contain common names. The default is therefore an allowlist of words.
"""

import re
from collections import Counter
from collections.abc import Mapping
from importlib.resources import files
from itertools import chain

import pandas as pd
from numpy.typing import ArrayLike
from tokenizers import Regex, Tokenizer, decoders, models, normalizers, pre_tokenizers, trainers

from medkco.data.batching.tokens import tokenize_texts
from medkco.knowledge.pack import Pack
from medkco.progress import print_notice

_MIN_PATIENT_COUNT = 3
_MAX_VOCABULARY_SIZE = 8000
_MIN_WORD_COVERAGE = 0.5
_TRUNCATION_SAMPLE_SIZE = 2000
_WORD_PATTERN = r"[^\W\d_]+"
# A run of letters or any other single character, with its leading space. Digits are separate
# pre-tokens, so the vocabulary cannot contain a multi-digit number.
_PRE_TOKEN_PATTERN = rf" ?(?:{_WORD_PATTERN}|\S)"


def load_public_words(pack: Pack) -> set[str]:
    """Return the lowercase words of the built-in word list and of the labels of `pack`."""
    word_list = files(__package__).joinpath("public-words.txt").read_text(encoding="utf-8")
    texts = [line for line in word_list.splitlines() if not line.startswith("#")]
    for name, label in pack.labels.items():
        texts += [name, *label.spellings, *label.mentions, *label.descriptions]
    return set(re.findall(_WORD_PATTERN, " ".join(texts).lower()))


def train_tokenizer(
    reports: pd.Series, patient_ids: ArrayLike, allowed_words: set[str] | None
) -> Tokenizer:
    """Train byte-pair encoding on the words that occur in the reports of at least 3 patients.

    Args:
        reports: The training reports.
        patient_ids: The patient of each report, shape (reports,).
        allowed_words: The only words, in lowercase, that may influence the vocabulary. Other words
            are encoded with their subwords, or as bytes. If None, all words may, names included.

    Returns:
        A tokenizer with padding enabled. It preserves letter case and word spacing.
    """
    patient_counts = _count_patients_per_pre_token(reports, patient_ids)
    frequent_counts = {
        pre_token: count
        for pre_token, count in patient_counts.items()
        if count >= _MIN_PATIENT_COUNT
    }
    tokenizer = Tokenizer(models.BPE())
    splitter = pre_tokenizers.Split(Regex(_PRE_TOKEN_PATTERN), "isolated")
    if allowed_words is None:
        print_notice("With vocabulary=reports, tokenizer.json can contain names from the reports.")
        tokenizer.pre_tokenizer, tokenizer.decoder = splitter, decoders.Fuse()
        alphabet, training_counts = {" ", *"".join(patient_counts)}, frequent_counts
    else:
        # An alphabet of the reports' characters would reveal a name in another script.
        byte_encoder = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)
        tokenizer.pre_tokenizer = pre_tokenizers.Sequence([splitter, byte_encoder])
        tokenizer.decoder = decoders.ByteLevel()
        alphabet = set(pre_tokenizers.ByteLevel.alphabet())
        # Allowed words that the reports lack provide subwords for the words that are not allowed.
        training_counts = {f" {word}": 1 for word in allowed_words} | {
            pre_token: count
            for pre_token, count in frequent_counts.items()
            if _is_allowed(pre_token, allowed_words)
        }
        _warn_of_low_coverage(patient_counts, allowed_words)
    trainer = trainers.BpeTrainer(
        vocab_size=_MAX_VOCABULARY_SIZE, initial_alphabet=sorted(alphabet), show_progress=False
    )
    batches = ([pre_token] * count for pre_token, count in training_counts.items())
    tokenizer.train_from_iterator(batches, trainer)
    tokenizer.normalizer = normalizers.Sequence(
        [normalizers.Prepend(" "), normalizers.Replace(Regex(r"\s+"), " ")]
    )
    tokenizer.enable_padding()
    return tokenizer


def set_max_tokens(tokenizer: Tokenizer, reports: pd.Series, max_tokens: int) -> None:
    """Enable truncation, and print the estimated fraction of truncated reports if it is nonzero.

    Args:
        tokenizer: The tokenizer to modify.
        reports: The training reports, of which a fixed sample is tokenized.
        max_tokens: The truncation length.
    """
    tokenizer.enable_truncation(max_tokens)
    sample = reports.sample(min(len(reports), _TRUNCATION_SAMPLE_SIZE), random_state=0)
    if truncated_count := tokenize_texts(tokenizer, sample).lengths.count(max_tokens):
        print_notice(
            f"About {truncated_count / len(sample):.1%} of the reports are truncated to "
            f"{max_tokens} tokens. To keep more, increase decoder.max_tokens."
        )


def collapse_whitespace(text: str) -> str:
    """Return `text` stripped, with each run of whitespace replaced by one space."""
    return " ".join(text.split())


def _count_patients_per_pre_token(reports: pd.Series, patient_ids: ArrayLike) -> Counter[str]:
    rows = pd.DataFrame({"report": reports, "patient": patient_ids}).drop_duplicates("report")
    pre_tokens_by_patient: dict[object, set[str]] = {}
    for report, patient_id in rows.itertuples(index=False):
        pre_tokens = re.findall(_PRE_TOKEN_PATTERN, f" {collapse_whitespace(report)}")
        pre_tokens_by_patient.setdefault(patient_id, set()).update(pre_tokens)
    return Counter(chain.from_iterable(pre_tokens_by_patient.values()))


def _is_allowed(pre_token: str, allowed_words: set[str]) -> bool:
    """Return True for an allowed word in any letter case, a digit or a punctuation mark."""
    text = pre_token.strip()
    return text.lower() in allowed_words or (text.isascii() and not text.isalpha())


def _warn_of_low_coverage(patient_counts: Mapping[str, int], allowed_words: set[str]) -> None:
    word_counts = {word: count for word, count in patient_counts.items() if word.strip().isalpha()}
    allowed_count = sum(
        count for word, count in word_counts.items() if _is_allowed(word, allowed_words)
    )
    if allowed_count < _MIN_WORD_COVERAGE * sum(word_counts.values()):
        print_notice(
            "Most words of the reports are not in the English word list or the pack, so each takes "
            "several tokens. If the reports are de-identified, set vocabulary=reports."
        )
