"""Reading of Excel workbooks."""

import re
import zipfile
from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import islice
from pathlib import Path
from typing import IO

import pandas as pd
from python_calamine import CalamineSheet, CalamineWorkbook, CellError

from medkco.data.tables.cells import convert_cell_to_text
from medkco.data.tables.grid import (
    MAX_HEADER_ROW_NUMBER,
    build_table,
    find_header_index,
    match_header_keys,
)
from medkco.errors import InputError
from medkco.progress import print_notice

# calamine allocates 32 bytes for each cell of the rectangle around a sheet's values.
_MAX_EMPTY_CELL_COUNT = 4_000_000
_MAX_EMPTY_CELLS_PER_VALUE = 20
_SHEET_PATH_PATTERN = re.compile(r"xl/worksheets/[^/]+\.xml", re.IGNORECASE)
# The start tag of a cell that has content, with its column letters and its row number.
_CELL_PATTERN = re.compile(
    rb"""<(?:\w+:)?c\s(?:[^<>]*?\s)?r=["']([A-Z]{1,3})(\d{1,7})["'][^<>]*(?<!/)>(?!</)"""
)
_XML_CHUNK_SIZE = 2**22
_MAX_TAG_LENGTH = 1000


def read_workbook(path: Path, expected_keys: Sequence[str]) -> pd.DataFrame:
    """Read the sheet of a workbook that has the expected headers.

    Args:
        path: The file.
        expected_keys: The `normalize_key` of the expected headers, the most important first.

    Returns:
        String columns, indexed by the row number in the sheet.

    Raises:
        InputError: If several sheets contain a table, or a value lies far outside the table.
    """
    _check_sheet_extents(path)
    with CalamineWorkbook.from_path(path) as workbook:
        sheets = [
            workbook.get_sheet_by_name(name, load_merged_cells=True)
            for name in workbook.sheet_names
        ]
    header_indices, header_keys = {}, {}
    for sheet in sheets:
        if sheet.end:
            first_rows = list(islice(_iterate_rows(sheet), MAX_HEADER_ROW_NUMBER))
            header_index = header_indices[sheet] = find_header_index(first_rows, expected_keys)
            has_data = header_index < sheet.end[0]
            header_keys[sheet] = (
                match_header_keys(first_rows[header_index], expected_keys) * has_data
            )
    if not header_keys:
        return pd.DataFrame()
    sheet = _select_sheet(header_keys, path)
    header_index = header_indices[sheet]
    return build_table(islice(_iterate_rows(sheet), header_index, None), header_index + 1)


def _select_sheet(header_keys: dict[CalamineSheet, list[str]], path: Path) -> CalamineSheet:
    """Return the sheet with the most expected headers, if the other sheets are only notes."""
    best_sheet = max(header_keys, key=lambda sheet: len(header_keys[sheet]))
    table_names = [
        sheet.name
        for sheet, keys in header_keys.items()
        if len(keys) > 1 or (keys and keys[0] == header_keys[best_sheet][0])
    ]
    if len(table_names) > 1:
        raise InputError(
            f"{path} has a table on each of the sheets {', '.join(table_names)}. "
            "Merge them into one sheet, or save each as a separate file."
        )
    if len(header_keys) > 1:
        print_notice(f"Reading only the sheet '{best_sheet.name}' of {path}.")
    return best_sheet


def _iterate_rows(sheet: CalamineSheet) -> Iterator[list[str]]:
    """Yield the rows from cell A1. A vertically merged cell is copied to each of its rows."""
    assert sheet.start is not None
    merges_by_top = defaultdict(list)
    for (top, left), (bottom, _) in sheet.merged_cell_ranges:
        merges_by_top[top].append((left, bottom))
    merged_values: dict[int, tuple[int, str]] = {}
    left_padding = [""] * sheet.start[1]
    cell_rows: Iterator[Sequence[object]] = sheet.iter_rows(preserve_errors=True)
    for row_index, cells in enumerate(cell_rows):
        row = left_padding + [
            cell.value if isinstance(cell, CellError) else convert_cell_to_text(cell)
            for cell in cells
        ]
        for left, (bottom, value) in merged_values.items():
            if row_index <= bottom:
                row[left] = value
        for left, bottom in merges_by_top.get(row_index, ()):
            if left < len(row):
                merged_values[left] = bottom, row[left]
        yield row


def _check_sheet_extents(path: Path) -> None:
    """Reject an .xlsx file whose values span a huge and almost empty rectangle."""
    if not zipfile.is_zipfile(path):
        return
    empty_cell_count = 0
    with zipfile.ZipFile(path) as archive:
        for name in filter(_SHEET_PATH_PATTERN.fullmatch, archive.namelist()):
            with archive.open(name) as file:
                last_column, last_row_number, value_count = _measure_sheet(file)
            column_count = sum(
                26**power * (ord(letter) - ord("A") + 1)
                for power, letter in enumerate(reversed(last_column))
            )
            allowance = value_count * _MAX_EMPTY_CELLS_PER_VALUE
            empty_cell_count += max(column_count * last_row_number - allowance, 0)
            if empty_cell_count > _MAX_EMPTY_CELL_COUNT:
                raise InputError(
                    f"{path} has a sheet with only {value_count:,} values, which extend to column "
                    f"{last_column} and row {last_row_number}. Delete the stray cells outside the "
                    "table, or copy the table to a new workbook."
                )


def _measure_sheet(file: IO[bytes]) -> tuple[str, int, int]:
    """Return the last column, the last row number and the count of the values in a sheet's XML."""
    columns, last_row_number, value_count, remainder = {b""}, 0, 0, b""
    while chunk := file.read(_XML_CHUNK_SIZE):
        # The chunks overlap, so that no tag is split. A few values are counted twice.
        if cells := _CELL_PATTERN.findall(remainder + chunk):
            chunk_columns, row_numbers = zip(*cells, strict=True)
            columns.update(chunk_columns)
            last_row_number = max(last_row_number, *map(int, set(row_numbers)))
            value_count += len(cells)
        remainder = chunk[-_MAX_TAG_LENGTH:]
    last_column = max(columns, key=lambda letters: (len(letters), letters))
    return last_column.decode(), last_row_number, value_count
