"""The most and least typical training images of each caption cluster."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import pandas as pd

from medkco.data.images.inputs import ImageRef
from medkco.reporting.contact_sheet import encode_thumbnail

_MAX_EXAMPLE_COUNT = 3
_THUMBNAIL_SIZE = 192


@dataclass(frozen=True)
class Example:
    """One training row.

    Attributes:
        caption: The row's caption.
        typicality: The row's typicality, in [0, 1].
        jpeg: The thumbnail, or None if the image is missing or unreadable.
    """

    caption: str
    typicality: float
    jpeg: bytes | None


@dataclass(frozen=True)
class ClusterExamples:
    """The examples of one cluster. Both lists are disjoint and sorted by descending typicality.

    Attributes:
        name: The label that the cluster's captions are nearest to.
        row_count: The number of rows in the cluster.
        most_typical: Up to three examples.
        least_typical: Up to three examples.
    """

    name: str
    row_count: int
    most_typical: list[Example]
    least_typical: list[Example]


def select_cluster_examples(ranking: pd.DataFrame) -> list[ClusterExamples]:
    """Select and read the examples of each cluster.

    Args:
        ranking: The result of `RunDirectory.read_ranking`.

    Returns:
        The clusters, largest first.
    """
    sorted_rows = ranking.sort_values("typicality", ascending=False, kind="stable")
    groups = sorted(sorted_rows.groupby("cluster"), key=lambda group: -len(group[1]))
    with ThreadPoolExecutor() as executor:
        return list(executor.map(lambda group: _select_examples(*group), groups))


def _select_examples(cluster_name: str, sorted_rows: pd.DataFrame) -> ClusterExamples:
    middle_index = (len(sorted_rows) + 1) // 2
    return ClusterExamples(
        name=cluster_name,
        row_count=len(sorted_rows),
        most_typical=_read_examples(sorted_rows.iloc[:middle_index].head(_MAX_EXAMPLE_COUNT)),
        least_typical=_read_examples(sorted_rows.iloc[middle_index:].tail(_MAX_EXAMPLE_COUNT)),
    )


def _read_examples(rows: pd.DataFrame) -> list[Example]:
    return [
        Example(
            row.caption,
            row.typicality,
            encode_thumbnail(ImageRef(row.image, row.frame), _THUMBNAIL_SIZE),
        )
        for row in rows.itertuples()
    ]
