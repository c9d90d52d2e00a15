"""Detection of terms in a sentence, as written or with their words separated or reordered."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache
from itertools import accumulate
from typing import NamedTuple

from medkco.knowledge.labeling.lexicon import (
    AFFIRMING_WORDS,
    COPULAS,
    LINKING_WORDS,
    OPEN_ENDED_WORDS,
    PREPOSITIONS,
    VERBS,
)
from medkco.knowledge.labeling.sentences import tokenize_sentence
from medkco.knowledge.normalization import normalize_label

_SUFFIX_PATTERN = re.compile(r"(?<=....)(?:e?ment|osity|ous|ing|ed|al|ar|um|ic|(?<![tpf]r)a|[ey])$")
_LATIN_PLURALS = {"is": "es", "ax": "aces", "ex": "ices", "us": "i", "um": "a", "a": "ae"}
_MIN_LATIN_WORD_LENGTH = 5
_MAX_GAP_LENGTH = 8

# Each token between the two parts of a term is encoded as one character by `_classify_token`.
_LINKED_GAP_PATTERN = re.compile(
    r"""
    [lv]*                               # "heart size is mildly enlarged"
    | l*(?:[,&][lw]{1,3})+v[lv]*        # "heart and mediastinum are enlarged"
    | l*v[lv]*[,&]l+                    # "heart is stable and mildly enlarged"
    """,
    re.VERBOSE,
)
_COORDINATED_GAP_PATTERN = re.compile(
    r"""
    (?:,[lw]{1,2})*,?&+[lw]{1,2}        # "hard and soft exudates"
    | w(?:,w)*,?&+                      # "pleural effusion or thickening"
    """,
    re.VERBOSE,
)
_DIFFERENTIAL_GAP_PATTERN = re.compile(r"(?:or|and / or|versus|vs)(?: \w+){0,2}")


class Mention(NamedTuple):
    """An occurrence of a term in a sentence.

    Attributes:
        start: Index of its first token. For a term in two parts, the span is that of the part to
            which cues apply: the predicate of "heart is not enlarged", or the head of "no mass in
            the lung".
        end: Index after its last token.
        term: The term, as passed to `TermFinder`.
    """

    start: int
    end: int
    term: str


class _Split(NamedTuple):
    """A term in two parts.

    Attributes:
        term: The term.
        first_key: The key of the first part if the parts are in their original order, else None.
        is_differential: Whether the term has the form "A or B".
    """

    term: str
    first_key: str | None
    is_differential: bool = False


class TermFinder:
    """Finds terms regardless of case, spacing, hyphens, British spelling and plurals.

    A term of several words is also found in two parts, in either order and with other suffixes, if
    only linking words or a coordination separate them. "enlarged heart" matches "the heart is
    mildly enlarged" and "enlargement of the heart". "A or B" also matches "B versus mild A".

    Args:
        terms: The words or phrases to find. Of equivalent terms, the first is reported.
    """

    def __init__(self, terms: Iterable[str]) -> None:
        self._term_by_key: dict[str, str] = {}
        self._splits: dict[str, dict[str, _Split]] = defaultdict(dict)
        for term in terms:
            if tokens := tokenize_sentence(term):
                self._add_term(term, tokens)
        self._key_prefixes = {prefix for key in self._term_by_key for prefix in accumulate(key)}
        self._part_prefixes = {prefix for part in self._splits for prefix in accumulate(part)}

    def find_mentions(self, tokens: Sequence[str]) -> list[Mention]:
        """Return the mentions in a tokenized sentence, in order, without those inside another."""
        keys = list(map(_normalize_token, tokens))
        mentions = list(self._find_contiguous(keys))
        mention_by_index = {
            index: mention for mention in mentions for index in range(mention.start, mention.end)
        }
        covered_mentions = set()
        for first, second, split in self._find_split(tokens, keys):
            is_coordinated = split.first_key is not None
            indices = {*first, *second}
            overlaps = {mention_by_index[index] for index in indices if index in mention_by_index}
            contained = {
                mention
                for mention in overlaps
                if indices.issuperset(range(mention.start, mention.end))
            }
            is_duplicate = any(mention.end - mention.start == len(indices) for mention in contained)
            if not is_duplicate and (is_coordinated or contained == overlaps):
                covered_mentions |= contained
                gap = tokens[first.stop : second.start]
                is_complement = not PREPOSITIONS.isdisjoint(gap) and "not" not in gap
                span = first if is_complement else second
                mentions.append(Mention(span.start, span.stop, split.term))
        return sorted(set(mentions) - covered_mentions)

    def _add_term(self, term: str, tokens: list[str]) -> None:
        keys = tuple(map(_normalize_token, tokens))
        stems = tuple(map(_stem_token, tokens))
        for last_token in (tokens[-1], *_build_latin_plurals(tokens[-1])):
            self._term_by_key.setdefault("".join(keys[:-1]) + _normalize_token(last_token), term)
        if "or" in tokens:
            index = tokens.index("or")
            first, second = "".join(stems[:index]), "".join(stems[index + 1 :])
            self._splits[first][second] = self._splits[second][first] = _Split(term, None, True)
        if not all(token.isalnum() and token not in OPEN_ENDED_WORDS - {"to"} for token in tokens):
            return
        for index in range(1, len(tokens)):
            first, second = "".join(stems[:index]), "".join(stems[index:])
            self._splits[first].setdefault(second, _Split(term, "".join(keys[:index])))
            self._splits[second].setdefault(first, _Split(term, None))

    def _find_contiguous(self, keys: list[str]) -> Iterator[Mention]:
        """Yield the longest term at each index that no earlier mention contains."""
        longest_mentions = {
            start: Mention(start, end, self._term_by_key[key])
            for start, end, key in _match_prefixes(keys, self._key_prefixes)
            if key in self._term_by_key and not _ends_inside_phrase(keys, end)
        }
        previous_end = 0
        for mention in longest_mentions.values():
            if mention.end > previous_end:
                previous_end = mention.end
                yield mention

    def _find_split(
        self, tokens: Sequence[str], keys: list[str]
    ) -> Iterator[tuple[range, range, _Split]]:
        """Yield the token indices of both parts. `first_key` is None unless they coordinate."""
        parts = list(self._find_parts(list(map(_stem_token, tokens))))
        for part_index, (first, first_stem) in enumerate(parts):
            splits = self._splits[first_stem]
            for second_index in range(part_index + 1, len(parts)):
                second, second_stem = parts[second_index]
                if second.start > first.stop + _MAX_GAP_LENGTH:
                    break
                if tokens[first.start] == "change":  # "Change in X" is not the term "X changes".
                    break
                if second.start < first.stop or not (split := splits.get(second_stem)):
                    continue
                gap = "".join(map(_classify_token, tokens[first.stop : second.start]))
                is_unchanged = split.first_key == "".join(keys[first.start : first.stop])
                if split.is_differential:
                    text = " ".join(tokens[first.stop : second.start])
                    if _DIFFERENTIAL_GAP_PATTERN.fullmatch(text):
                        whole_term = range(first.start, second.stop)
                        yield whole_term, whole_term, split
                elif is_unchanged and _COORDINATED_GAP_PATTERN.fullmatch(gap):
                    yield first, second, split
                elif _LINKED_GAP_PATTERN.fullmatch(gap):
                    yield first, second, split._replace(first_key=None)

    def _find_parts(self, stems: list[str]) -> Iterator[tuple[range, str]]:
        for start, end, part in _match_prefixes(stems, self._part_prefixes):
            if part in self._splits:
                yield range(start, end), part


def _match_prefixes(keys: list[str], prefixes: set[str]) -> Iterator[tuple[int, int, str]]:
    """Yield the start, end and concatenation of each run of `keys` that is in `prefixes`."""
    for start in [index for index, key in enumerate(keys) if key in prefixes]:
        joined_keys = ""
        for end in range(start + 1, len(keys) + 1):
            joined_keys += keys[end - 1]
            if joined_keys not in prefixes:
                break
            yield start, end, joined_keys


def _ends_inside_phrase(keys: list[str], end: int) -> bool:
    """Return True for the term "drusen, large" in "drusen, large hemorrhage"."""
    if keys[end - 2 : end - 1] != [","] or keys[end - 1] not in AFFIRMING_WORDS:
        return False
    return end < len(keys) and _classify_token(keys[end]) == "w" and keys[end] != "cannot"


@lru_cache(maxsize=2**16)
def _normalize_token(token: str) -> str:
    return normalize_label(token)


@lru_cache(maxsize=2**16)
def _stem_token(token: str) -> str:
    """Return a stem that is equal for "enlarged" and "enlargement", or "retina" and "retinal"."""
    return _SUFFIX_PATTERN.sub("", _normalize_token(token))


def _build_latin_plurals(token: str) -> list[str]:
    return [
        token.removesuffix(singular) + plural
        for singular, plural in _LATIN_PLURALS.items()
        if token.endswith(singular) and len(token) >= _MIN_LATIN_WORD_LENGTH
    ]


def _classify_token(token: str) -> str:
    """Return "v" (verb), "l" (linking word), "&" (conjunction), "," , "w" (word) or "x"."""
    if token in COPULAS or token == "within":
        return "v"
    if token in LINKING_WORDS or (token.endswith("ly") and not token.endswith(("galy", "maly"))):
        return "l"
    if token in ("and", "or", "nor", "/", "&"):
        return "&"
    if token == ",":
        return ","
    return "w" if token.isalnum() and token not in VERBS and token not in OPEN_ENDED_WORDS else "x"
