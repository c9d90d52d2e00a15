"""Parsing, counting and renaming of the labels in a manifest's label columns.

Each function processes a unique cell value once, however many rows contain it.
"""

import re
import unicodedata
from collections import Counter
from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from medkco.data.tables.cells import map_unique_values

LABEL_COLUMNS = ("labels", "negative", "uncertain")

_SEPARATOR_PATTERN = re.compile("[;|\0\r\n\N{FULLWIDTH SEMICOLON}]")


def normalize_label_cell(cell: str) -> str:
    """Normalize the separators, whitespace and Unicode form of a table cell with labels.

    Args:
        cell: Labels separated by ";", "|" or line breaks.

    Returns:
        The unique labels in their original order, joined by ";".
    """
    raw_labels = _SEPARATOR_PATTERN.split(unicodedata.normalize("NFC", cell))
    labels = (" ".join(raw_label.split()) for raw_label in raw_labels)
    return ";".join(dict.fromkeys(filter(None, labels)))


def split_labels(cell: str) -> list[str]:
    """Return the labels in `cell`, a value that `normalize_label_cell` has normalized."""
    return cell.split(";") if cell else []


def count_labels(rows: pd.DataFrame, columns: Sequence[str] = ("labels",)) -> dict[str, int]:
    """Count the rows that contain each label.

    Args:
        rows: Rows from `read_manifest`.
        columns: The label columns to search. A row counts once per label across all of them.

    Returns:
        The row count by label, sorted by descending count and then by label.
    """
    cells = rows[columns[0]]
    for column in columns[1:]:
        cells = cells + ";" + rows[column]
    label_counts: Counter[str] = Counter()
    for cell, row_count in cells.value_counts().to_dict().items():
        for label in set(split_labels(cell)) - {""}:
            label_counts[label] += row_count
    return dict(sorted(label_counts.items(), key=lambda item: (-item[1], item[0])))


def rename_labels(rows: pd.DataFrame, label_mapping: Mapping[str, str]) -> pd.DataFrame:
    """Rename the labels in all `LABEL_COLUMNS`.

    Args:
        rows: Rows from `read_manifest`.
        label_mapping: The new name by current name. Labels that are not keys are dropped.

    Returns:
        A copy of `rows` in which the labels of each cell are renamed, unique and sorted.
    """

    def rename_cell_labels(cell: str) -> str:
        labels = {label_mapping[label] for label in split_labels(cell) if label in label_mapping}
        return ";".join(sorted(labels))

    return rows.assign(
        **{column: map_unique_values(rows[column], rename_cell_labels) for column in LABEL_COLUMNS}
    )


def merge_labels_per_image(rows: pd.DataFrame) -> pd.DataFrame:
    """Merge the labels of rows with the same `image` and `frame`.

    Some tables have one row per finding instead of one row per image.

    Args:
        rows: Rows from `read_manifest`.

    Returns:
        A copy of `rows` in which each row has the union of its image's labels, per label column.
    """

    def deduplicate_labels(cell: str) -> str:
        return ";".join(sorted(set(cell.split(";")) - {""}))

    is_duplicate = rows.duplicated(["image", "frame"], keep=False).to_numpy()
    duplicate_rows, merged_rows = rows[is_duplicate], rows.copy()
    image_indices = duplicate_rows.groupby(["image", "frame"]).ngroup().to_numpy()
    for column in LABEL_COLUMNS:
        joined_labels = (duplicate_rows[column] + ";").groupby(image_indices).sum()
        image_labels = map_unique_values(joined_labels, deduplicate_labels).to_numpy()
        merged_rows.loc[is_duplicate, column] = image_labels[image_indices]
    return merged_rows


def build_label_matrix(
    rows: pd.DataFrame, classes: Sequence[str], column: str = "labels"
) -> NDArray[np.bool_]:
    """Encode a label column as a multi-hot matrix.

    Args:
        rows: Rows from `read_manifest`.
        classes: The label of each matrix column. Other labels are ignored.
        column: The label column to encode.

    Returns:
        A bool array of shape (row count, class count), True where the row lists the class.
    """
    class_indices = {label: index for index, label in enumerate(classes)}
    cell_indices, unique_cells = pd.factorize(rows[column])
    matrix = np.zeros((len(unique_cells), len(classes)), dtype=bool)
    for class_mask, cell in zip(matrix, unique_cells.tolist(), strict=True):
        indices = [class_indices[label] for label in split_labels(cell) if label in class_indices]
        class_mask[indices] = True
    return matrix[cell_indices]
