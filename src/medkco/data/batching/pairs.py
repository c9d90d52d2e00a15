"""The image-text pairs of a manifest: one per labeled row and one per captioned row."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from medkco.data.audit.sources import group_sources
from medkco.data.samples.labels import merge_labels_per_image, split_labels
from medkco.data.samples.studies import group_studies
from medkco.knowledge.prompts import Findings

# The curriculum levels, in training order.
LABEL_LEVEL, DESCRIPTION_LEVEL = 0, 1
LEVEL_NAMES = ("label", "description")


@dataclass(frozen=True, eq=False)
class Pairs:
    """All training pairs: the label pairs, followed by the caption pairs.

    Per-row data is stored in arrays, not Python objects, so that loader workers share its memory.

    Attributes:
        rows: The manifest columns `image`, `frame` and `caption`.
        row_indices: Index into `rows` of each pair, shape (pairs,).
        findings_indices: Index into `findings` of each label pair, shape (label pairs,).
        findings: The unique label combinations of the rows.
        image_findings_indices: Index into `image_findings` of each row, or -1 if its image has no
            labels, shape (rows,).
        image_findings: The unique label combinations of the images, merged over each image's rows.
        source_indices: The source of each row, as defined by `group_sources`, shape (rows,).
        study_indices: The study of each row, as defined by `group_studies`, or -1 if the row has no
            value in `study`, shape (rows,).
    """

    rows: pd.DataFrame
    row_indices: NDArray[np.intp]
    findings_indices: NDArray[np.intp]
    findings: list[Findings]
    image_findings_indices: NDArray[np.intp]
    image_findings: list[Findings]
    source_indices: NDArray[np.intp]
    study_indices: NDArray[np.intp]

    @classmethod
    def from_rows(cls, rows: pd.DataFrame) -> "Pairs":
        """Build the pairs of manifest rows.

        Args:
            rows: Rows from `read_manifest`.

        Returns:
            The pairs. A row with both labels and a caption gives two.
        """
        row_findings_indices, findings = _factorize_findings(rows)
        image_findings_indices, image_findings = _factorize_findings(merge_labels_per_image(rows))
        labeled_row_indices = np.flatnonzero(row_findings_indices >= 0)
        captioned_row_indices = np.flatnonzero(rows["caption"] != "")
        return cls(
            rows=rows[["image", "frame", "caption"]],
            row_indices=np.concatenate([labeled_row_indices, captioned_row_indices]),
            findings_indices=row_findings_indices[labeled_row_indices],
            findings=findings,
            image_findings_indices=image_findings_indices,
            image_findings=image_findings,
            source_indices=group_sources(rows)[0],
            study_indices=np.where(rows.get("study", "") != "", group_studies(rows), -1),
        )

    def __len__(self) -> int:
        return len(self.row_indices)

    @property
    def levels(self) -> NDArray[np.int_]:
        """The curriculum level of each pair, `LABEL` or `DESCRIPTION`, shape (pairs,)."""
        return np.where(
            np.arange(len(self)) < len(self.findings_indices), LABEL_LEVEL, DESCRIPTION_LEVEL
        )

    @property
    def captioned_row_indices(self) -> NDArray[np.intp]:
        """The index into `rows` of each caption pair, shape (caption pairs,)."""
        return self.row_indices[len(self.findings_indices) :]


def _factorize_findings(rows: pd.DataFrame) -> tuple[NDArray[np.intp], list[Findings]]:
    """Return each row's index into the unique findings (-1 if unlabeled), and those findings."""
    keys = rows["labels"] + "\n" + rows["negative"] + "\n" + rows["uncertain"]
    findings_indices, unique_keys = pd.factorize(keys.mask(keys == "\n\n"))
    return findings_indices, [
        Findings(*(tuple(split_labels(value)) for value in key.split("\n"))) for key in unique_keys
    ]
