"""The units that an evaluation scores: images, or imaging studies."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from medkco.data.images.inputs import ImageRef, get_image_refs
from medkco.data.samples.studies import merge_study_rows, pool_studies
from medkco.data.samples.table import SampleTable
from medkco.errors import InputError
from medkco.evaluation.groups import group_rows


@dataclass(frozen=True, eq=False)
class Units:
    """Samples, grouped into units that each get one prediction.

    Attributes:
        samples: The images. The rows of a study must have equal labels.
        per_study: Whether a unit is a study. If not, it is an image.
    """

    samples: SampleTable
    per_study: bool = False

    def __len__(self) -> int:
        return len(self.first_row_indices)

    @cached_property
    def unit_indices(self) -> NDArray[np.intp]:
        """The unit of each image, numbered from 0 in order of first appearance."""
        return self.samples.study_indices if self.per_study else np.arange(len(self.samples))

    @cached_property
    def first_row_indices(self) -> NDArray[np.intp]:
        """The index among `samples` of the first image of each unit."""
        return np.unique(self.unit_indices, return_index=True)[1]

    @cached_property
    def rows(self) -> pd.DataFrame:
        """One manifest row per unit."""
        rows = self.samples.rows
        return merge_study_rows(rows, self.unit_indices) if self.per_study else rows

    @cached_property
    def patient_indices(self) -> NDArray[np.intp]:
        """The patient of each unit."""
        return self.samples.patient_indices[self.first_row_indices]

    @cached_property
    def image_counts(self) -> NDArray[np.intp]:
        """The number of images in each unit."""
        return np.bincount(self.unit_indices)

    def list_images(self, unit_index: int) -> list[ImageRef]:
        """Return the images of the unit at `unit_index`."""
        return get_image_refs(self.samples.rows[self.unit_indices == unit_index])

    def build_targets(self, classes: Sequence[str]) -> tuple[NDArray[np.bool_], NDArray[np.bool_]]:
        """Return the result of `SampleTable.build_targets`, with one row per unit."""
        targets, valid_mask = self.samples.build_targets(classes)
        return targets[self.first_row_indices], valid_mask[self.first_row_indices]

    def pool_probabilities(self, probabilities: NDArray[np.float64]) -> NDArray[np.float64]:
        """Average `probabilities`, of shape (images, classes), over each unit."""
        return pool_studies(probabilities, self.unit_indices) if self.per_study else probabilities

    def pool_embeddings(self, embeddings: NDArray[np.float32]) -> NDArray[np.float32]:
        """Average `embeddings`, of shape (images, dim), over each unit, and L2-normalize them."""
        if not self.per_study:
            return embeddings
        means = pool_studies(embeddings, self.unit_indices)
        return means / np.linalg.norm(means, axis=1, keepdims=True)

    def group_units(self, column: str) -> dict[str, NDArray[np.intp]]:
        """Return the unit indices for each value of `column`, sorted by value.

        Raises:
            InputError: If `group_rows` rejects the column, or a study has several of its values.
        """
        groups = {
            value: np.unique(self.unit_indices[row_indices])
            for value, row_indices in group_rows(self.samples.rows, column).items()
        }
        if sum(map(len, groups.values())) > len(self):
            raise InputError(
                f"--by {column} cannot be combined with --per study, because the images of one "
                f"study have different values in '{column}'."
            )
        return groups
