"""Sentences that state what an evaluation scored, for the terminal and the review page."""

import math
from collections.abc import Iterator

from medkco.evaluation.results import Evaluation

_EXCLUSION_MESSAGES = {
    "unlabelled": "no target for the task's classes, or no caption",
    "unreadable": "the image is unreadable",
    "repeated": "the file is an exact duplicate of another row's file",
    "same_picture": "the image is a near-duplicate of another row's image",
    "conflicting_labels": "duplicates of the image have different labels",
    "leaked": "the image or patient is in the training data",
}
_TASK_SUFFIXES = {None: "", True: ", single-label", False: ", multi-label"}


def format_evaluation_summary(evaluation: Evaluation) -> Iterator[str]:
    """Yield lines that state which rows `evaluation` scored, excluded and was fitted on."""
    studies_text = "" if evaluation.studies is None else f"{evaluation.studies:,} studies with "
    yield (
        f"{evaluation.task}{_TASK_SUFFIXES[evaluation.single_label]}: "
        f"{studies_text}{evaluation.images:,} images of {evaluation.patients:,} patients"
    )
    if versus := evaluation.versus:
        yield f"The --versus model ({versus.task}) was scored on the same rows."
    for reason, row_count in evaluation.left_out.items():
        if row_count:
            yield f"Excluded {row_count:,} rows: {_EXCLUSION_MESSAGES[reason]}."
    if leak_count := evaluation.leaks_kept:
        yield (
            f"Kept {leak_count:,} rows whose image or patient is in the training data, "
            "so the metrics are optimistically biased."
        )
    if not evaluation.leaks_checked:
        yield (
            "Could not check for all leaks from the training data: the check requires the run "
            "directory of the model and of each model that it was initialized from."
        )
    if image_count := evaluation.rule_derived:
        yield (
            f"The targets of {image_count:,} of {evaluation.images:,} images are rule-derived "
            "from report text, so the metrics include the errors of the labeler."
        )
    yield from _format_fit_summary(evaluation)


def format_threshold(threshold: float) -> str:
    """Format `threshold` with four significant digits of its distance to 0 or 1."""
    leading_nine_count = int(-math.log10(1 - threshold)) if threshold < 1 else 0
    return f"{threshold:.{4 + leading_nine_count}g}"


def _format_fit_summary(evaluation: Evaluation) -> Iterator[str]:
    if probe := evaluation.probe:
        training_summary = f"{probe.training.images:,} images: {probe.training.origin}"
        if probe.shots:
            yield (
                f"Fitted the probe in {len(probe.strengths)} trials, each on {probe.shots} "
                f"{evaluation.unit_name} per class sampled from {training_summary}."
            )
        else:
            yield f"Fitted the probe on {training_summary}."
        yield f"L2 penalty: {', '.join(f'{l2_penalty:g}' for l2_penalty in probe.strengths)}."
    if validation := evaluation.validation:
        parameters_text = "the L2 penalty and thresholds" if probe else "the thresholds"
        yield f"Selected {parameters_text} on {validation.images:,} images: {validation.origin}."
    elif evaluation.task == "classifier":
        if evaluation.thresholds:
            yield "The thresholds are those that the classifier stores."
    elif evaluation.classes:
        yield "No thresholds were selected: this requires separate 'val' rows, or --validation."
