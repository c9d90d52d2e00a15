"""Construction of the evaluator for a task from manifest rows."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from medkco.data.audit.leaks import SOURCE_HINT
from medkco.data.samples.rows import format_manifest_names, select_split
from medkco.data.samples.studies import group_studies
from medkco.data.samples.table import SampleTable
from medkco.errors import InputError, check_is_list
from medkco.evaluation.classes import ClassSet, print_unknown_labels
from medkco.evaluation.evaluator import Evaluator
from medkco.evaluation.fitted_classifier import ClassifierEvaluator
from medkco.evaluation.groups import group_rows
from medkco.evaluation.probe import ProbeEvaluator
from medkco.evaluation.retrieval import RetrievalEvaluator
from medkco.evaluation.selection import (
    NamedSamples,
    SampleSelector,
    select_required_split,
    split_train_validation,
)
from medkco.evaluation.target_classes import find_negative_class
from medkco.evaluation.units import Units
from medkco.evaluation.zero_shot import ZeroShotEvaluator
from medkco.knowledge.pack import Pack
from medkco.models.model import Model
from medkco.progress import print_notice

TASKS = ("zero-shot", "retrieval", "probe")
MAX_TRIAL_COUNT = 100
# FILIP keeps an embedding per patch and per token, and compares all of them.
MAX_FILIP_PAIR_COUNT = 20_000


@dataclass(frozen=True, eq=False)
class EvaluationRequest:
    """A task with its rows and options, independent of any model.

    Attributes:
        rows: The manifest rows of all splits.
        task: One of `TASKS`.
        split: The split to score, or "all".
        labels: The classes. If empty, every label of the scored rows.
        group_columns: Columns to group the metrics by.
        validation_rows: Rows to use instead of the validation split of `rows`.
        training_rows: Rows to fit a probe on instead of the training split of `rows`.
        shot_count: The number of training images per class for a probe, or None for all.
        trial_count: The number of few-shot trials.
        adapt: Adapt the model to the scored images before a zero-shot task.
        per_study: Score one prediction per study instead of one per image.

    Raises:
        InputError: If an option is invalid, or does not apply to the task.
    """

    rows: pd.DataFrame
    task: str = "zero-shot"
    split: str = "test"
    labels: Sequence[str] = ()
    group_columns: Sequence[str] = ()
    validation_rows: pd.DataFrame | None = None
    training_rows: pd.DataFrame | None = None
    shot_count: int | None = None
    trial_count: int = 1
    adapt: bool = False
    per_study: bool = False

    def __post_init__(self) -> None:
        if self.task not in TASKS:
            raise InputError(f"Unknown task '{self.task}'. Choose from: {', '.join(TASKS)}.")
        check_is_list(self.labels, "labels")
        if self.task == "retrieval" and (len(self.labels) or self.validation_rows is not None):
            raise InputError("--task retrieval takes no --label or --validation.")
        if self.task != "probe" and (self.shot_count is not None or self.training_rows is not None):
            raise InputError("--shots and --training need --task probe.")
        if self.adapt and self.task != "zero-shot":
            raise InputError("--adapt needs --task zero-shot.")
        if self.shot_count is not None and self.shot_count < 1:
            raise InputError(f"--shots must be 1 or more, got {self.shot_count}.")
        if not 1 <= self.trial_count <= MAX_TRIAL_COUNT:
            raise InputError(
                f"--trials must be from 1 to {MAX_TRIAL_COUNT}, got {self.trial_count}."
            )
        test_rows = select_required_split(self.rows, self.split)
        for column in self.group_columns:
            group_rows(test_rows, column)


def build_evaluator(
    request: EvaluationRequest,
    pack: Pack,
    framework: str,
    selector: SampleSelector,
    classes: ClassSet | None = None,
    prompt_labels: list[str] | None = None,
) -> Evaluator[Model]:
    """Select and filter the samples of a task.

    Args:
        request: The task, its rows and its options.
        pack: The model's pack, which defines label aliases and subtypes.
        framework: The model's framework, "clip" or "filip".
        selector: The model's training data and the filter options.
        classes: Fixed classes. By default, they follow from the rows and `request.labels`.
        prompt_labels: The zero-shot label of each of `classes`. By default, its name.

    Returns:
        The evaluator of the task.

    Raises:
        InputError: If the rows cannot be scored for this task.
    """
    selector = replace(
        selector, manifest_rows=request.rows, drop_label_conflicts=request.task != "retrieval"
    )
    test_rows = select_split(request.rows, request.split)
    if request.task == "retrieval":
        select_rows = partial(_select_captioned_rows, per_study=request.per_study)
        _check_retrieval_rows(test_rows, framework, request.per_study)
        return RetrievalEvaluator(**_select_test_fields(request, selector, select_rows))

    if classes is None:
        classes = ClassSet.from_rows(test_rows, pack, request.labels, per_study=request.per_study)
    common_fields = _select_classification_fields(request, selector, classes)
    samples = common_fields["samples"]
    validation = _select_validation_samples(request, classes, selector, samples)
    if request.task == "zero-shot":
        prompt_labels = prompt_labels or classes.names
        print_unknown_labels(pack, prompt_labels)
        if request.adapt and not classes.uses_softmax:
            raise InputError(
                "--adapt needs two or more mutually exclusive classes, but these labels can occur "
                "together. Select the classes with --label."
            )
        return ZeroShotEvaluator(
            **common_fields,
            validation=validation,
            prompt_labels=prompt_labels,
            softmax=classes.uses_softmax,
            adapt=request.adapt,
        )

    rows = request.rows if request.training_rows is None else request.training_rows
    training = selector.select_disjoint_samples(
        classes.select_rows(select_split(rows, "train")),
        "train",
        [samples, *([validation.samples] if validation else [])],
    )
    if training is None:
        raise _build_missing_split_error("train", "--training")
    if validation is None:
        training, validation = split_train_validation(training)
    return ProbeEvaluator(
        **common_fields,
        training=training,
        validation=validation,
        shot_count=request.shot_count,
        trial_count=request.trial_count,
    )


def build_classifier_evaluator(
    request: EvaluationRequest, selector: SampleSelector, classes: ClassSet
) -> ClassifierEvaluator:
    """Select the samples for fitted classifiers. The arguments are those of `build_evaluator`.

    Raises:
        InputError: If the rows cannot be scored, or `request` has validation rows.
    """
    if request.validation_rows is not None:
        raise InputError("A classifier takes no --validation: it uses its stored thresholds.")
    selector = replace(selector, manifest_rows=request.rows, drop_label_conflicts=True)
    return ClassifierEvaluator(**_select_classification_fields(request, selector, classes))


def _select_classification_fields(
    request: EvaluationRequest, selector: SampleSelector, classes: ClassSet
) -> dict[str, Any]:
    classes.check_test_rows(select_split(request.rows, request.split))
    return _select_test_fields(request, selector, classes.select_rows) | {
        "classes": classes.names,
        "single_label": classes.single_label,
        "ordinal": classes.ordinal,
        "negative_class": (
            classes.names[0]
            if classes.ordinal
            else find_negative_class(classes.pack, classes.names)
        ),
    }


def _select_test_fields(
    request: EvaluationRequest,
    selector: SampleSelector,
    select_usable_rows: Callable[[pd.DataFrame], pd.DataFrame],
) -> dict[str, Any]:
    """Select the test samples, and return the fields that every `Evaluator` has."""
    test_rows = select_split(request.rows, request.split)
    samples, audit = selector.select_test_samples(test_rows, select_usable_rows)
    if request.per_study:
        units = Units(samples, per_study=True)
        for column in request.group_columns:
            units.group_units(column)
        if len(units) == len(samples):
            print_notice(
                "Every study has one image, so --per study has no effect. If a column identifies "
                "the studies, name it with --column study=HEADER."
            )
    return {
        "samples": samples,
        "audit": audit,
        "group_columns": request.group_columns,
        "per_study": request.per_study,
    }


def _select_captioned_rows(rows: pd.DataFrame, per_study: bool) -> pd.DataFrame:
    has_caption = (rows["caption"] != "").to_numpy()
    if not per_study:
        return rows[has_caption]
    study_indices = group_studies(rows)
    return rows[np.isin(study_indices, study_indices[has_caption])]


def _check_retrieval_rows(rows: pd.DataFrame, framework: str, per_study: bool) -> None:
    if framework == "filip" and per_study:
        raise InputError(
            "--task retrieval --per study requires one embedding per image, which a FILIP model "
            "does not retrieve with. Use --per image."
        )
    pair_count = (rows["caption"] != "").sum()
    if not pair_count:
        raise InputError(
            f"{format_manifest_names(rows)}: no row has a caption, which retrieval needs."
        )
    if framework == "filip" and pair_count > MAX_FILIP_PAIR_COUNT:
        raise InputError(
            f"{format_manifest_names(rows)} has {pair_count:,} pairs, and retrieval with FILIP "
            f"accepts at most {MAX_FILIP_PAIR_COUNT:,}. Score a sample of them."
        )


def _select_validation_samples(
    request: EvaluationRequest,
    classes: ClassSet,
    selector: SampleSelector,
    test_samples: SampleTable,
) -> NamedSamples | None:
    rows = request.rows
    if request.validation_rows is not None:
        rows = request.validation_rows.replace({"split": {"": "val"}})
    validation_rows = classes.select_rows(select_split(rows, "val"))
    validation = selector.select_disjoint_samples(validation_rows, "val", [test_samples])
    if validation is None and request.validation_rows is not None:
        raise _build_missing_split_error("val", "--validation")
    return validation


def _build_missing_split_error(split: str, option: str) -> InputError:
    return InputError(
        f"There are no {split} rows that have one of the classes and share no image or patient "
        f"with the other splits. Pass a manifest with such rows as {option}. {SOURCE_HINT}"
    )
