"""Construction of a table from the rows of delimited text or of a worksheet."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, islice

import pandas as pd
import pyarrow as pa

from medkco.data.tables.cells import RowError, normalize_key
from medkco.progress import print_notice

MAX_HEADER_ROW_NUMBER = 50
# Rows are converted to Arrow arrays in chunks, to limit the number of Python strings in memory.
CHUNK_ROW_COUNT = 10_000

_TOTAL_KEYS = frozenset({"total", "totals", "grandtotal", "sum"})


def find_header_index(rows: Sequence[Sequence[str]], expected_keys: Sequence[str]) -> int:
    """Return the index of the first row with the most expected headers, preferring non-empty."""
    scores = [
        (len(match_header_keys(row, expected_keys)), any(map(normalize_key, row))) for row in rows
    ]
    return scores.index(max(scores))


def match_header_keys(row: Sequence[str], expected_keys: Sequence[str]) -> list[str]:
    """Return the unique `expected_keys` that are the `normalize_key` of a cell in `row`."""
    keys = set(map(normalize_key, row))
    return [key for key in dict.fromkeys(expected_keys) if key in keys]


def build_table(rows: Iterator[list[str]], header_row_number: int) -> pd.DataFrame:
    """Build a DataFrame of strings, indexed by row number.

    Args:
        rows: The headers, followed by the data rows. A short row is padded. A repetition of the
            headers, as in concatenated files, is treated as an empty row.
        header_row_number: The row number of the headers.

    Raises:
        RowError: If a row has a value beyond the last header.
    """
    headers = next(rows, [])
    column_count, first_row_number = len(headers), header_row_number + 1
    cells = chain.from_iterable(_pad_rows(rows, headers, first_row_number))
    chunk_size, chunks = column_count * CHUNK_ROW_COUNT, []
    while chunk_cells := pa.array(list(islice(cells, chunk_size)), pa.large_string()):
        chunks.append([chunk_cells[index::column_count] for index in range(column_count)])
    columns = [pa.chunked_array(column_chunks) for column_chunks in zip(*chunks, strict=True)]
    table = pd.DataFrame(dict(enumerate(columns)), columns=range(column_count), dtype="str")
    return table.set_axis(headers, axis="columns").set_axis(table.index + first_row_number)


def drop_footer(table: pd.DataFrame, source_name: object) -> pd.DataFrame:
    """Drop the last row of a normalized `table` if it is a totals row or closes a code fence."""
    first_cell, *other_cells = (cell for cell in table.iloc[-1].tolist() if cell)
    has_only_numbers = not any(map(str.isalpha, "".join(other_cells)))
    is_total = normalize_key(first_cell) in _TOTAL_KEYS and has_only_numbers
    if len(table) == 1 or not (is_total or first_cell == "```"):
        return table
    print_notice(f"{source_name}: row {table.index[-1]} ('{first_cell}') is not read as data.")
    return table.iloc[:-1]


def _pad_rows(
    rows: Iterable[list[str]], headers: list[str], first_row_number: int
) -> Iterator[list[str]]:
    column_count = len(headers)
    for row_number, row in enumerate(rows, first_row_number):
        if len(row) > column_count and any(row):
            raise RowError(
                row_number,
                f"more cells ({len(row)}) than headers ({column_count}). Enclose a cell that "
                "contains the delimiter in quotation marks.",
            )
        if len(row) != column_count:
            yield (row + [""] * column_count)[:column_count]
        elif row[1:] == headers[1:] and row[0].lstrip("\ufeff") == headers[0]:
            yield [""] * column_count
        else:
            yield row
