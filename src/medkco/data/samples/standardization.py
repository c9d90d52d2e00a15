"""Conversion of a table with any headers to the standard columns of a manifest."""

from pathlib import Path

import pandas as pd

from medkco.data.samples.columns import MANIFEST_COLUMNS, ColumnMapping
from medkco.data.samples.findings import detect_finding_columns, read_findings
from medkco.data.samples.label_cells import read_label_column
from medkco.data.samples.labels import LABEL_COLUMNS, normalize_label_cell
from medkco.data.samples.paths import make_paths_absolute
from medkco.data.samples.patient_columns import check_patient_column, detect_patient_column
from medkco.data.samples.split_columns import (
    check_train_only_split,
    detect_splits,
    drop_split_columns,
    read_split_column,
    remove_split_names,
)
from medkco.data.samples.values import (
    clear_missing_values,
    parse_captions,
    parse_frames,
    parse_ids,
    parse_names,
    parse_single_values,
)
from medkco.data.tables.cells import add_error_source, check_rows, map_unique_values, normalize_key
from medkco.errors import InputError
from medkco.progress import print_notice

# Text under a second accepted header of these columns would be lost if that header were ignored.
_TEXT_COLUMNS = ("labels", "negative", "caption")


def standardize_rows(
    table: pd.DataFrame, source_name: str, column_mapping: ColumnMapping, image_root: Path
) -> pd.DataFrame:
    """Parse and validate the columns of one manifest.

    Args:
        table: The result of `read_source`.
        source_name: The value of the `manifest` column, also used in messages.
        column_mapping: Maps the headers of `table` to manifest columns.
        image_root: The base directory of relative image paths.

    Returns:
        The columns that `read_manifest` documents, with the index of `table`.

    Raises:
        InputError: If the image column is missing or a value is invalid.
    """
    headers = column_mapping.match_headers(table.columns)
    if "image" not in headers:
        raise InputError(
            f"{source_name} has no 'image' column, only {', '.join(table.columns)[:500]}. "
            "Select the column of image paths with --column image=HEADER."
        )
    empty_column = pd.Series("", table.index, dtype="str")
    cells = {
        column: table[headers[column]] if column in headers else empty_column
        for column in MANIFEST_COLUMNS
    }
    extra_columns = table.drop(columns=list(headers.values()))
    with add_error_source(source_name):
        image_paths = parse_single_values(cells["image"])
        check_rows(image_paths == "", "the image cell is empty. Fill or delete the row.")
        for column in _TEXT_COLUMNS:
            cells[column] = _merge_alternatives(
                column, cells[column], extra_columns, column_mapping
            )
        finding_headers = column_mapping.match_finding_headers(extra_columns.columns)
        candidates = extra_columns.drop(columns=finding_headers or [])
        patient_ids = _select_patient_ids(cells["patient"], candidates, column_mapping, source_name)
        splits = _select_splits(cells, candidates, column_mapping, source_name)
        if finding_headers is None:
            finding_headers = (
                [] if "labels" in headers else _detect_findings(candidates, source_name)
            )
        columns = {
            "image": make_paths_absolute(image_paths, image_root),
            "frame": parse_frames(cells["frame"]),
            **_parse_labels(cells, extra_columns[finding_headers]),
            "caption": parse_captions(cells["caption"]),
            "patient": patient_ids,
            # As sources, "odir_train" and "odir_test" would make each patient id unique to a split.
            "source": map_unique_values(parse_names(cells["source"]), remove_split_names),
            "split": empty_column if splits is None else splits,
            "manifest": empty_column + source_name,
            "row": table.index.to_series(),
        }
        if study_header := headers.get("study"):
            columns["study"] = parse_ids(table[study_header])
            if normalize_key(study_header) != "study":
                extra_columns[study_header] = table[study_header]
    # The result can be read as a manifest again, so no extra column may have a standard header.
    reserved_headers = {*columns, *_list_reserved_headers(extra_columns)}
    for header, extra_cells in extra_columns.drop(columns=finding_headers).items():
        columns[f"{header} (original)" if header in reserved_headers else header] = extra_cells
    return pd.DataFrame(columns)


def _list_reserved_headers(table: pd.DataFrame) -> list[str]:
    headers = [header for header in table if normalize_key(header) == "study"]
    for column in _TEXT_COLUMNS:
        headers += ColumnMapping().match_alternative_headers(column, table.columns)
    return headers


def _merge_alternatives(
    column: str, cells: pd.Series, table: pd.DataFrame, column_mapping: ColumnMapping
) -> pd.Series:
    """Fill the empty `cells` of `column` from its other accepted headers in `table`."""
    if column_mapping.is_disabled(column) or column_mapping.is_selected(column, str(cells.name)):
        return cells
    for header in column_mapping.match_alternative_headers(column, table.columns):
        cells, other_cells = clear_missing_values(cells), clear_missing_values(table[header])
        check_rows(
            (cells != other_cells) & (cells != "") & (other_cells != ""),
            f"the columns '{cells.name}' and '{header}' both appear to contain the {column}, but "
            f"disagree. Select one with --column {column}=HEADER.",
        )
        cells = cells.mask(cells == "", other_cells)
    return cells


def _select_patient_ids(
    cells: pd.Series, table: pd.DataFrame, column_mapping: ColumnMapping, source_name: str
) -> pd.Series:
    """Parse the `patient` column's `cells`, or if they have no id, pop a column from `table`."""
    patient_ids = parse_ids(cells)
    if patient_ids.ne("").any():
        if not column_mapping.is_selected("patient", str(cells.name)):
            check_patient_column(patient_ids, table, source_name)
    elif not column_mapping.is_disabled("patient") and (
        header := detect_patient_column(table, source_name)
    ):
        print_notice(f"{source_name}: patient ids are read from '{header}'.")
        return parse_ids(table.pop(header))
    return patient_ids


def _select_splits(
    cells: dict[str, pd.Series],
    table: pd.DataFrame,
    column_mapping: ColumnMapping,
    source_name: str,
) -> pd.Series | None:
    """Parse the `split` column among `cells`, or if there is none, detect one in `table`."""
    if column_mapping.is_disabled("split"):
        return None
    header = str(cells["split"].name)
    is_selected = column_mapping.is_selected("split", header)
    # An empty column counts as none, because `read_manifest` returns one if there is no split.
    if not is_selected and cells["split"].eq("").all():
        return detect_splits(table, cells["source"], source_name)
    splits = read_split_column(header, cells["split"])
    if not is_selected:
        check_train_only_split(header, splits, table, source_name)
    return splits


def _detect_findings(table: pd.DataFrame, source_name: str) -> list[str]:
    if headers := detect_finding_columns(drop_split_columns(table)):
        print_notice(
            f"{source_name}: findings are {', '.join(headers)}. "
            "To override: --column 'findings=A;B'."
        )
    return headers


def _parse_labels(cells: dict[str, pd.Series], findings: pd.DataFrame) -> dict[str, pd.Series]:
    """Return each label column, as the union of the labels from `cells` and from `findings`."""
    parts = [read_label_column(cells[column], column) for column in LABEL_COLUMNS]
    if len(findings.columns):
        parts.append(dict(read_findings(findings).items()))
    labels_by_column = {}
    for column in LABEL_COLUMNS:
        labels, *other_labels = (part[column] for part in parts if column in part)
        for other in other_labels:
            labels = map_unique_values(labels + ";" + other, normalize_label_cell)
        labels_by_column[column] = labels
    return labels_by_column
