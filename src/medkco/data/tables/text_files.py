"""Decoding of text files."""

import gzip
import json
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TextIO

from medkco.errors import InputError

_EXCERPT_BYTE_COUNT = 20


@contextmanager
def open_text(path: Path, encoding: str | None = None) -> Iterator[TextIO]:
    """Open a text file with strict decoding. Legacy encodings are never guessed.

    Args:
        path: The file. It is decompressed if its extension is ".gz".
        encoding: The encoding of a file without a byte order mark, or None for UTF-8.

    Yields:
        A text stream without newline translation.

    Raises:
        InputError: If the `with` block reads bytes that are invalid in the encoding.
    """
    open_file: Callable[..., Any] = gzip.open if path.suffix.lower() == ".gz" else open
    with open_file(path, "rb") as binary_file:
        # This reads the byte order mark. It returns "utf-8" if there is none.
        marked_encoding = json.detect_encoding(binary_file.read(4))
    codec_name = encoding if encoding and marked_encoding == "utf-8" else marked_encoding
    try:
        with open_file(path, "rt", encoding=codec_name, newline="") as file:
            yield file
    except UnicodeDecodeError as error:
        start = max(error.start - _EXCERPT_BYTE_COUNT, 0)
        excerpt = error.object[start : error.end + _EXCERPT_BYTE_COUNT]
        text = excerpt.decode("ascii", "replace").replace("\ufffd", "?")
        raise InputError(
            f"{path} is not {codec_name.upper()} text, near {text!r}. Save it as UTF-8 "
            '("CSV UTF-8" in Excel) or as .xlsx, or name its encoding with --encoding, such as '
            "cp1252 for Western European Windows."
        ) from None


def check_encoding(encoding: str | None) -> None:
    """Raise `InputError` unless `encoding` is None or the name of a text encoding."""
    try:
        "a".encode(encoding or "utf-8")
    except (LookupError, ValueError):
        raise InputError(
            f"'{encoding}' is not a text encoding. Examples are utf-8, cp1252, cp1250, gb18030 "
            "and mac_roman."
        ) from None
