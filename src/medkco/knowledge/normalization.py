"""Label normalization, and searching texts for labels in any variant form."""

import re
import unicodedata
from collections.abc import Iterable

_BRITISH_TO_AMERICAN = {
    "aemi": "emi",
    "centre": "center",
    "colour": "color",
    "disk": "disc",
    "fibre": "fiber",
    "foet": "fet",
    "grey": "gray",
    "haem": "hem",
    "isation": "ization",
    "ised": "ized",
    "naev": "nev",
    "oedem": "edem",
    "oesoph": "esoph",
    "paed": "ped",
    "tumour": "tumor",
}
_BRITISH_PATTERN = re.compile("|".join(_BRITISH_TO_AMERICAN))
# Combining diacritical marks and the soft hyphen.
_DIACRITIC_PATTERN = re.compile("[\u0300-\u036f\u00ad]")
# Words, and the punctuation that is significant in HER2+, <5 mm, ?fracture, 1.5, 1-2 and -1.
_TOKEN_PATTERN = re.compile(r"[^\W_]+|[+<>?]|(?<=\d)[.-](?=\d)|^-(?=\d)")
_PLURAL_SUFFIX_PATTERN = re.compile(r"(?:(?<=ss)|(?<=[cs]h)|(?<=x))es$|(?<=...)(?<![sui])s$")


def normalize_label(name: str) -> str:
    """Compute the lookup key of a label.

    The key ignores case, spacing, diacritics, British spelling, a plural suffix and most
    punctuation.

    Args:
        name: A label name or alias.

    Returns:
        The key. "Hard_Exudates" and "hard exudate" both give "hardexudate".
    """
    key = "".join(_tokenize_text(name)) or name.strip()
    return f"{key[:-3]}y" if key.endswith("ies") else _PLURAL_SUFFIX_PATTERN.sub("", key)


class MentionMatcher:
    """Whole-word search for a set of terms, with the normalization of `normalize_label`.

    Args:
        terms: Words or phrases to search for. Each also matches with the prefix "non".
    """

    def __init__(self, terms: Iterable[str]) -> None:
        alternatives = "|".join(sorted({_build_pattern(normalize_label(term)) for term in terms}))
        # Only Latin letters and digits count as word characters, because some scripts have no
        # spaces between words.
        self._pattern = re.compile(rf"(?<![a-z0-9])(?:non)?(?:{alternatives})(?![a-z0-9])")
        self._has_terms = bool(alternatives)

    def matches_text(self, text: str) -> bool:
        """Return True if `text` contains any of the terms."""
        return self._has_terms and self._pattern.search(" ".join(_tokenize_text(text))) is not None


def normalize_spelling(text: str) -> str:
    """Return `text` case-folded, with American spelling and no diacritics."""
    if not text.isascii():
        decomposed_text = unicodedata.normalize("NFKD", text)
        text = unicodedata.normalize("NFC", _DIACRITIC_PATTERN.sub("", decomposed_text))
    return _BRITISH_PATTERN.sub(lambda match: _BRITISH_TO_AMERICAN[match[0]], text.casefold())


def _tokenize_text(text: str) -> list[str]:
    return _TOKEN_PATTERN.findall(normalize_spelling(text))


def _build_pattern(key: str) -> str:
    """Return a regex for `key` or its plural, with an optional space between characters."""
    character_patterns = [re.escape(character) for character in key]
    if key.endswith("y"):
        character_patterns[-1] = "(?:y|ie)"
    return " ?".join(character_patterns) + "(?:e?s)?"
