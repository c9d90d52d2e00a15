"""Reading of table files as stripped string columns, indexed by source row number."""

import json
import zlib
from collections import Counter
from collections.abc import Sequence
from itertools import islice
from pathlib import Path
from typing import Any
from zipfile import BadZipFile

import pandas as pd
import pyarrow as pa
from python_calamine import CalamineError

from medkco.data.tables.cells import (
    RowError,
    add_error_source,
    convert_cell_to_text,
    convert_column_to_text,
    normalize_key,
)
from medkco.data.tables.delimited import read_delimited_text
from medkco.data.tables.grid import CHUNK_ROW_COUNT, drop_footer
from medkco.data.tables.text_files import check_encoding, open_text
from medkco.data.tables.workbooks import read_workbook
from medkco.errors import InputError
from medkco.progress import print_notice

_FORMAT_BY_SUFFIX = {
    **dict.fromkeys([".csv", ".tsv", ".txt"], "delimited"),
    **dict.fromkeys([".xlsx", ".xlsm", ".xls"], "workbook"),
    **dict.fromkeys([".jsonl", ".ndjson"], "json lines"),
    ".parquet": "parquet",
}
_READ_ERRORS = (
    *(OSError, EOFError, UnicodeError, zlib.error),
    *(BadZipFile, CalamineError, pa.ArrowException),
)
_WHITESPACE = " \t\r\n\0\xa0\u2009\u200b\u202f\u3000\ufeff"


def read_table(
    path: Path, expected_headers: Sequence[str], encoding: str | None = None
) -> pd.DataFrame:
    """Read a delimited text, Excel, JSON Lines or Parquet file.

    Args:
        path: The file. Its extension selects the format. Text formats may be gzip-compressed.
        expected_headers: In delimited text and Excel files, the row that contains the most of
            these is used as the header row.
        encoding: The encoding of a text format, or None for UTF-8.

    Returns:
        The table as `normalize_table` returns it. The index is the row number in the file:
        zero-based for Parquet and one-based otherwise.

    Raises:
        InputError: If the file is missing, unsupported, undecodable, malformed or empty.
    """
    check_encoding(encoding)
    if not path.exists():
        raise InputError(f"{path} does not exist.")
    if get_table_suffix(path) not in _FORMAT_BY_SUFFIX:
        raise InputError(
            f"{path} is not a table file. Supported extensions: {', '.join(_FORMAT_BY_SUFFIX)}."
        )
    expected_keys = [normalize_key(header) for header in expected_headers]
    try:
        with add_error_source(path):
            table = _read_file(path, expected_keys, encoding)
    except _READ_ERRORS as error:
        raise InputError(f"Cannot read {path}: {error}") from None
    return drop_footer(normalize_table(table, path, expected_headers), path)


def normalize_table(
    table: pd.DataFrame, source_name: object, expected_headers: Sequence[str]
) -> pd.DataFrame:
    """Convert all cells to stripped strings, make the headers unique and drop empty rows.

    Args:
        table: Columns of any dtype.
        source_name: The name of the table, for error messages.
        expected_headers: The headers that must not be duplicated. Other duplicate headers get a
            suffix such as " (2)". Other columns that are not text are dropped with a notice.

    Returns:
        String columns, with "" for a missing value. Each row keeps its index label.

    Raises:
        InputError: If an expected column is duplicated or is not text, or all rows are empty.
    """
    expected_keys = {normalize_key(header) for header in expected_headers}
    header_counts: Counter[str] = Counter()
    columns = {}
    for column_number, (raw_header, raw_cells) in enumerate(table.items(), start=1):
        header = " ".join(convert_cell_to_text(raw_header).strip(_WHITESPACE).split())
        try:
            cells = convert_column_to_text(raw_cells).str.strip(_WHITESPACE)
        except RowError as error:
            message = f"{source_name}, column '{header}', {error}"
            if normalize_key(header) in expected_keys:
                raise InputError(f"{message} Save images as files, and list their paths.") from None
            print_notice(f"{message} The column is ignored.")
            continue
        if not header and cells.eq("").all():
            continue
        header = header or f"column {column_number}"
        key = normalize_key(header)
        if key in expected_keys and key in map(normalize_key, header_counts):
            raise InputError(
                f"{source_name} has a duplicate column '{header}'. Remove or rename one of them."
            )
        header_counts[header] += 1
        occurrence_count = header_counts[header]
        columns[header if occurrence_count == 1 else f"{header} ({occurrence_count})"] = cells
    table = pd.DataFrame(columns, index=table.index)
    is_nonempty = table.ne("").any(axis="columns")
    if not is_nonempty.any():
        raise InputError(f"{source_name} has no rows.")
    return table if is_nonempty.all() else table[is_nonempty]


def reset_row_index(table: pd.DataFrame) -> pd.DataFrame:
    """Return `table` with a zero-based index. Named index levels become columns."""
    level_names = [
        name for name in table.index.names if name is not None and name not in table.columns
    ]
    return table.reset_index(level_names).reset_index(drop=True)


def get_table_suffix(path: Path) -> str:
    """Return the lowercase extension of `path`, ignoring a final ".gz"."""
    return Path(path.name.lower().removesuffix(".gz")).suffix


def _read_file(path: Path, expected_keys: list[str], encoding: str | None) -> pd.DataFrame:
    match _FORMAT_BY_SUFFIX[get_table_suffix(path)]:
        case "delimited":
            return read_delimited_text(path, expected_keys, encoding)
        case "workbook":
            return read_workbook(path, expected_keys)
        case "json lines":
            return _read_json_lines(path, encoding)
        case _:
            # With NumPy dtypes, an int64 column that has a null would be rounded to float64.
            return reset_row_index(pd.read_parquet(path, dtype_backend="pyarrow"))


def _read_json_lines(path: Path, encoding: str | None) -> pd.DataFrame:
    chunks = []
    with open_text(path, encoding) as file:
        numbered_objects = (
            (row_number, _parse_json_object(row_number, line))
            for row_number, line in enumerate(file, start=1)
            if line.strip(_WHITESPACE)
        )
        while object_by_row := dict(islice(numbered_objects, CHUNK_ROW_COUNT)):
            chunk = pd.DataFrame(object_by_row.values(), list(object_by_row), dtype=object)
            chunks.append(chunk.apply(convert_column_to_text))
    return pd.concat(chunks).fillna("") if chunks else pd.DataFrame()


def _parse_json_object(row_number: int, line: str) -> dict[str, Any]:
    try:
        value = json.loads(line.lstrip(_WHITESPACE))
    except (ValueError, RecursionError) as error:
        detail = getattr(error, "msg", error)
        cause = f"not valid JSON ({detail}). Each line must contain one object."
        raise RowError(row_number, cause) from None
    if not isinstance(value, dict):
        cause = 'not a JSON object such as {"image": "a.png", "labels": "drusen"}.'
        raise RowError(row_number, cause)
    return value
