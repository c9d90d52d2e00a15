"""Printing of results to standard output."""

import json
from collections.abc import Iterable, Sequence
from typing import Any


def print_json(value: Any) -> None:
    """Print `value` as indented JSON.

    Args:
        value: A JSON-serializable object.

    Raises:
        ValueError: If `value` contains NaN or infinity, which JSON cannot represent.
    """
    print(json.dumps(value, indent=2, allow_nan=False))


def print_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Print an aligned plain-text table, without truncating it to the terminal width.

    Args:
        header: The column names.
        rows: The values of each row. Integers get thousands separators, and a column is
            right-aligned if its first value is an integer.
    """
    rows = list(rows)
    is_numeric = [isinstance(value, int) for value in rows[0]] if rows else [False] * len(header)
    formatted_rows = [list(header), *([_format_value(value) for value in row] for row in rows)]
    column_widths = [max(map(len, column)) for column in zip(*formatted_rows, strict=True)]
    for row in formatted_rows:
        padded_values = [
            value.rjust(width) if is_right_aligned else value.ljust(width)
            for value, width, is_right_aligned in zip(row, column_widths, is_numeric, strict=True)
        ]
        print("  ".join(padded_values).rstrip())


def _format_value(value: object) -> str:
    return f"{value:,}" if isinstance(value, int) else str(value)
