"""Selection of manifest rows by `--where` conditions."""

from collections.abc import Sequence

import pandas as pd

from medkco.data.samples.columns import ColumnMapping
from medkco.data.samples.labels import LABEL_COLUMNS, split_labels
from medkco.data.samples.split_columns import find_split_name
from medkco.data.tables.cells import add_error_source, map_unique_values, normalize_key
from medkco.data.tables.conditions import Condition, parse_conditions
from medkco.errors import InputError, format_suggestion
from medkco.progress import print_notice

type Where = str | Sequence[str] | None

# Conditions test the parsed values of these columns, and the cells as written of all others.
_PARSED_COLUMNS = (*LABEL_COLUMNS, "caption", "patient", "split")
_MAX_LISTED_VALUE_COUNT = 8


def filter_rows(
    rows: pd.DataFrame,
    table: pd.DataFrame,
    column_mapping: ColumnMapping,
    where: Where,
    *,
    allow_empty: bool = False,
) -> pd.DataFrame:
    """Select the rows of one manifest that satisfy every condition.

    Args:
        rows: The result of `standardize_rows`.
        table: The result of `read_source` from which `rows` was parsed.
        column_mapping: Maps the headers of `table` to manifest columns.
        where: One or more expressions such as "view == PA". None selects all rows.
        allow_empty: Print a notice instead of raising an error if no row is selected.

    Returns:
        The selected `rows` with their index, so `table.loc[result.index]` has their cells.

    Raises:
        InputError: If an expression is invalid, a column is missing, or no row is selected.
    """
    conditions = parse_conditions(where)
    if not conditions:
        return rows
    source_name = rows["manifest"].iloc[0]
    is_selected, hints = pd.Series(True, rows.index), []
    for condition in conditions:
        column, cells = _find_column(condition.column, rows, table, column_mapping)
        if column == "split":
            condition = condition.map_values(lambda value: find_split_name(value) or value)
        with add_error_source(source_name):
            is_selected &= _evaluate_condition(condition, cells, column in LABEL_COLUMNS)
        hints += _describe_absent_values(condition, cells, column in LABEL_COLUMNS)
    summary = f"{source_name}: --where selects {is_selected.sum():,} of {len(rows):,} rows."
    if not is_selected.any() and not allow_empty:
        raise InputError(" ".join([summary, *hints]))
    print_notice(" ".join([summary, *hints]))
    return rows[is_selected]


def _find_column(
    name: str, rows: pd.DataFrame, table: pd.DataFrame, column_mapping: ColumnMapping
) -> tuple[str | None, pd.Series]:
    """Return the cells of the column `name`, and its manifest column if they are parsed."""
    key = normalize_key(name)
    headers = column_mapping.match_headers(table.columns)
    for column in _PARSED_COLUMNS:
        is_named = key in (column, normalize_key(headers.get(column, column)))
        if is_named and rows[column].ne("").any():
            return column, rows[column]
    header_by_key = {normalize_key(header): header for header in reversed(table.columns)} | headers
    if name in table.columns or key in header_by_key:
        return None, table[name if name in table.columns else header_by_key[key]]
    raise InputError(
        f"--where: there is no column '{name}' in {rows['manifest'].iloc[0]}, only "
        f"{', '.join(table.columns)[:500]}.{format_suggestion(name, table.columns)}"
    )


def _evaluate_condition(condition: Condition, cells: pd.Series, has_labels: bool) -> pd.Series:
    def evaluate_cell(cell: str) -> bool:
        return condition.evaluate(split_labels(cell) if has_labels and cell else [cell])

    return map_unique_values(cells, evaluate_cell, bool)


def _describe_absent_values(condition: Condition, cells: pd.Series, has_labels: bool) -> list[str]:
    """Name the compared values that no cell has, because they may be misspelled."""
    values = cells.value_counts().index.tolist()
    if has_labels:
        values = list(dict.fromkeys(label for cell in values for label in cell.split(";")))
    if not (absent_values := condition.find_absent_values(values)):
        return []
    examples = ", ".join(f"'{value[:40]}'" for value in values[:_MAX_LISTED_VALUE_COUNT])
    absent_list = " or ".join(f"'{value}'" for value in absent_values)
    return [f"No row has {absent_list} in '{condition.column}', whose values include {examples}."]
