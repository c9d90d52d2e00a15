"""The table of samples that training, evaluation and checks work on."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray

from medkco.data.images.cache import ImageCache
from medkco.data.images.inputs import ImageRef, get_image_refs
from medkco.data.images.scan import ImageScan, scan_images
from medkco.data.samples.labels import build_label_matrix
from medkco.data.samples.patients import compute_identifiers, group_patients
from medkco.data.samples.rows import is_in_split
from medkco.data.samples.studies import group_studies

_INCLUDED = ""


@dataclass(frozen=True, eq=False)
class SampleTable:
    """An immutable table of manifest rows that records which rows were excluded, and why.

    `len`, `rows`, `scan`, and all indices and masks refer to the included rows only.

    Attributes:
        all_rows: Included and excluded rows, in the format of `read_manifest`.
        exclusion_reasons: For each of `all_rows`, why it is excluded, or "" if it is included.
        all_rows_scan: The scan of `all_rows`, or None before `with_scan`.
        all_rows_identifiers: The result of `compute_identifiers`, or None before `with_scan`.
    """

    all_rows: pd.DataFrame
    exclusion_reasons: NDArray[np.object_]
    all_rows_scan: ImageScan | None = None
    all_rows_identifiers: pd.DataFrame | None = None

    @classmethod
    def from_rows(cls, rows: pd.DataFrame) -> Self:
        """Return a table that includes all `rows`."""
        return cls(rows.reset_index(drop=True), np.full(len(rows), _INCLUDED, object))

    def __len__(self) -> int:
        return len(self._included_indices)

    @cached_property
    def rows(self) -> pd.DataFrame:
        """The included rows, indexed from 0."""
        return self.all_rows.take(self._included_indices).reset_index(drop=True)

    @cached_property
    def scan(self) -> ImageScan:
        """The scan of the included rows. Requires `with_scan`."""
        assert self.all_rows_scan is not None, "call with_scan first"
        if len(self) == len(self.all_rows):
            return self.all_rows_scan
        return self.all_rows_scan.select_rows(self._included_indices)

    @cached_property
    def identifiers(self) -> pd.DataFrame:
        """The patient identifiers of the included rows. DICOM ids require `with_scan`."""
        if self.all_rows_identifiers is None:
            return compute_identifiers(self.rows)
        return self.all_rows_identifiers.take(self._included_indices)

    @property
    def images(self) -> list[ImageRef]:
        """The image of each included row."""
        return get_image_refs(self.rows)

    @cached_property
    def patient_indices(self) -> NDArray[np.intp]:
        """The patient of each included row, as defined by `group_patients`."""
        return group_patients(self.rows, self.identifiers)

    @cached_property
    def study_indices(self) -> NDArray[np.intp]:
        """The imaging study of each included row, as defined by `group_studies`."""
        return group_studies(self.rows)

    @property
    def is_included(self) -> NDArray[np.bool_]:
        """The mask of the included rows among `all_rows`."""
        return self.exclusion_reasons == _INCLUDED

    @property
    def exclusions(self) -> pd.DataFrame:
        """The `manifest`, `row`, `image` and `reason` of each excluded row."""
        table = self.all_rows[["manifest", "row", "image"]].assign(reason=self.exclusion_reasons)
        return table[~self.is_included].astype({"reason": str})

    @cached_property
    def _included_indices(self) -> NDArray[np.intp]:
        return np.flatnonzero(self.is_included)

    def with_scan(self, cache: ImageCache | None = None) -> Self:
        """Read every image, also of excluded rows, and return the table with that scan.

        Args:
            cache: A cache to fill with the decoded pixels, or None.
        """
        scan = scan_images(self.all_rows, cache)
        identifiers = compute_identifiers(self.all_rows, scan.patient_hashes)
        return replace(self, all_rows_scan=scan, all_rows_identifiers=identifiers)

    def select_rows(self, selection: ArrayLike) -> Self:
        """Return a table of only the rows in `selection`, an index array or a boolean mask."""
        indices = self._included_indices[np.asarray(selection)]
        table = self.from_rows(self.all_rows.take(indices))
        if self.all_rows_scan is None or self.all_rows_identifiers is None:
            return table
        return replace(
            table,
            all_rows_scan=self.all_rows_scan.select_rows(indices),
            all_rows_identifiers=self.all_rows_identifiers.take(indices),
        )

    def select_splits(self, *splits: str) -> Self:
        """Return a table of only the rows in `splits`, as defined by `is_in_split`."""
        return self.select_rows(np.any([is_in_split(self.rows, split) for split in splits], axis=0))

    def exclude_rows(self, mask: ArrayLike, reason: str) -> Self:
        """Return the table with the rows in the boolean `mask` excluded for `reason`."""
        reasons = self.exclusion_reasons.copy()
        reasons[self._included_indices[np.asarray(mask, bool)]] = reason
        return replace(self, exclusion_reasons=reasons)

    def restore_excluded_rows(self) -> Self:
        """Return the table with all its rows included."""
        return replace(self, exclusion_reasons=np.full(len(self.all_rows), _INCLUDED, object))

    def count_exclusions(self) -> dict[str, int]:
        """Return the number of excluded rows per reason, in descending order."""
        reasons = self.exclusion_reasons[~self.is_included]
        return pd.Series(reasons).value_counts().to_dict()

    def build_targets(self, classes: Sequence[str]) -> tuple[NDArray[np.bool_], NDArray[np.bool_]]:
        """Convert the label columns to classification targets.

        Args:
            classes: The class names, spelled as in the rows.

        Returns:
            The targets and the valid mask, both boolean of shape (rows, classes). The mask is False
            where a row lists the class as uncertain.
        """
        targets = build_label_matrix(self.rows, classes)
        return targets, targets | ~build_label_matrix(self.rows, classes, "uncertain")
