"""Queries on the rows that `read_manifest` returns."""

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from medkco.data.samples.labels import LABEL_COLUMNS
from medkco.data.samples.split_columns import parse_split
from medkco.data.tables.cells import normalize_key


def select_split(rows: pd.DataFrame, split: str) -> pd.DataFrame:
    """Select the rows of one split, as `is_in_split` defines it.

    Args:
        rows: Rows from `read_manifest`.
        split: "train", "val", "test", an alias of these, or "all".

    Returns:
        The selected rows, with a new index that starts at 0.

    Raises:
        InputError: If `split` is invalid.
    """
    if normalize_key(split) != "all":
        rows = rows[is_in_split(rows, parse_split(split))]
    return rows.reset_index(drop=True)


def is_in_split(rows: pd.DataFrame, split: str) -> NDArray[np.bool_]:
    """Test which rows belong to a split. A row without a split belongs to "train" and "test".

    Args:
        rows: Rows from `read_manifest`.
        split: "train", "val" or "test".

    Returns:
        A bool array of shape (row count,).
    """
    return rows["split"].isin([split] if split == "val" else [split, ""]).to_numpy()


def has_no_text(rows: pd.DataFrame) -> NDArray[np.bool_]:
    """Return a bool mask, shape (row count,), of the `rows` with no label and no caption."""
    return rows.filter([*LABEL_COLUMNS, "caption"]).eq("").all(axis="columns").to_numpy()


def format_manifest_names(rows: pd.DataFrame) -> str:
    """Return the unique manifest names of `rows`, separated by commas."""
    return ", ".join(rows["manifest"].unique())


def format_row_reference(rows: pd.DataFrame, row_index: int) -> str:
    """Return the manifest name and row number of `rows.iloc[row_index]`, for a message."""
    return f"{rows['manifest'].iloc[row_index]}, row {rows['row'].iloc[row_index]}"
