"""The error review page: the plots of one evaluation, and its most confident errors."""

from base64 import b64encode
from dataclasses import replace
from hashlib import sha256
from itertools import groupby
from operator import attrgetter
from pathlib import Path, PurePath

import numpy as np
from numpy.typing import NDArray

from medkco.evaluation.metrics.classification import Predictions
from medkco.evaluation.results import Evaluation
from medkco.evaluation.summary import format_evaluation_summary
from medkco.files import write_atomically
from medkco.reporting.class_plots import count_outcomes
from medkco.reporting.confident_errors import select_errors
from medkco.reporting.templating import build_environment

PAGE_SUFFIXES = (".html", ".htm")


def write_review_page(evaluation: Evaluation, model_names: list[str], path: Path) -> None:
    """Write a self-contained page with patient images. Only its owner can read the file.

    Args:
        evaluation: The result of a classification task. The plots and errors are those of its
            first trial.
        model_names: The name of the model, and that of `evaluation.versus` if there is one.
        path: The output file.
    """
    predictions = _apply_thresholds(evaluation.trial_predictions[0])
    error_lists = select_errors(predictions, evaluation.units)
    environment = build_environment()
    environment.filters["get_file_name"] = lambda image_path: PurePath(image_path).name
    script = environment.get_template("review.js").render()
    page = environment.get_template("review.html").render(
        evaluation=evaluation,
        model_names=model_names,
        summary=list(format_evaluation_summary(evaluation)),
        predictions=predictions,
        outcome_counts=count_outcomes(predictions),
        calibration=list(predictions.build_calibration().compute_curve().itertuples()),
        error_lists_by_class={
            class_index: list(lists)
            for class_index, lists in groupby(error_lists, attrgetter("class_index"))
        },
        group_indices={column: _index_groups(evaluation, column) for column in evaluation.groups},
        script=script,
        script_digest=b64encode(sha256(script.encode()).digest()).decode(),
    )
    with write_atomically(path, private=True) as temporary_path:
        # A file name may have bytes that are not valid UTF-8.
        temporary_path.write_text(page, encoding="utf-8", errors="replace")


def _apply_thresholds(predictions: Predictions) -> Predictions:
    """Decide each independent finding by its threshold, where it has one."""
    thresholds = predictions.thresholds
    if predictions.single_label or thresholds is None:
        return predictions
    is_above = predictions.probabilities >= thresholds
    return replace(
        predictions, decisions=np.where(np.isnan(thresholds), predictions.decisions, is_above)
    )


def _index_groups(evaluation: Evaluation, column: str) -> NDArray[np.intp]:
    """Return the index of each scored row's group in `evaluation.groups[column]`."""
    group_indices = np.empty(len(evaluation.units), np.intp)
    for group_index, row_indices in enumerate(evaluation.units.group_units(column).values()):
        group_indices[row_indices] = group_index
    return group_indices
