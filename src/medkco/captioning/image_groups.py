"""The images that share one report: a single image, or the images of an imaging study."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray

from medkco.data.samples.studies import group_studies, merge_study_rows


@dataclass(frozen=True, eq=False)
class ImageGroups:
    """A selection of rows, ordered by group.

    Attributes:
        row_indices: The rows of the first group, then those of the second, and so on.
        image_counts: The number of rows of each group, shape (groups,).
    """

    row_indices: NDArray[np.intp]
    image_counts: NDArray[np.intp]

    @classmethod
    def from_ids(cls, group_ids: ArrayLike, max_image_count: int) -> Self:
        """Group rows by id, in order of first appearance.

        Args:
            group_ids: The group of each row, shape (rows,).
            max_image_count: Of a larger group, this many evenly spaced rows are selected.
        """
        group_indices = pd.factorize(np.asarray(group_ids), use_na_sentinel=False)[0]
        sizes = np.bincount(group_indices)
        counts = np.minimum(sizes, max_image_count)
        ranks = _concatenate_ranges(np.zeros_like(counts), counts)
        offsets = (2 * ranks + 1) * sizes.repeat(counts) // (2 * counts.repeat(counts))
        sorted_indices = np.argsort(group_indices, kind="stable")
        return cls(sorted_indices[(sizes.cumsum() - sizes).repeat(counts) + offsets], counts)

    @classmethod
    def from_rows(cls, rows: pd.DataFrame, max_image_count: int) -> Self:
        """Group manifest `rows` by study. If `max_image_count` is 1, each row is a group."""
        group_ids = group_studies(rows) if max_image_count > 1 else np.arange(len(rows))
        return cls.from_ids(group_ids, max_image_count)

    def __len__(self) -> int:
        return len(self.image_counts)

    @cached_property
    def first_row_indices(self) -> NDArray[np.intp]:
        """The first selected row of each group, shape (groups,)."""
        return self.row_indices[self._starts]

    def locate_groups(self, group_indices: NDArray[np.integer] | slice) -> NDArray[np.intp]:
        """Return the indices into `row_indices` of the groups at `group_indices`, concatenated."""
        return _concatenate_ranges(self._starts[group_indices], self.image_counts[group_indices])

    def select_groups(self, group_indices: NDArray[np.integer] | slice) -> Self:
        """Return the groups at `group_indices`."""
        return type(self)(
            self.row_indices[self.locate_groups(group_indices)], self.image_counts[group_indices]
        )

    @cached_property
    def _starts(self) -> NDArray[np.intp]:
        return self.image_counts.cumsum() - self.image_counts


def has_multi_image_studies(rows: pd.DataFrame) -> bool:
    """Return True if any study in the manifest `rows` has two different images or frames."""
    images = rows.drop_duplicates(["image", "frame"])
    return len(np.unique(group_studies(images))) < len(images)


def broadcast_study_captions(rows: pd.DataFrame) -> pd.DataFrame:
    """Return `rows` with each caption replaced by the joined captions of its study and split."""
    keys = pd.DataFrame({"study": group_studies(rows), "split": rows["split"].array})
    indices = keys.groupby(["study", "split"], sort=False).ngroup().to_numpy()
    return rows.assign(caption=merge_study_rows(rows, indices)["caption"].array[indices])


def _concatenate_ranges(starts: NDArray[np.intp], lengths: NDArray[np.intp]) -> NDArray[np.intp]:
    return np.arange(lengths.sum()) + (starts - (lengths.cumsum() - lengths)).repeat(lengths)
