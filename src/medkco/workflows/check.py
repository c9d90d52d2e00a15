"""`medkco check`: label counts and validation of manifests, before training."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import cast

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from medkco.data.audit.duplicates import group_duplicates
from medkco.data.audit.identities import Identities
from medkco.data.audit.leaks import describe_leaks, find_leaks
from medkco.data.audit.sources import find_confounded_labels
from medkco.data.images.scan import describe_images
from medkco.data.samples.columns import ColumnMapping, select_patient_overrides
from medkco.data.samples.labels import LABEL_COLUMNS, count_labels, rename_labels, split_labels
from medkco.data.samples.manifest import ManifestSource, read_manifest, read_sources
from medkco.data.samples.rows import has_no_text, is_in_split
from medkco.data.samples.table import SampleTable
from medkco.data.tables.cells import map_unique_values
from medkco.files import StrPath
from medkco.knowledge.loading import load_pack
from medkco.knowledge.matching import find_unknown_labels
from medkco.knowledge.normalization import normalize_label
from medkco.knowledge.pack import Pack
from medkco.workflows.check_problems import Problem, ProblemGroup, ProblemKind, Problems

# Each selection of samples copies its columns, so those that no image check reads are dropped.
_IDENTITY_COLUMNS = ["image", "frame", "patient", "study", "source", "split", "manifest", "row"]


@dataclass(frozen=True)
class CheckReport:
    """The result of `check`.

    Attributes:
        rows: The number of rows.
        splits: The number of rows per split.
        labels: The number of rows per label, keyed by its canonical name if the pack defines it.
        stages: The stage of each label in `labels` that the pack defines.
        problems: All problems found. The sequence builds each one on access.
    """

    rows: int
    splits: dict[str, int]
    labels: dict[str, int]
    stages: dict[str, int]
    problems: Sequence[Problem]

    @property
    def passed(self) -> bool:
        """Whether no problem is blocking."""
        return not cast(Problems, self.problems).count_blocking()


def check(
    manifests: ManifestSource | Sequence[ManifestSource],
    modality: StrPath | None = None,
    *,
    against: ManifestSource | Sequence[ManifestSource] | None = None,
    columns: Mapping[str, str] | None = None,
    image_root: StrPath | None = None,
    where: str | Sequence[str] | None = None,
    encoding: str | None = None,
) -> CheckReport:
    """Count labels, read every image, and find duplicates and leaks. No input file is changed.

    Args:
        manifests: Table files, DataFrames or directories with one subdirectory per class.
        modality: "cfp", "oct", "cxr" or the path of a knowledge pack, to find unknown labels.
        against: Other manifests that must share no image or patient with `manifests`.
        columns: The table header by column of `manifests`, for non-default headers. The
            headers of `patient` and `source` also apply to `against`.
        image_root: The base directory of the relative image paths in `manifests`.
        where: Conditions that a row of `manifests` must satisfy, such as "view == PA".
        encoding: The encoding of text tables, such as "cp1252". Defaults to UTF-8.

    Returns:
        The counts and the problems.

    Raises:
        InputError: If a manifest or the pack cannot be read.
    """
    pack = load_pack(modality)
    rows = read_manifest(
        manifests, columns=columns, image_root=image_root, where=where, encoding=encoding
    )
    other_mapping = ColumnMapping({"split": ""}, select_patient_overrides(columns))
    other_rows = (
        None if against is None else read_sources(against, other_mapping, encoding=encoding)
    )
    label_names = {alias: pack.find(alias) or alias for alias in count_labels(rows, LABEL_COLUMNS)}
    label_rows = rename_labels(rows, label_names)
    is_training = is_in_split(rows, "train")
    samples = SampleTable.from_rows(rows.filter(_IDENTITY_COLUMNS)).with_scan()
    groups = [
        *_list_unknown_labels(rows, is_training, pack),
        _list_conflicting_labels(label_rows),
        _list_rows_without_text(rows),
        _list_unreadable_images(samples, blocking=True),
        _list_duplicates(samples),
        _list_split_leaks(samples, "train", ["val", "test"], blocking=True),
        _list_split_leaks(samples, "val", ["test"], blocking=False),
        _list_confounded_labels(label_rows, np.flatnonzero(is_training)),
    ]
    if other_rows is not None:
        other_samples = SampleTable.from_rows(other_rows).with_scan()
        leaks = find_leaks(samples, Identities.from_samples(other_samples))
        groups += [
            _list_unreadable_images(other_samples, blocking=False),
            _group_pairs("leak", leaks, rows, other_rows, blocking=True),
        ]

    label_counts = count_labels(label_rows)
    return CheckReport(
        rows=len(rows),
        splits=rows["split"].replace("", "none").value_counts().to_dict(),
        labels=label_counts,
        stages={name: pack.labels[name].stage for name in label_counts if name in pack.labels},
        problems=Problems(groups),
    )


def _list_unreadable_images(samples: SampleTable, *, blocking: bool) -> ProblemGroup:
    errors = samples.scan.errors
    row_indices, causes = np.fromiter(errors, np.intp), np.fromiter(errors.values(), object)
    return _group_rows("unreadable", samples.rows, row_indices, causes, blocking=blocking)


def _list_rows_without_text(rows: pd.DataFrame) -> ProblemGroup:
    row_indices = np.flatnonzero(has_no_text(rows))
    causes = np.array(["no label and no caption"], object).repeat(len(row_indices))
    return _group_rows("no_text", rows, row_indices, causes, blocking=False)


def _list_duplicates(samples: SampleTable) -> ProblemGroup:
    """List duplicates within a split. A duplicate in another split is a leak."""
    row_indices = pd.Series(np.arange(len(samples)))
    group_keys = [group_duplicates(samples.scan), samples.rows["split"]]
    first_indices = row_indices.groupby(group_keys).transform("min").to_numpy()
    duplicate_indices = np.flatnonzero(first_indices != row_indices)
    original_indices = first_indices[duplicate_indices]
    file_hashes = samples.scan.file_hashes
    is_same_file = file_hashes[duplicate_indices] == file_hashes[original_indices]
    reasons = pd.Categorical.from_codes(is_same_file.astype(int), ["same picture", "same file"])
    pairs = pd.DataFrame({"query": duplicate_indices, "match": original_indices, "reason": reasons})
    return _group_pairs("duplicate", pairs, samples.rows, samples.rows, blocking=False)


def _list_split_leaks(
    samples: SampleTable, split: str, other_splits: list[str], *, blocking: bool
) -> ProblemGroup:
    """List the rows of `split` that leak into `other_splits`."""
    match_indices = np.flatnonzero(samples.rows["split"].isin(other_splits))
    query_indices = np.flatnonzero(is_in_split(samples.rows, split) & bool(len(match_indices)))
    reference = Identities.from_samples(samples.select_rows(match_indices))
    leaks = find_leaks(samples.select_rows(query_indices), reference)
    leaks = leaks.assign(query=query_indices[leaks["query"]], match=match_indices[leaks["match"]])
    return _group_pairs("leak", leaks, samples.rows, samples.rows, blocking=blocking)


def _list_conflicting_labels(rows: pd.DataFrame) -> ProblemGroup:
    """List the rows that have one label in two label columns."""

    def describe_conflicts(row_labels: str) -> str:
        counts = Counter(filter(None, split_labels(row_labels)))
        names = ", ".join(f"'{label}'" for label, count in counts.items() if count > 1)
        return names and f"{names} is in more than one of labels, negative and uncertain"

    causes = map_unique_values(_join_label_columns(rows), describe_conflicts, object).to_numpy()
    row_indices = np.flatnonzero(causes)
    return _group_rows("conflicting_label", rows, row_indices, causes[row_indices], blocking=False)


def _join_label_columns(rows: pd.DataFrame) -> pd.Series:
    return rows["labels"] + ";" + rows["negative"] + ";" + rows["uncertain"]


def _list_unknown_labels(
    rows: pd.DataFrame, is_training: NDArray[np.bool_], pack: Pack
) -> list[ProblemGroup]:
    """List each label that is undefined in `pack` once, at its first row."""
    if not pack.labels:
        return []
    first_row_indices: dict[str, int] = {}
    for row_index, row_labels in _join_label_columns(rows).drop_duplicates().items():
        for label in split_labels(row_labels):
            first_row_indices.setdefault(normalize_label(label), row_index)
    training_rows = rows.loc[is_training, list(LABEL_COLUMNS)]
    training_keys = set(map(normalize_label, count_labels(training_rows, LABEL_COLUMNS)))
    groups = []
    for unknown_label in find_unknown_labels(pack, count_labels(rows, LABEL_COLUMNS)):
        label_key = normalize_label(unknown_label.label)
        message = (
            f"'{unknown_label.label}' is not in the pack '{pack.name}' ({unknown_label.details})"
        )
        row_indices, is_blocking = (
            np.array([first_row_indices[label_key]]),
            label_key in training_keys,
        )
        format_messages = np.array([message], object).take
        groups.append(
            ProblemGroup("unknown_label", is_blocking, rows, row_indices, format_messages)
        )
    return groups


def _list_confounded_labels(rows: pd.DataFrame, training_indices: NDArray[np.intp]) -> ProblemGroup:
    columns = [*LABEL_COLUMNS, "source", "manifest"]
    entries = find_confounded_labels(rows[columns].take(training_indices))
    messages = [
        f"'{entry.label}': {entry.source} has {entry.positive_fraction:.0%} of the training rows "
        f"with this label, and {entry.negative_fraction:.0%} of those without it"
        for entry in entries
    ]
    row_indices = training_indices[[entry.row_index for entry in entries]]
    return ProblemGroup(
        "confounded_label", False, rows, row_indices, np.array(messages, object).take
    )


def _group_rows(
    kind: ProblemKind,
    rows: pd.DataFrame,
    row_indices: NDArray[np.intp],
    causes: NDArray[np.object_],
    *,
    blocking: bool,
) -> ProblemGroup:
    """Return one problem per row index, whose message is the row followed by its cause."""
    return ProblemGroup(
        kind, blocking, rows, row_indices, partial(_describe_rows, rows, row_indices, causes)
    )


def _describe_rows(
    rows: pd.DataFrame,
    row_indices: NDArray[np.intp],
    causes: NDArray[np.object_],
    indices: NDArray[np.intp],
) -> Iterator[str]:
    return map("{}: {}".format, describe_images(rows, row_indices[indices]), causes[indices])


def _group_pairs(
    kind: ProblemKind,
    pairs: pd.DataFrame,
    rows: pd.DataFrame,
    reference_rows: pd.DataFrame,
    *,
    blocking: bool,
) -> ProblemGroup:
    """Return one problem per row of `pairs`, which has the format of `find_leaks`."""
    queries, reference = map(SampleTable.from_rows, (rows, reference_rows))
    return ProblemGroup(
        kind,
        blocking,
        rows,
        pairs["query"].to_numpy(),
        partial(_describe_pairs, pairs, queries, reference),
    )


def _describe_pairs(
    pairs: pd.DataFrame, queries: SampleTable, reference: SampleTable, indices: NDArray[np.intp]
) -> list[str]:
    return describe_leaks(pairs.take(indices), queries, reference)
