"""Grouping of rows by the text in a column, such as a site, a device or a caption."""

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from medkco.data.samples.rows import format_manifest_names
from medkco.data.tables.cells import map_unique_values, normalize_key
from medkco.errors import InputError, format_suggestion

MAX_GROUP_COUNT = 50


def factorize_texts(texts: pd.Series) -> tuple[NDArray[np.intp], list[str]]:
    """Find the unique values of `texts`, ignoring letter case and whitespace.

    Returns:
        The index of each text among the unique texts, of shape (texts,), and the unique texts as
        they are spelled at their first occurrence.
    """
    normalized_texts = map_unique_values(texts, lambda text: " ".join(text.casefold().split()))
    text_indices = pd.factorize(normalized_texts)[0]
    return text_indices, texts.iloc[np.unique(text_indices, return_index=True)[1]].tolist()


def group_rows(rows: pd.DataFrame, column: str) -> dict[str, NDArray[np.intp]]:
    """Return the row indices for each value of `column` in `rows`, sorted by value.

    Raises:
        InputError: If the column does not exist or has more than `MAX_GROUP_COUNT` values.
    """
    headers = {normalize_key(header): header for header in rows.columns}
    if normalize_key(column) not in headers:
        suggestion = format_suggestion(column, rows.columns)
        raise InputError(
            f"There is no column '{column}' in {format_manifest_names(rows)}.{suggestion}"
        )
    value_indices, values = factorize_texts(rows[headers[normalize_key(column)]].astype("str"))
    if len(values) > MAX_GROUP_COUNT:
        raise InputError(
            f"'{column}' has {len(values):,} values in {format_manifest_names(rows)}, and --by "
            f"accepts at most {MAX_GROUP_COUNT}. Add a column that groups them into bins."
        )
    return {values[index]: np.flatnonzero(value_indices == index) for index in np.argsort(values)}
