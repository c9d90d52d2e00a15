"""Parsing and validation of the cells of a manifest's columns.

Each function takes a string column that is named by its header and indexed by row number. It
returns a column with the same index, or raises `RowError` for the first invalid cell.
"""

import re
import unicodedata
from collections.abc import Callable
from decimal import Decimal

import numpy as np
import pandas as pd

from medkco.data.images.inputs import NO_FRAME
from medkco.data.samples.patient_columns import clear_placeholder_ids
from medkco.data.tables.cells import (
    MISSING_VALUE_PATTERN,
    check_rows,
    is_missing_value,
    map_unique_values,
)
from medkco.data.tables.literals import LITERAL_PREFIX_PATTERN, parse_literal
from medkco.errors import InputError

MAX_CAPTION_LENGTH = 50_000

_PUNCTUATION_PATTERN = r"[!-/:-@\[-`{-~]{1,4}"
_SPREADSHEET_ERROR_PATTERN = r"#(?:(?:REF|VALUE|DIV/0|NUM|SPILL|CALC)!|NAME\?)"
_SCIENTIFIC_NOTATION_PATTERN = r"\d(?:[.,]\d+[Ee]\+?|[Ee]\+)\d{1,3}"


def clear_missing_values(cells: pd.Series) -> pd.Series:
    """Replace placeholders such as NA with "", and reject spreadsheet errors such as #REF!."""
    is_error = cells.str.fullmatch(_SPREADSHEET_ERROR_PATTERN)
    if is_error.any():
        check_rows(is_error, f"'{cells.name}' has the spreadsheet error {cells[is_error].iloc[0]}.")
    return _clear_matches(cells, MISSING_VALUE_PATTERN)


def parse_single_values(cells: pd.Series) -> pd.Series:
    """Parse text of which a row has one value, such as a path. A list of one item is that item."""

    def get_only_item(items: list[str]) -> str:
        if len(items) > 1:
            raise InputError(
                f"'{cells.name}' is a list of {len(items)} values. Use one row for each of them."
            )
        return "".join(items)

    return clear_missing_values(_reduce_lists(cells, get_only_item))


def parse_captions(cells: pd.Series) -> pd.Series:
    """Parse free text. The items of a list are joined by spaces."""
    check_rows(
        cells.str.len() > MAX_CAPTION_LENGTH,
        f"the caption is longer than the limit of {MAX_CAPTION_LENGTH:,} characters.",
    )
    return _normalize_text(clear_missing_values(_reduce_lists(cells, " ".join)))


def parse_names(cells: pd.Series) -> pd.Series:
    """Parse names that are compared for equality, such as those of sources."""
    return _normalize_text(parse_single_values(cells))


def parse_ids(cells: pd.Series) -> pd.Series:
    """Parse patient or study ids. Placeholders become "", and a rounded number is rejected."""
    ids = clear_placeholder_ids(parse_names(cells))
    ids = _map_matches(ids, ids.str.fullmatch(_SCIENTIFIC_NOTATION_PATTERN), _expand_exponent)
    return ids.str.replace(r"^(\d+)\.0$", r"\1", regex=True)


def parse_frames(cells: pd.Series) -> pd.Series:
    """Parse zero-based frame indices to int64, with `NO_FRAME` for a missing value."""
    return map_unique_values(cells, _parse_frame_index, np.int64)


def _parse_frame_index(cell: str) -> int:
    if is_missing_value(cell):
        return NO_FRAME
    text = unicodedata.normalize("NFKC", cell)
    if re.fullmatch(r"-?\d{1,9}(?:\.\d+(?:[Ee]\+?0?\d)?|,0{1,2})?", text):
        index = float(text.replace(",", "."))
        if index.is_integer() and index >= NO_FRAME:
            return int(index)
    raise InputError(f"the frame is '{cell}', but must be a zero-based integer index.")


def _expand_exponent(cell: str) -> str:
    """Return the integer in `cell` if its scientific notation has all digits, as 1.7E+01 does."""
    number = Decimal(cell.replace(",", "."))
    if int(number.as_tuple().exponent) > 0 or number != number.to_integral_value():
        raise InputError(
            f"a spreadsheet has rounded the id to {cell}, or it is stored as a floating-point "
            "number. Export the ids again as text."
        )
    return str(int(number))


def _reduce_lists(cells: pd.Series, reduce_items: Callable[[list[str]], str]) -> pd.Series:
    def reduce_cell(cell: str) -> str:
        literal = parse_literal(cell)
        if literal is None:
            return cell
        if isinstance(literal, dict) or any(map(parse_literal, literal)):
            raise InputError(f"'{cells.name}' contains an object, but must be text: {cell[:80]}")
        return reduce_items([item.strip() for item in literal if item.strip()])

    return _map_matches(cells, cells.str.match(LITERAL_PREFIX_PATTERN), reduce_cell)


def _map_matches(
    cells: pd.Series, mask: pd.Series, convert_cell: Callable[[str], str]
) -> pd.Series:
    return cells.mask(mask, map_unique_values(cells[mask], convert_cell)) if mask.any() else cells


def _clear_matches(cells: pd.Series, pattern: str) -> pd.Series:
    is_match = cells.str.fullmatch(pattern, case=False)
    return cells.mask(is_match, "") if is_match.any() else cells


def _normalize_text(cells: pd.Series) -> pd.Series:
    """Clear cells such as "?", and apply NFC so that decomposed characters compare equal."""
    cells = _clear_matches(cells, _PUNCTUATION_PATTERN)
    return cells if cells.str.isascii().all() else cells.str.normalize("NFC")
