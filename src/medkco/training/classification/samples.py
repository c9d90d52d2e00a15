"""The classes of a classifier, and the samples that it is fitted and calibrated on."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from medkco.data.audit.duplicates import group_duplicates
from medkco.data.audit.identities import Identities
from medkco.data.audit.leaks import find_leaks, group_linked_rows
from medkco.data.audit.training_samples import (
    check_training_images,
    exclude_from_training,
    exclude_pretrained_validation,
)
from medkco.data.images.cache import ImageCache
from medkco.data.samples.labels import count_labels
from medkco.data.samples.rows import format_manifest_names, is_in_split
from medkco.data.samples.splitting import assign_splits
from medkco.data.samples.table import SampleTable
from medkco.errors import InputError, format_suggestion
from medkco.evaluation.classes import ClassSet
from medkco.evaluation.target_classes import TargetClassSet, parse_value
from medkco.knowledge.pack import Pack
from medkco.training.classification.regression import Fold

MAX_CLASS_COUNT = 1000

_FOLD_COUNT = 5
# Cross-validation skips the remaining folds once it has this many held-out rows.
_SUFFICIENT_HELD_OUT_COUNT = 5000
_ROW_INDEX_COLUMN = "<row index>"


@dataclass(frozen=True, eq=False)
class FittingSamples:
    """The samples of one fit.

    Attributes:
        samples: The training rows, followed by the validation rows, with the classes as labels.
        training_count: The number of training rows.
        folds: As in `fit_regression`.
    """

    samples: SampleTable
    training_count: int
    folds: list[Fold]


def define_classes(
    rows: pd.DataFrame, pack: Pack, labels: Sequence[str], target: str | None, *, ordinal: bool
) -> ClassSet:
    """Define the classes and the kind of task.

    Args:
        rows: The training rows.
        pack: The model's pack, which defines label aliases and subtypes.
        labels: The classes. If empty, every label or value in `rows`.
        target: The column with the classes, or None for the label columns.
        ordinal: Whether the classes are grades: numbers, or `labels` in ascending order.

    Raises:
        InputError: If there are too few or too many classes, or the order of grades is unknown.
    """
    if ordinal and target is None and not labels:
        target = "labels"
    classes: ClassSet
    if target is None:
        classes = ClassSet.from_rows(rows, pack, labels)
    else:
        classes = TargetClassSet.from_column(rows, target, labels)
    source = format_manifest_names(rows)
    if not classes.labels:
        raise InputError(
            f"{source}: no training row has a label. Select another column with --target."
        )
    if len(classes.labels) > MAX_CLASS_COUNT:
        raise InputError(
            f"{source} has {len(classes.labels):,} classes, and the limit is {MAX_CLASS_COUNT:,}. "
            "Select some with --label."
        )
    if not ordinal:
        return classes
    if len(classes.labels) < 2:
        raise InputError(f"--ordinal needs two or more grades, got {classes.labels}.")
    if not labels and (
        words := [name for name in classes.labels if isinstance(parse_value(name), str)]
    ):
        raise InputError(
            f"{source}: the order of the grades is unknown, because '{target}' has values that are "
            f"not numbers: {'; '.join(words[:10])}. List the grades in ascending order, each with "
            "--label."
        )
    return replace(classes, single_label=True, ordinal=True)


def select_samples(
    rows: pd.DataFrame,
    classes: ClassSet,
    pretrained_on: Sequence[Identities],
    cache: ImageCache | None,
    *,
    drop_unreadable: bool,
    drop_leaks: bool,
) -> SampleTable:
    """Select the rows that have a target, and check their images as `train` does.

    Args:
        rows: Manifest rows of all splits. The test rows are read only for the leak check.
        classes: The classes.
        pretrained_on: The training data of the model, which is excluded from validation.
        cache: A cache to fill with the decoded pixels, or None.
        drop_unreadable: Exclude unreadable images instead of raising an error.
        drop_leaks: Exclude leaking training rows instead of raising an error.

    Returns:
        The scanned training and validation samples, with the class names as their labels.

    Raises:
        InputError: For unreadable images or leaks that are not to be dropped, or if a class has no
            training row.
    """
    rows = rows.assign(**{_ROW_INDEX_COLUMN: np.arange(len(rows))})
    target_rows = classes.select_rows(rows[rows["split"] != "test"])
    _check_training_classes(target_rows, classes, rows)
    other_rows = rows[~rows[_ROW_INDEX_COLUMN].isin(target_rows[_ROW_INDEX_COLUMN])]
    samples = SampleTable.from_rows(pd.concat([target_rows, other_rows]))
    has_no_target = np.arange(len(samples)) >= len(target_rows)
    samples = exclude_from_training(samples, has_no_target, "no class, or several exclusive ones")
    # An excluded training row cannot leak, so its image is not read.
    is_read = samples.is_included | ~is_in_split(samples.all_rows, "train")
    samples = SampleTable(
        samples.all_rows[is_read].reset_index(drop=True), samples.exclusion_reasons[is_read]
    )
    samples = check_training_images(
        samples, cache, drop_unreadable=drop_unreadable, drop_leaks=drop_leaks
    )
    samples = exclude_pretrained_validation(samples, pretrained_on).select_splits("train", "val")
    _check_training_classes(samples.rows, classes, rows)
    return samples


def split_samples(
    samples: SampleTable, classes: ClassSet, pretrained_on: Sequence[Identities], *, finetune: bool
) -> FittingSamples:
    """Drop repeated rows, and define the rows to calibrate on.

    These are the validation rows, or else each fold of the training patients in turn. With
    `finetune`, one fold becomes the validation rows instead, because the tower is trained once.

    Args:
        samples: The result of `select_samples`.
        classes: The classes.
        pretrained_on: The training data of the model, which is never calibrated on.
        finetune: Whether the image tower will be trained.
    """
    keys = samples.rows[["labels", "uncertain"]].assign(digest=samples.scan.digests)
    samples = samples.select_rows(~keys.duplicated().to_numpy())
    is_training = is_in_split(samples.rows, "train")
    if is_training.all():
        group_indices = group_linked_rows(samples, group_duplicates(samples.scan))
        folds = _build_folds(samples, group_indices, classes, pretrained_on)
        if not (finetune and folds):
            return FittingSamples(samples, len(samples), folds)
        validation_indices = folds[0].held_out_indices
        is_held_out = np.isin(group_indices, group_indices[validation_indices])
        training_indices = np.flatnonzero(~is_held_out)
    else:
        training_indices, validation_indices = map(np.flatnonzero, (is_training, ~is_training))
    samples = samples.select_rows(np.concatenate([training_indices, validation_indices]))
    training_count = len(training_indices)
    fold = Fold(np.arange(training_count), np.arange(training_count, len(samples)))
    return FittingSamples(samples, training_count, [fold])


def _check_training_classes(
    target_rows: pd.DataFrame, classes: ClassSet, rows: pd.DataFrame
) -> None:
    class_counts = count_labels(target_rows[is_in_split(target_rows, "train")])
    for name in classes.names:
        if name not in class_counts:
            suggestion = format_suggestion(name, count_labels(rows).keys() - {name})
            raise InputError(
                f"{format_manifest_names(rows)}: no usable training row has the class '{name}'. "
                f"Add such rows, or select the classes with --label.{suggestion}"
            )


def _build_folds(
    samples: SampleTable,
    group_indices: NDArray[np.intp],
    classes: ClassSet,
    pretrained_on: Sequence[Identities],
) -> list[Fold]:
    """Divide the groups into stratified folds, and omit the folds with no row to calibrate on."""
    fractions = dict.fromkeys(map(str, range(_FOLD_COUNT)), 1 / _FOLD_COUNT)
    fold_names = assign_splits(samples.rows["labels"], group_indices, fractions, seed=0).to_numpy()
    is_unseen = np.ones(len(samples), bool)
    for identities in pretrained_on:
        is_unseen[find_leaks(samples, identities)["query"]] = False
    class_mask: NDArray[np.bool_] = samples.build_targets(classes.names)[0]

    folds: list[Fold] = []
    for fold_name in fractions:
        is_training = fold_names != fold_name
        # A row whose class the fold's training rows lack says nothing about the final classifier.
        has_missing_class = class_mask[:, ~class_mask[is_training].any(axis=0)].any(axis=1)
        held_out_indices = np.flatnonzero(~is_training & is_unseen & ~has_missing_class)
        if len(held_out_indices) and is_training.any():
            folds.append(Fold(np.flatnonzero(is_training), held_out_indices))
        if sum(len(fold.held_out_indices) for fold in folds) >= _SUFFICIENT_HELD_OUT_COUNT:
            break
    return folds
