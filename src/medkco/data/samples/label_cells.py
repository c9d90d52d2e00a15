"""Parsing of a manifest's label columns, whose cells may be text, lists or objects."""

import re
from functools import partial

import pandas as pd

from medkco.data.samples.findings import STATE_BY_LABEL_COLUMN, require_state
from medkco.data.samples.labels import normalize_label_cell
from medkco.data.samples.values import clear_missing_values
from medkco.data.tables.cells import RowError, is_missing_value, map_unique_values
from medkco.data.tables.literals import parse_literal
from medkco.errors import InputError

_STATE_PATTERN = re.compile(r"-?[01](?:\.\d*)?|true|false", re.IGNORECASE)


def read_label_column(cells: pd.Series, column: str) -> dict[str, pd.Series]:
    """Parse one label column.

    Args:
        cells: Labels in the format of `normalize_label_cell`, or lists of them. In the column
            `labels`, a cell may also be an object with the state of each finding.
        column: "labels", "negative" or "uncertain".

    Returns:
        Normalized cells by label column: `column`, and those for which an object has a finding.

    Raises:
        RowError: If a cell is invalid, or the cells are multi-hot vectors.
    """
    cells = clear_missing_values(cells)
    parsed_cells = map_unique_values(cells, partial(_parse_cell, column), object)
    is_first = ~cells.duplicated()
    _check_not_multi_hot(parsed_cells[is_first], cells[is_first])
    labels_by_cell = dict(zip(cells[is_first].tolist(), parsed_cells[is_first], strict=True))

    def format_labels(name: str, cell: str) -> str:
        return normalize_label_cell(";".join(labels_by_cell[cell].get(name, ())))

    names = dict.fromkeys([column, *(name for entry in labels_by_cell.values() for name in entry)])
    return {name: map_unique_values(cells, partial(format_labels, name)) for name in names}


def _parse_cell(column: str, cell: str) -> dict[str, list[str]]:
    """Return the labels in `cell` by label column."""
    literal = parse_literal(cell)
    if isinstance(literal, dict) and column == "labels":
        states = {label: require_state(label, value) for label, value in literal.items()}
        return {
            name: [label for label, state in states.items() if state == column_state]
            for name, column_state in STATE_BY_LABEL_COLUMN.items()
        }
    if isinstance(literal, list) and not any(map(parse_literal, literal)):
        return {column: [label for label in literal if not is_missing_value(label)]}
    if cell[:1] + cell[-1:] in ("[]", "{}"):
        raise InputError(f"{cell[:80]} is not a list of quoted labels. Use the format a;b.")
    return {column: [cell] if cell else []}


def _check_not_multi_hot(parsed_cells: pd.Series, cells: pd.Series) -> None:
    """Reject a column in which every cell has the same number of finding states, at least two."""
    lengths = set()
    for labels_by_column in parsed_cells[cells != ""]:
        text = " ".join(label for labels in labels_by_column.values() for label in labels)
        items = re.split(r"[\s,;|]+", text)
        if not all(map(_STATE_PATTERN.fullmatch, items)):
            return
        lengths.add(len(items))
    if len(lengths) == 1 and min(lengths) > 1:
        row_number = cells.ne("").idxmax()
        raise RowError(
            row_number,
            f"{cells[row_number][:80]} is a multi-hot vector, which does not name its labels. List "
            "the label names, or use one column per finding.",
        )
