"""Selection of test, validation and probe training samples that are disjoint from each other."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from medkco.data.audit.filtering import LEAKED, UNREADABLE, AuditSummary, filter_samples
from medkco.data.audit.identities import Identities
from medkco.data.audit.leaks import SOURCE_HINT
from medkco.data.images.cache import ImageCache
from medkco.data.samples.rows import format_manifest_names, select_split
from medkco.data.samples.table import SampleTable
from medkco.errors import InputError
from medkco.evaluation.results import RowsUsed
from medkco.progress import print_notice
from medkco.runs.directory import TrainingIdentities

_PATIENTS_PER_VALIDATION_PATIENT = 5


@dataclass(frozen=True, eq=False)
class NamedSamples:
    """Samples for fitting or selection, with a description of their `origin` for the result."""

    samples: SampleTable
    origin: str

    @property
    def summary(self) -> RowsUsed:
        """The origin and the number of the samples."""
        return RowsUsed(self.origin, len(self.samples))


@dataclass(frozen=True, eq=False)
class SampleSelector:
    """Filters manifest rows for the evaluation of one model.

    Attributes:
        training_identities: The training data of the model.
        cache: A cache to fill with the decoded pixels, or None.
        drop_unreadable: Exclude unreadable images instead of raising an error.
        keep_leaks: Keep the rows that share an image or a patient with `training_identities`.
        manifest_rows: The rows of all splits. If one of them leaks, so does its whole patient.
        drop_label_conflicts: Exclude an image entirely if its duplicates have different labels.
    """

    training_identities: TrainingIdentities
    cache: ImageCache | None = None
    drop_unreadable: bool = False
    keep_leaks: bool = False
    manifest_rows: pd.DataFrame | None = None
    drop_label_conflicts: bool = False

    def select_test_samples(
        self, rows: pd.DataFrame, select_usable_rows: Callable[[pd.DataFrame], pd.DataFrame]
    ) -> tuple[SampleTable, AuditSummary]:
        """Select the samples to score.

        Args:
            rows: The rows of the test split.
            select_usable_rows: Returns the rows that have the labels or caption that a task needs.

        Returns:
            The readable, unique and unleaked samples, and the counts of the others.

        Raises:
            InputError: If an image is unreadable and not to be dropped, or no sample remains.
        """
        usable_rows = select_usable_rows(rows)
        samples, audit = filter_samples(
            usable_rows,
            self.cache,
            disjoint_from=self.training_identities.identities,
            drop_unreadable=self.drop_unreadable,
            keep_leaks=self.keep_leaks,
            drop_label_conflicts=self.drop_label_conflicts,
            manifest_rows=rows if self.manifest_rows is None else self.manifest_rows,
        )
        if audit.left_out[UNREADABLE] == len(usable_rows):
            raise InputError(f"{format_manifest_names(rows)}: none of the images can be read.")
        if not len(samples) and not audit.left_out[LEAKED]:
            raise InputError(
                f"{format_manifest_names(rows)}: every image has duplicates with different labels."
            )
        if not len(samples):
            raise InputError(
                f"{format_manifest_names(rows)}: the model was trained on every one of these "
                "images or on its patient, so none remains to score. Pass other rows, or score "
                f"these with --keep-leaks. {SOURCE_HINT}"
            )
        left_out = {"unlabelled": len(rows) - len(usable_rows), **audit.left_out}
        return samples, replace(
            audit, left_out=left_out, leaks_checked=self.training_identities.is_complete
        )

    def select_disjoint_samples(
        self, rows: pd.DataFrame, split: str, disjoint_from: Sequence[SampleTable]
    ) -> NamedSamples | None:
        """Select samples for fitting or selection, and print the counts of the excluded ones.

        Args:
            rows: The usable rows of `split`.
            split: "train" or "val". Validation samples also exclude the model's training data.
            disjoint_from: Tables with whose rows, included or not, no image or patient is shared.

        Returns:
            The samples, or None if there are none.

        Raises:
            InputError: If an image is unreadable and not to be dropped.
        """
        if rows.empty:
            return None
        references = [
            Identities.from_samples(table.restore_excluded_rows()) for table in disjoint_from
        ]
        if split == "val" and not self.keep_leaks:
            references += self.training_identities.identities
        samples, audit = filter_samples(
            rows,
            self.cache,
            disjoint_from=references,
            drop_label_conflicts=self.drop_label_conflicts,
            drop_unreadable=self.drop_unreadable,
            manifest_rows=self.manifest_rows,
        )
        origin = f"the {split} rows of {format_manifest_names(rows)}"
        if count := audit.left_out[LEAKED]:
            print_notice(
                f"Excluded {count:,} of {origin}: the image or patient also occurs in another "
                "split or in the model's training data."
            )
        if count := audit.left_out[UNREADABLE]:
            print_notice(f"Excluded {count:,} of {origin}: the image cannot be read.")
        return NamedSamples(samples, origin) if len(samples) else None


def select_required_split(rows: pd.DataFrame, split: str) -> pd.DataFrame:
    """Return the `rows` of `split`, which may also be "all".

    Raises:
        InputError: If there are none.
    """
    split_rows = select_split(rows, split)
    if split_rows.empty:
        splits = ", ".join(filter(None, rows["split"].unique()))
        hint = f"Choose --split from: {splits}." if splits else "There is no split column."
        raise InputError(f"{format_manifest_names(rows)} has no '{split}' rows. {hint}")
    return split_rows


def split_train_validation(training: NamedSamples) -> tuple[NamedSamples, NamedSamples]:
    """Divide `training` by patient into four fifths for training and one fifth for validation."""
    samples, origin = training.samples, training.origin
    patients = np.random.default_rng(0).permutation(np.unique(samples.patient_indices))
    is_validation = np.isin(samples.patient_indices, patients[::_PATIENTS_PER_VALIDATION_PATIENT])
    return (
        NamedSamples(
            samples.select_rows(~is_validation), f"four fifths of the patients in {origin}"
        ),
        NamedSamples(samples.select_rows(is_validation), f"a fifth of the patients in {origin}"),
    )
