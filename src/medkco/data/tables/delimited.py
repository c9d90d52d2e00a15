"""Reading of delimited text, such as CSV and TSV."""

import csv
import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from pathlib import Path

import pandas as pd

from medkco.data.tables.cells import RowError, convert_column_to_text
from medkco.data.tables.grid import MAX_HEADER_ROW_NUMBER, build_table, find_header_index
from medkco.data.tables.text_files import open_text

# Matches the start of a cell that a spreadsheet would evaluate as a formula. It allows leading
# apostrophes, so that text which resembles an escaped formula also survives a round trip.
FORMULA_PREFIX_PATTERN = r"'*\s*[=+\-@]"

_DELIMITERS = "\t;,|"
_MAX_HEADER_LENGTH = 10_000
_QUOTED_CELL_PATTERN = re.compile(r' *"((?:[^"]|"")*+)" *')
_IMAGE_SUFFIX_PATTERN = re.compile(r"\.(?:png|jpe?g|tiff?|bmp|dcm|nii(?:\.gz)?)", re.IGNORECASE)


def read_delimited_text(
    path: Path, expected_keys: Sequence[str], encoding: str | None
) -> pd.DataFrame:
    """Read a delimited text file.

    Args:
        path: The file.
        expected_keys: The `normalize_key` of the headers by which the header row is found.
        encoding: The encoding, as in `open_text`.

    Returns:
        String columns, indexed by the row number that a spreadsheet shows.

    Raises:
        InputError: If the file cannot be decoded, or a row is malformed.
    """
    with open_text(path, encoding) as file:
        first_lines = [line[:_MAX_HEADER_LENGTH] for line in islice(file, MAX_HEADER_ROW_NUMBER)]
        first_rows = [re.split(f"[{_DELIMITERS}]", line) for line in first_lines]
        if not first_rows:
            return pd.DataFrame()
        header_index = find_header_index(first_rows, expected_keys)
        delimiter = _detect_delimiter(first_lines[header_index])
        file.seek(0)
        is_plain_tsv = delimiter == "\t" and _is_plain_tsv(islice(file, header_index, None))
        file.seek(0)
        lines = islice(file, header_index, None)
        rows = (
            map(_split_plain_tsv_line, lines)
            if is_plain_tsv
            else _parse_lines(lines, delimiter, header_index + 1)
        )
        table = build_table(rows, header_index + 1)
    headers = _unescape_formulas(convert_column_to_text(table.columns.to_series()))
    return table.apply(_unescape_formulas).set_axis(headers.tolist(), axis="columns")


def _unescape_formulas(cells: pd.Series) -> pd.Series:
    """Remove the apostrophe with which `write_table` and other programs escape a formula."""
    if not cells.str.startswith("'").any():
        return cells
    return cells.mask(cells.str.match(f"'{FORMULA_PREFIX_PATTERN}"), cells.str.slice(1))


def _detect_delimiter(header_line: str) -> str:
    sniffer = csv.Sniffer()
    # The comma has low priority, because it is the most likely to occur inside a header.
    sniffer.preferred = list(_DELIMITERS)
    try:
        return sniffer.sniff(header_line, _DELIMITERS).delimiter
    except csv.Error:  # The table has a single column.
        return ","


def _is_plain_tsv(lines: Iterator[str]) -> bool:
    """Return True if each line is one complete row, so that no quoted cell spans lines or tabs."""
    header_line = next(lines)
    tab_count = header_line.count("\t")
    return '"' not in header_line and all(
        line.count("\t") == tab_count and not (line.startswith("\t") and line.count('"') % 2)
        for line in lines
        if not line.isspace()
    )


def _split_plain_tsv_line(line: str) -> list[str]:
    """Split a line at tabs. A quotation mark is text, unless a pair encloses the whole cell."""
    cells = line.rstrip("\r\n").split("\t") if not line.isspace() else []
    return [
        match[1].replace('""', '"') if (match := _QUOTED_CELL_PATTERN.fullmatch(cell)) else cell
        for cell in cells
    ]


def _parse_lines(lines: Iterable[str], delimiter: str, row_number: int) -> Iterator[list[str]]:
    """Yield the rows, starting with the headers, which have the number `row_number`."""
    last_line = ""

    def track_lines() -> Iterator[str]:
        nonlocal last_line
        for last_line in lines:  # noqa: UP028
            yield last_line

    # Without `strict`, an unmatched quote silently merges all rows up to the next quote.
    reader = csv.reader(track_lines(), delimiter=delimiter, skipinitialspace=True, strict=True)
    min_cell_count, line_number = None, 0
    try:
        for row in reader:
            if reader.line_num > line_number + 1:
                _check_multiline_row(row, delimiter, row_number)
            line_number = reader.line_num
            if min_cell_count is None:
                min_cell_count = max(
                    (index + 1 for index, cell in enumerate(row) if cell), default=0
                )
            elif len(row) < min_cell_count and any(map(str.isalnum, "".join(row))):
                if not last_line.endswith(("\n", "\r")):
                    raise RowError(
                        row_number,
                        f"the file ends after cell {len(row)}, in the middle of this row, so it "
                        "may be truncated. If it is complete, add a line break at its end.",
                    )
                min_cell_count = len(row)  # The writer omits trailing empty cells.
            yield row
            row_number += 1
    except csv.Error as error:
        cause = "a quotation mark is unmatched, or text follows a closing quotation mark."
        if "field limit" in str(error):
            cause = (
                f"a caption or other cell exceeds the limit of {csv.field_size_limit():,} "
                "characters, or a quotation mark is unmatched."
            )
        raise RowError(row_number, cause) from None


def _check_multiline_row(row: list[str], delimiter: str, row_number: int) -> None:
    """Reject a quoted cell that contains other rows, which their image file names reveal."""
    for cell in filter(_IMAGE_SUFFIX_PATTERN.search, row):
        fields = [
            field
            for line in cell.splitlines()[1:]
            if delimiter in line
            for field in line.split(delimiter)
        ]
        if any(" " not in field and _IMAGE_SUFFIX_PATTERN.search(field) for field in fields):
            raise RowError(
                row_number,
                "a quotation mark starts a cell that includes the following rows. Remove it, or "
                'enclose its cell in quotation marks and double it ("").',
            )
