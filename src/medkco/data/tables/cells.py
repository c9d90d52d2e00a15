"""Helpers for string columns whose index is the row number in the source file."""

import json
import re
import unicodedata
from collections.abc import Callable, Iterator, Mapping, Set
from contextlib import contextmanager
from enum import Enum
from functools import partial
from pathlib import PurePath
from typing import Any
from uuid import UUID

import numpy as np
import pandas as pd
from pandas.api.types import infer_dtype, is_scalar

from medkco.errors import InputError

# The missing-value placeholders of R, pandas, databases and Excel, after `normalize_key`.
MISSING_VALUE_KEYS = frozenset({"", "na", "nan", "null"})
# Matches these placeholders and dashes as they are written, if case is ignored.
MISSING_VALUE_PATTERN = "[#<(]?(?:n[./ ]?a[.]?|nan|null)[>!)]?|[-.\N{EN DASH}\N{EM DASH}]+"
# The number of decimal digits that a float stores exactly, by its size in bytes. Excel keeps 15.
_DIGIT_COUNT_BY_FLOAT_SIZE = {4: 7, 8: 15}
# The types, besides the scalars of pandas, whose `str` is their value.
_TEXT_TYPES = (PurePath, UUID, Enum)


class RowError(InputError):
    """A table row is invalid. `add_error_source` adds the table name to the message.

    Args:
        row_number: The row number in the source file.
        cause: The description of the error.
    """

    def __init__(self, row_number: int, cause: str) -> None:
        super().__init__(f"row {row_number}: {cause}")


@contextmanager
def add_error_source(source_name: object) -> Iterator[None]:
    """Convert a `RowError` in the `with` block to an `InputError` prefixed with `source_name`."""
    try:
        yield
    except RowError as error:
        raise InputError(f"{source_name}, {error}") from None


def check_rows(is_invalid: pd.Series, cause: str) -> None:
    """Check that no row is invalid.

    Args:
        is_invalid: A bool mask, indexed by row number.
        cause: The description of the error.

    Raises:
        RowError: For the first invalid row. The message includes the count of further ones.
    """
    if invalid_count := int(is_invalid.sum()):
        if invalid_count > 1:
            cause += f" Other rows with this error: {invalid_count - 1:,}."
        raise RowError(is_invalid.idxmax(), cause)


def normalize_key(text: str) -> str:
    """Return `text` in NFKC form, case-folded and without non-alphanumeric characters."""
    return "".join(filter(str.isalnum, unicodedata.normalize("NFKC", text).casefold()))


def is_missing_value(cell: str) -> bool:
    """Return True if `cell` is empty or a placeholder such as NA."""
    return not cell or re.fullmatch(MISSING_VALUE_PATTERN, cell, re.IGNORECASE) is not None


def map_unique_values(
    column: pd.Series, convert_value: Callable[[Any], Any], dtype: Any = "str"
) -> pd.Series:
    """Map a function over a column, calling it once per unique value.

    Args:
        column: Hashable values, indexed by row number.
        convert_value: The function to apply.
        dtype: The dtype of the result.

    Returns:
        The converted values, with the index of `column`.

    Raises:
        RowError: If `convert_value` raises `InputError`. It reports the value's first row.
    """
    value_indices, unique_values = pd.factorize(column, use_na_sentinel=False)
    converted_values: list[Any] = []
    try:
        for value in unique_values.tolist():
            converted_values.append(convert_value(value))
    except InputError as error:
        row_number = column.index[np.argmax(value_indices == len(converted_values))]
        raise RowError(row_number, str(error)) from None
    return pd.Series(converted_values, dtype=dtype).take(value_indices).set_axis(column.index)


def convert_column_to_text(column: pd.Series) -> pd.Series:
    """Convert a `column` of any dtype to strings, as `convert_cell_to_text` does.

    Raises:
        RowError: For the first cell that cannot be converted.
    """
    if isinstance(column.dtype, pd.StringDtype) or infer_dtype(column) == "string":
        return column.astype("str").fillna("")
    if column.dtype.kind != "O":
        float_size = 4 if column.dtype.kind == "f" and column.dtype.itemsize < 8 else 8
        return map_unique_values(column, partial(convert_cell_to_text, float_size=float_size))
    texts: list[str] = []  # `map_unique_values` cannot hash lists.
    try:
        for cell in column.tolist():
            texts.append(convert_cell_to_text(cell))
    except InputError as error:
        raise RowError(column.index[len(texts)], str(error)) from None
    return pd.Series(texts, column.index, dtype="str")


def convert_cell_to_text(cell: Any, float_size: int = 8) -> str:
    """Convert a value of any type to the text that a delimited file would contain.

    Args:
        cell: The value.
        float_size: The size in bytes, 4 or 8, in which a float was stored.

    Returns:
        "" for a missing value, JSON for a collection, and the decoded text for bytes. A float that
        is too large to be an exact integer is in scientific notation.

    Raises:
        InputError: If `cell` is not UTF-8, or is an object without a text form, such as an image.
    """
    if isinstance(cell, str):
        return str(cell)
    if isinstance(cell, float) and cell.is_integer():
        # Excel stores the id 17 as 17.0, and so does pandas in a column with missing values.
        digit_count = _DIGIT_COUNT_BY_FLOAT_SIZE[float_size]
        return str(int(cell)) if abs(cell) < 10**digit_count else f"{cell:.{digit_count - 1}E}"
    if isinstance(cell, bytes):
        try:
            return cell.decode()
        except UnicodeDecodeError:
            raise InputError("the cell has binary data that is not UTF-8 text.") from None
    if isinstance(cell, Mapping):
        values = {str(key): convert_cell_to_text(value) for key, value in cell.items()}
        return json.dumps(values, ensure_ascii=False)
    if isinstance(cell, list | tuple | Set) or getattr(cell, "ndim", 0) == 1:
        items = [convert_cell_to_text(item) for item in cell]
        return json.dumps(sorted(items) if isinstance(cell, Set) else items, ensure_ascii=False)
    if not isinstance(cell, _TEXT_TYPES) and not is_scalar(cell):
        raise InputError(f"the cell has an object of type {type(cell).__name__}, not text.")
    return "" if pd.isna(cell) else str(cell)
