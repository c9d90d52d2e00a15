"""Segmentation of a report into the sentences that describe the image, and into tokens."""

import re
from collections.abc import Iterator
from itertools import pairwise

from medkco.knowledge.labeling.lexicon import ENGLISH_WORDS, FOREIGN_WORDS, OPEN_ENDED_WORDS
from medkco.knowledge.normalization import normalize_spelling

_TOKEN_PATTERN = re.compile(r"[^\W_]+|[,;:?/()+<>&]")
_CONTRACTION_PATTERN = re.compile(r"n['\N{RIGHT SINGLE QUOTATION MARK}]t\b")
_DASH_PATTERN = re.compile(r"\s[-\N{EN DASH}]+\s|--+|\N{EM DASH}")
_SENTENCE_END_PATTERN = re.compile(
    r"""
    [.!](?i:(?<!\bvs.)(?<!\be\.g.)(?<!\bi\.e.)(?<!\bapprox.)(?<!\bposs.)(?<!\bprob.)(?<!\bneg.))
        (?=\s|[A-Za-z]{2})
    | \?(?<=\w.)(?=\s+[A-Z])(?!\s+(?i:no|yes)\W*(?:[.\n]|$))
    | [\n\N{BULLET}]
    """,
    re.VERBOSE,
)
# "Dr" would otherwise match the abbreviation of diabetic retinopathy.
_HONORIFIC_PATTERN = re.compile(
    r"""
    \bDrs?\b\.?(?=\s+[A-Z])
    | (?i:\b(?:discuss|review|communicat|report|call|sign|dictat|convey|refer+|phon|verifi)ed
        \s+(?:with|by|to)\s+drs?\b\.?)
    """,
    re.VERBOSE,
)
_HEADING_PATTERN = re.compile(
    r"""
    (?:^|(?<=[.\n]))[ \t]*(?:
        (?P<context>
            (?:(?:clinical|medical|past\ medical|family|ocular|patient)\ )?
            (?:history|hx|indications?|information|details|question)
            | reason\ for\ [a-z]{1,12} | comparisons? | technique | recommendations? | plan
        )
        | findings?(?:\ and\ impression)? | impression | conclusions? | report | opinion
        | interpretation | results? | summary | assessment | diagnosis
    )[ \t]*:
    | \b(?-i:FINDINGS|IMPRESSION|CONCLUSION|Findings|Impression):
    """,
    re.VERBOSE | re.IGNORECASE,
)
_LIST_ITEM_PATTERN = re.compile(r"[-*]|\d+[.)]\s|[A-Z][a-z]|[A-Za-z ]{3,30}:")
# A shorter line was ended by its author, not by word wrapping.
_MIN_WRAPPED_LINE_LENGTH = 40
_NON_LATIN_LETTER_PATTERN = re.compile(r"[^\W\d_a-zA-Z\u00aa-\u024f\u0391-\u03c9]")
_MIN_NON_LATIN_FRACTION = 0.1


def tokenize_sentence(sentence: str) -> list[str]:
    """Split `sentence` into normalized words and the punctuation marks that affect its meaning."""
    text = _CONTRACTION_PATTERN.sub(" not", normalize_spelling(sentence))
    text = text.replace("(-)", " absent ")
    return _TOKEN_PATTERN.findall(_DASH_PATTERN.sub(",", text))


def split_sentences(report: str) -> list[str]:
    """Return the sentences of `report`, except those under a heading such as "History:"."""
    sentences = []
    for section, is_context, is_last in _split_sections(_HONORIFIC_PATTERN.sub("", report)):
        if is_context and not is_last:
            continue
        text = _unwrap_lines(section.strip())
        ends = [match.end() for match in _SENTENCE_END_PATTERN.finditer(text)]
        spans = list(zip([0, *ends], [*ends, len(text)], strict=True))
        # Without a following heading, only the first sentence is known to belong to the context.
        sentences += [text[start:end].strip() for start, end in spans[is_context:]]
    return list(filter(None, sentences))


def is_english(report: str) -> bool:
    """Return False if the script or the function words of `report` indicate another language."""
    if not report.isascii():
        non_latin_count = len(_NON_LATIN_LETTER_PATTERN.findall(report))
        if non_latin_count > _MIN_NON_LATIN_FRACTION * len(report):
            return False
    words = report.lower().split()
    if FOREIGN_WORDS.isdisjoint(words):
        return True
    return sum(word in ENGLISH_WORDS for word in words) > sum(
        word in FOREIGN_WORDS for word in words
    )


def _split_sections(report: str) -> Iterator[tuple[str, bool, bool]]:
    """Yield each section's text, whether it is clinical context, and whether it is the last."""
    start, is_context = 0, False
    if ":" in report:
        for heading in _HEADING_PATTERN.finditer(report):
            yield report[start : heading.start()], is_context, False
            start, is_context = heading.end(), bool(heading["context"])
    yield report[start:], is_context, True


def _unwrap_lines(text: str) -> str:
    """Replace each line break that is inside a sentence with a space or a comma."""
    lines = [line.strip() for line in text.splitlines()]
    pieces = lines[:1]
    for previous_line, line in pairwise(lines):
        last_word = previous_line.rpartition(" ")[2].lower()
        if last_word in OPEN_ENDED_WORDS or last_word.endswith((",", ":")):
            separator = " "
        elif not line or previous_line.endswith(".") or _LIST_ITEM_PATTERN.match(line):
            separator = "\n"
        else:
            separator = " " if len(previous_line) >= _MIN_WRAPPED_LINE_LENGTH else ", "
        pieces += [separator, line]
    return "".join(pieces)
