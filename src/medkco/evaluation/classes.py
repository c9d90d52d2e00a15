"""The classes of a classification task, and the rows that have a target for them."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import compress
from typing import Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from medkco.data.samples.labels import (
    LABEL_COLUMNS,
    build_label_matrix,
    count_labels,
    merge_labels_per_image,
    split_labels,
)
from medkco.data.samples.rows import format_manifest_names
from medkco.data.samples.studies import group_studies
from medkco.errors import InputError, format_suggestion
from medkco.knowledge.loading import get_current_pack
from medkco.knowledge.pack import Label, Pack
from medkco.knowledge.prompts import Findings
from medkco.knowledge.refutation import Refutation, is_healthy_label
from medkco.progress import print_notice


@dataclass(frozen=True)
class ClassSet:
    """The classes of a test set.

    Attributes:
        pack: The pack that defines aliases and subtypes.
        labels: One name per label, without aliases.
        is_requested: Whether the user named the labels. If not, they are those of the test set.
        single_label: Whether the classes are mutually exclusive.
        ordinal: Whether the mutually exclusive classes are grades, in ascending order.
        per_study: Whether every row gets the classes of its whole study.
    """

    pack: Pack
    labels: list[str]
    is_requested: bool
    single_label: bool
    ordinal: bool = False
    per_study: bool = False

    @classmethod
    def from_rows(
        cls, rows: pd.DataFrame, pack: Pack, labels: Sequence[str] = (), *, per_study: bool = False
    ) -> Self:
        """Define the classes and the kind of task.

        Args:
            rows: The test rows before any exclusion, so that all models get the same task.
            pack: The model's pack. A stored copy of a built-in pack is replaced by the current
                one, so that all models get the same targets.
            labels: The classes. If empty, every label in `rows`.
            per_study: Whether studies are scored instead of images.

        Raises:
            InputError: If a label is empty.
        """
        if not all(label.strip() for label in labels):
            raise InputError(f"--label must not be empty, got {list(labels)!r}.")
        pack = get_current_pack(pack)
        labels_by_key: dict[str, str] = {}
        for label in labels or count_labels(rows):
            labels_by_key.setdefault(pack.get_label_key(label), label.strip())
        classes = cls(
            pack, list(labels_by_key.values()), bool(labels), single_label=True, per_study=per_study
        )
        return replace(classes, single_label=classes._are_exclusive(rows))

    @property
    def is_binary(self) -> bool:
        """Whether the task distinguishes one label from its absence."""
        return self.single_label and len(self.labels) == 1

    @property
    def names(self) -> list[str]:
        """The class names. A single label X gives the binary task of X and "no X"."""
        return [*self.labels, f"no {self.labels[0]}"] if self.is_binary else self.labels

    @property
    def uses_softmax(self) -> bool:
        """Whether zero-shot probabilities are a softmax. A single finding keeps its own."""
        return self.single_label and len(self.labels) > 1

    def check_test_rows(self, rows: pd.DataFrame) -> None:
        """Verify that `rows` can be scored, and print the classes that have no row.

        Raises:
            InputError: If no row has any label, or the only label has no negative row.
        """
        class_counts = count_labels(self._infer_classes(rows))
        if absent_labels := [label for label in self.labels if label not in class_counts]:
            class_keys = set(map(self.pack.get_label_key, self.labels))
            other_labels = [
                label
                for label in count_labels(rows)
                if self.pack.get_label_key(label) not in class_keys
            ]
            suggestions = [format_suggestion(label, other_labels) for label in absent_labels]
            names = " or ".join(f"'{label}'" for label in absent_labels)
            print_notice(f"No row has {names}.{''.join(suggestions)}")
        if class_counts.keys().isdisjoint(self.labels):
            cause = "any of the requested labels" if self.is_requested else "a label"
            raise InputError(
                f"{format_manifest_names(rows)}: no row has {cause}. "
                "For captions, use --task retrieval."
            )
        if self.is_binary and len(class_counts) == 1:
            raise InputError(
                f"'{self.labels[0]}' is the only class, and no row is negative for it."
            )

    def select_rows(self, rows: pd.DataFrame) -> pd.DataFrame:
        """Return the `rows` that have a target, with the class names in their label columns.

        A single-label task keeps the rows that have exactly one class; of several grades, the
        highest counts. A multi-label task keeps every labeled row, so that the metrics of a class
        do not depend on the other classes.
        """
        rows = self._infer_classes(rows)
        if self.single_label:
            targets = build_label_matrix(rows, self.names)
            if self.ordinal:
                targets &= targets[:, ::-1].cumsum(axis=1)[:, ::-1] == 1
                rows = rows.assign(labels=format_label_matrix(targets, self.names))
            has_target = targets.sum(axis=1) == 1
        else:
            has_target = ~build_label_matrix(rows, self.names, "uncertain").all(axis=1)
        return rows[has_target].reset_index(drop=True)

    def _are_exclusive(self, rows: pd.DataFrame) -> bool:
        """Return whether no class is a subtype of another, and no row has zero or several.

        A row that states nothing about any class does not count.
        """
        if len(self.labels) < 2:
            return True
        names = {name for label in self.labels if (name := self.pack.find(label))}
        if any(len(self.pack.ancestors_by_label[name] & names) > 1 for name in names):
            return False
        rows = self._infer_classes(rows)
        has_several = rows["labels"].str.contains(";", regex=False)
        is_negative = (rows["labels"] == "") & (rows["negative"] != "")
        return not (has_several | is_negative).any()

    def _infer_classes(self, rows: pd.DataFrame) -> pd.DataFrame:
        rows = rows.reset_index(drop=True)
        labeled_rows = self.infer_image_classes(rows)
        return self._merge_studies(rows, labeled_rows) if self.per_study else labeled_rows

    def _merge_studies(self, rows: pd.DataFrame, labeled_rows: pd.DataFrame) -> pd.DataFrame:
        """Return the `rows` of the studies in `labeled_rows`, each with its study's classes.

        A study has a finding if any labeled image has it, and is normal only if all of them are.
        """
        study_indices = group_studies(rows)
        labeled_study_indices = study_indices[labeled_rows.index]
        is_labeled = np.isin(study_indices, labeled_study_indices)

        def reduce_any(matrix: NDArray[np.bool_]) -> NDArray[np.bool_]:
            by_study = np.zeros((len(rows), len(self.names)), bool)
            np.logical_or.at(by_study, labeled_study_indices, matrix)
            return by_study[study_indices[is_labeled]]

        positive, negative, uncertain = (
            build_label_matrix(labeled_rows, self.names, column) for column in LABEL_COLUMNS
        )
        is_healthy = np.array(
            [is_healthy_label(self.pack, self.pack.find(label) or label) for label in self.labels]
        )
        if self.is_binary:
            is_healthy = np.concatenate([is_healthy, ~is_healthy])
        is_refuted = is_healthy & reduce_any(~positive & ~uncertain)
        positive, negative, uncertain = map(reduce_any, (positive, negative, uncertain))
        positive &= ~is_refuted & ~(is_healthy & uncertain)
        uncertain &= ~is_refuted & ~positive
        matrices = (positive, negative & ~positive & ~uncertain, uncertain)
        return rows[is_labeled].assign(
            **{
                column: format_label_matrix(matrix, self.names)
                for column, matrix in zip(LABEL_COLUMNS, matrices, strict=True)
            }
        )

    def infer_image_classes(self, rows: pd.DataFrame) -> pd.DataFrame:
        """Return the labeled `rows`, with their labels replaced by the classes that they imply."""
        rows = merge_labels_per_image(rows)
        rows = rows[(rows["labels"] != "") | (rows["negative"] != "")]
        aliases = [*self.labels, *count_labels(rows, LABEL_COLUMNS)]
        pack = _add_missing_labels(self.pack, aliases)
        canonical_names = {alias: pack.find(alias) or alias for alias in aliases}
        classes_by_name = {canonical_names[label]: label for label in self.labels}
        refutation = Refutation(pack)

        def infer_cells(cells: Sequence[str]) -> list[str]:
            stated = Findings(
                *(tuple(canonical_names[alias] for alias in split_labels(cell)) for cell in cells)
            )
            positive, negative, uncertain = (
                classes_by_name.keys() & names for names in refutation.infer_findings(stated)
            )
            if self.is_binary and not positive and not uncertain:
                return [self.names[1], self.labels[0], ""]
            if self.uses_softmax:
                # Among exclusive classes, a row of one class is a negative for "normal" or "no X".
                uncertain -= refutation.healthy_labels.difference(stated.uncertain)
            return [
                ";".join(sorted(classes_by_name[name] for name in names))
                for names in (positive, negative, uncertain)
            ]

        columns = list(LABEL_COLUMNS)
        unique_cells = rows[columns].drop_duplicates().to_numpy().tolist()
        inferred_cells = pd.DataFrame(map(infer_cells, unique_cells), columns=columns, dtype="str")
        cell_indices = rows.groupby(columns, sort=False).ngroup()
        return rows.assign(**inferred_cells.take(cell_indices).set_axis(rows.index))


def format_label_matrix(
    matrix: NDArray[np.bool_], classes: Sequence[str]
) -> pd.api.extensions.ExtensionArray:
    """Convert a multi-hot `matrix`, of shape (rows, classes), to the cells of a label column."""
    unique_masks, mask_indices = np.unique(matrix, axis=0, return_inverse=True)
    cells = [";".join(sorted(compress(classes, mask))) for mask in unique_masks]
    return pd.array(cells, dtype="str").take(mask_indices)


def _add_missing_labels(pack: Pack, labels: Sequence[str]) -> Pack:
    """Return a pack of the labels of `pack`, and of the other `labels` without any relation."""
    labels_by_key = {pack.get_label_key(label): label for label in labels if not pack.find(label)}
    return Pack(labels=pack.labels | dict.fromkeys(labels_by_key.values(), Label(stage=1)))


def print_unknown_labels(pack: Pack, labels: Sequence[str]) -> None:
    """Print a notice that names the `labels` for which `pack` has no prompts."""
    if pack.labels and (unknown_labels := [label for label in labels if not pack.find(label)]):
        print_notice(
            "These labels are not in the model's pack, so their prompts use only the name: "
            f"{'; '.join(unknown_labels)}."
        )
