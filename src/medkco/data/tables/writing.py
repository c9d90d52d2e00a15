"""Writing of table files, with protection against spreadsheet formula injection."""

from collections.abc import Callable
from functools import partial
from pathlib import Path

import pandas as pd
import pyarrow as pa
from pandas.api.types import is_numeric_dtype
from pyarrow import csv

from medkco.data.tables.cells import convert_column_to_text
from medkco.data.tables.delimited import FORMULA_PREFIX_PATTERN
from medkco.data.tables.reading import get_table_suffix
from medkco.errors import InputError
from medkco.files import StrPath, check_output_path, write_atomically


def write_table(table: pd.DataFrame, path: StrPath) -> None:
    """Write a table atomically to a new file that only its owner can read.

    Args:
        table: The columns to write. The index is omitted.
        path: The output file. Its extension selects the format.

    Raises:
        InputError: If `check_table_path` rejects `path`, or an .xlsx table exceeds Excel's limits.
    """
    path = Path(path)
    check_table_path(path)
    with write_atomically(path, private=True) as temporary_path:
        _WRITER_BY_SUFFIX[get_table_suffix(path)](table, temporary_path)


def check_table_path(path: Path) -> None:
    """Validate an output path for `write_table`, so that a command can fail before it computes.

    Args:
        path: The output file.

    Raises:
        InputError: If the extension is unsupported or `path` already exists.
    """
    if not path.name.lower().endswith((*_WRITER_BY_SUFFIX, ".csv.gz", ".tsv.gz", ".jsonl.gz")):
        raise InputError(f"{path} must end in one of {', '.join(_WRITER_BY_SUFFIX)}.")
    check_output_path(path, is_file=True)


def _write_delimited_text(table: pd.DataFrame, path: Path, delimiter: str) -> None:
    columns = [
        cells if is_numeric_dtype(cells) else _escape_formulas(convert_column_to_text(cells))
        for _, cells in table.items()
    ]
    headers = _escape_formulas(convert_column_to_text(table.columns.to_series())).tolist()
    arrow_table = pa.table(columns, names=headers)
    with pa.output_stream(path, "gzip" if path.suffix.lower() == ".gz" else None) as file:
        csv.write_csv(arrow_table, file, csv.WriteOptions(delimiter=delimiter))


def _escape_formulas(cells: pd.Series) -> pd.Series:
    """Prefix formula-like cells with an apostrophe, which `read_table` removes."""
    is_signed_number = cells.str.fullmatch(r"[+\-]\d+(?:\.\d+)?")
    is_formula = cells.str.match(FORMULA_PREFIX_PATTERN) & ~is_signed_number
    return cells.mask(is_formula, "'" + cells) if is_formula.any() else cells


def _write_workbook(table: pd.DataFrame, path: Path) -> None:
    import xlsxwriter

    # xlsxwriter leaves its temporary files behind after an error, so they go next to `path`.
    with xlsxwriter.Workbook(path, {"constant_memory": True, "tmpdir": path.parent}) as workbook:
        sheet = workbook.add_worksheet()
        # Even with `strings_to_formulas` disabled, `write` stores a string like {=A1} as a formula.
        sheet.add_write_handler(str, type(sheet).write_string)
        headers = list(map(str, table.columns))
        cells = table.astype(object).where(table.notna() & table.ne(""), None)
        for row_index, row in enumerate([headers, *cells.to_numpy().tolist()]):
            error_code = sheet.write_row(row_index, 0, row)
            if error_code:
                raise InputError(
                    f"Row {row_index + 1:,} exceeds Excel's limit of 1,048,576 rows or 32,767 "
                    "characters per cell. Write a .csv file instead."
                )


_WRITER_BY_SUFFIX: dict[str, Callable[[pd.DataFrame, Path], None]] = {
    ".csv": partial(_write_delimited_text, delimiter=","),
    ".tsv": partial(_write_delimited_text, delimiter="\t"),
    ".xlsx": _write_workbook,
    ".jsonl": partial(pd.DataFrame.to_json, orient="records", lines=True, force_ascii=False),
    ".parquet": partial(pd.DataFrame.to_parquet, index=False),
}
