"""Hashing of patient ids and source names, so that they can be matched without being stored."""

import hashlib
import re
import unicodedata

_GROUPED_NUMBER_PATTERN = re.compile(r"\d{1,3}(?:[,.' ]\d{3})+")


def hash_identifier(identifier: str, namespace: str = "patient") -> int:
    """Hash an identifier. Runs and the scan cache store the result, so it must not change.

    Letter case is ignored, as are leading zeros and thousands separators in a number, because
    spreadsheets change them.

    Args:
        identifier: The text to hash.
        namespace: The kind of identifier. Hashes from different namespaces do not match.

    Returns:
        An unsigned 64-bit integer, which is 0 for an empty identifier.
    """
    text = unicodedata.normalize("NFKC", identifier).strip().casefold()
    if _GROUPED_NUMBER_PATTERN.fullmatch(text):
        text = "".join(filter(str.isdecimal, text))
    if text.isdecimal():
        text = text.lstrip("0") or "0"
    return hash_strings(namespace, text) if text else 0


def hash_strings(*strings: str) -> int:
    """Return the first 64 bits of the SHA-256 hash of the exact `strings`."""
    return int.from_bytes(hashlib.sha256(ascii(strings).encode()).digest()[:8])
