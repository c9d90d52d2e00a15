"""Detection of labels that a model could predict from the source of an image alone."""

from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from medkco.data.samples.labels import split_labels

_MIN_LABEL_ROW_COUNT = 10
_MIN_POSITIVE_FRACTION, _MAX_NEGATIVE_FRACTION = 0.9, 0.5


class ConfoundedLabel(NamedTuple):
    """A label whose rows nearly all come from a source that has at most half of the other rows.

    Attributes:
        label: The label.
        source: The name of the source.
        positive_fraction: The fraction of the rows with the label that come from the source.
        negative_fraction: The fraction of the other labeled rows that come from the source.
        row_index: The index of the first row of the source that has the label.
    """

    label: str
    source: str
    positive_fraction: float
    negative_fraction: float
    row_index: int


def group_sources(rows: pd.DataFrame) -> tuple[NDArray[np.intp], list[str]]:
    """Return each row's source index, and the names. A row without `source` gets its manifest's."""
    names = rows["source"].where(rows["source"] != "", rows["manifest"])
    source_indices = pd.factorize(names.str.casefold())[0]
    return source_indices, names.groupby(source_indices).first().tolist()


def find_confounded_labels(rows: pd.DataFrame) -> list[ConfoundedLabel]:
    """Return the confounded labels of the training `rows`, among those with at least 10 rows."""
    source_indices, source_names = group_sources(rows)
    is_labeled = ((rows["labels"] != "") | (rows["negative"] != "")).to_numpy()
    source_sizes = np.bincount(source_indices[is_labeled], minlength=len(source_names))
    table = pd.DataFrame(
        {"label": rows["labels"].to_numpy(), "source": source_indices, "row": range(len(rows))}
    )
    cells = table.groupby(["label", "source"], as_index=False)["row"].agg(["size", "min"])
    cells = cells.assign(label=cells["label"].astype(object).map(split_labels)).explode("label")
    confounded_labels = []
    for label, label_cells in cells.groupby("label"):
        counts = label_cells.groupby("source")["size"].sum()
        source_index, positive_count = counts.idxmax(), counts.sum()
        negative_count = source_sizes.sum() - positive_count
        if positive_count < _MIN_LABEL_ROW_COUNT or not negative_count:
            continue
        positive_fraction = counts.max() / positive_count
        negative_fraction = (source_sizes[source_index] - counts.max()) / negative_count
        if (
            positive_fraction >= _MIN_POSITIVE_FRACTION
            and negative_fraction <= _MAX_NEGATIVE_FRACTION
        ):
            row_index = label_cells.loc[label_cells["source"] == source_index, "min"].min()
            confounded_labels.append(
                ConfoundedLabel(
                    label,
                    source_names[source_index],
                    positive_fraction,
                    negative_fraction,
                    int(row_index),
                )
            )
    return confounded_labels
