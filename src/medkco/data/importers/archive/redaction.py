"""Removal of names and birth dates from the text of reports. It is no full de-identification."""

import re
import unicodedata
from collections import Counter
from collections.abc import Container, Sequence
from functools import lru_cache

from medkco.data.importers.archive.dates import parse_date
from medkco.data.importers.report_sections import normalize_report_text

_WORD_PATTERN = re.compile(r"[^\W\d_]+")
_NAME = r"(?:[A-Z]\. ?)*[A-Z][\w'-]+(?: (?:[A-Z]\. )?[A-Z][a-z][\w'-]+)?"
_TITLED_NAME_PATTERN = re.compile(rf"\b(?:Dr|Mr|Mrs|Ms|Miss|Prof)\.? {_NAME}")
# In uppercase, a title is also a disease or a modality: DR is diabetic retinopathy. It counts as a
# title only after a verb of communication, before an initial, or before "was notified".
_UPPERCASE_TITLE = r"\b(?:DR|MRS?|MS)\b"
_UPPERCASE_TITLED_NAME_PATTERN = re.compile(
    r"(?P<verb>\b(?i:(?:discuss|review|communicat|report|call|sign|dictat|convey|relay|refer+"
    r"|(?:tele)?phon|verifi|request|order|acknowledg)ed(?: (?:by|via) (?:tele)?phone)?"
    r" (?:with|by|to)|told|notified|informed|paged) )"
    rf"(?:DR\.?|MRS\.?|M[RS]\.) {_NAME}"
    rf"|{_UPPERCASE_TITLE}\.? (?=[A-Z]\. ?[A-Z][\w'-]){_NAME}"
    rf"|{_UPPERCASE_TITLE}\.? {_NAME}"
    r"(?= (?i:(?:was|is|has been) (?:notified|informed|told|paged|called|contacted|aware))\b)"
)
_MONTH_NAME = r"(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]{0,6}\.?"
_NUMBER = r"\d{1,4}(?:st|nd|rd|th)?"
_DATE_PATTERN = re.compile(
    rf"\b(?:{_NUMBER}(?: of |[-/. ] ?)?{_MONTH_NAME}(?: of |[-/., ] ?)?\d{{1,4}}"
    r"|\d{1,4}(?P<separator>[-/ ]|\. ?)\d\d?(?P=separator)\d{1,4}"
    rf"|{_MONTH_NAME}[-/ ]{_NUMBER}[-/, ] ?\d{{2,4}}|\d{{8}})(?!\d)",
    re.IGNORECASE,
)
# The ASCII spellings of letters that are not, or not always, written as their base letter.
_TRANSLITERATIONS = str.maketrans({"ä": "ae", "ö": "oe", "ü": "ue", "å": "aa", "ø": "oe"})
_BASE_LETTERS = str.maketrans(
    {"ø": "o", "ł": "l", "đ": "d", "æ": "ae", "œ": "oe", "\N{LATIN SMALL LETTER DOTLESS I}": "i"}
)
_MIN_LONE_NAME_LENGTH = 3
_MIN_COMMON_WORD_REPORT_COUNT = 20


def redact_captions(
    captions: Sequence[str], names: Sequence[str], birth_dates: Sequence[str]
) -> list[str]:
    """Remove each patient's name and birth date, and any name after a title such as "Dr.".

    A patient may be called Small or Long. So a single word of a name is kept if the captions use
    it as a common word: in lowercase, or in many reports.

    Args:
        captions: The text of each report.
        names: The name of each report's patient, in any order and with any separators, or "".
        birth_dates: The possible ISO birth dates of each report's patient, separated by spaces.

    Returns:
        The redacted captions.
    """
    word_counts = Counter(word for text in captions for word in set(_WORD_PATTERN.findall(text)))
    common_words = {
        word.casefold()
        for word, report_count in word_counts.items()
        if word.islower() or report_count >= _MIN_COMMON_WORD_REPORT_COUNT
    }
    redacted_captions = []
    for caption, name, dates in zip(captions, names, birth_dates, strict=True):
        text = _TITLED_NAME_PATTERN.sub("", unicodedata.normalize("NFC", caption))
        text = _UPPERCASE_TITLED_NAME_PATTERN.sub(r"\g<verb>", text)
        text = _remove_birth_dates(_remove_name(text, name, common_words), dates.split())
        redacted_captions.append(caption if text == caption else normalize_report_text(text))
    return redacted_captions


@lru_cache(maxsize=65_536)
def _compute_word_keys(word: str) -> frozenset[str]:
    """Return the lowercase spellings of `word` without diacritics, such as muller and mueller."""
    spellings = (word.casefold(), word.casefold().translate(_TRANSLITERATIONS))
    return frozenset(
        "".join(filter(str.isalpha, unicodedata.normalize("NFKD", text))).translate(_BASE_LETTERS)
        for text in spellings
    )


def _remove_name(text: str, name: str, common_words: Container[str]) -> str:
    name_words = _WORD_PATTERN.findall(unicodedata.normalize("NFC", name))
    name_keys = {key for word in name_words for key in _compute_word_keys(word)}
    spellings = {
        word for word in _WORD_PATTERN.findall(text) if name_keys & _compute_word_keys(word)
    }
    if not spellings:
        return text

    def redact_match(match: re.Match[str]) -> str:
        words = {word.casefold() for word in _WORD_PATTERN.findall(match[1])}
        words = {word for word in words if len(word) > 1}
        is_name = len(words) > 1 or any(
            len(word) >= _MIN_LONE_NAME_LENGTH and word not in common_words for word in words
        )
        return "" if is_name else match[0]

    word = "|".join(sorted(spellings))
    pattern = rf"\b((?:{word})(?:[ ,^'-]+(?:[A-Z]\. )?(?:{word}))*)(?:'s)?\b"
    return re.sub(pattern, redact_match, text, flags=re.IGNORECASE)


def _remove_birth_dates(text: str, birth_dates: Sequence[str]) -> str:
    # The century is not compared, because a two-digit year does not determine it.
    birth_days = {birth_date[2:] for birth_date in birth_dates}

    def redact_match(match: re.Match[str]) -> str:
        return "" if any(day[2:] in birth_days for day in parse_date(match[0])) else match[0]

    return _DATE_PATTERN.sub(redact_match, text) if birth_dates else text
