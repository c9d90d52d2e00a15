"""`medkco evaluate`: the metrics of a model on a test set."""

import os
from collections.abc import Iterable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Unpack

import pandas as pd

from medkco.data.samples.manifest import ManifestOptions, ManifestSource, ensure_list
from medkco.data.samples.studies import parse_unit
from medkco.data.tables.writing import check_table_path, write_table
from medkco.errors import InputError, check_is_list
from medkco.evaluation.results import Evaluation
from medkco.evaluation.scoring import evaluate_models
from medkco.evaluation.selection import SampleSelector
from medkco.evaluation.tasks import EvaluationRequest
from medkco.files import StrPath
from medkco.knowledge.pack import Pack
from medkco.models.model import Model
from medkco.progress import print_notice
from medkco.reporting.prediction_table import build_prediction_table
from medkco.reporting.reliability import PLOT_SUFFIXES, write_reliability_plot
from medkco.reporting.review_page import PAGE_SUFFIXES, write_review_page
from medkco.runs.directory import RunDirectory, TrainingIdentities
from medkco.workflows.inputs import check_output_file, ensure_model, read_evaluation_rows


def evaluate(
    model: Model | StrPath,
    manifest: ManifestSource | Sequence[ManifestSource],
    *,
    task: str = "zero-shot",
    split: str = "test",
    labels: Sequence[str] = (),
    by: Sequence[str] = (),
    per: str = "image",
    versus: Model | StrPath | None = None,
    modality: StrPath | Pack | None = None,
    validation: ManifestSource | Sequence[ManifestSource] | None = None,
    training: ManifestSource | Sequence[ManifestSource] | None = None,
    shots: int | None = None,
    trials: int = 5,
    report: StrPath | None = None,
    predictions: StrPath | None = None,
    reliability_plot: StrPath | None = None,
    adapt: bool = False,
    drop_unreadable: bool = False,
    keep_leaks: bool = False,
    half: bool = False,
    columns: Mapping[str, str] | None = None,
    image_root: StrPath | None = None,
    where: str | Sequence[str] | None = None,
    encoding: str | None = None,
    device: str = "auto",
) -> Evaluation:
    """Score a model on a test set, with 95% confidence intervals.

    Args:
        model: A loaded model, a run, model or classifier directory, or a Hugging Face id. The
            images and patients that it was trained on are excluded.
        manifest: Table files, DataFrames or directories of classes.
        task: "zero-shot", "retrieval" or "probe". In "zero-shot", a classifier uses its own head.
        split: The split to score: "test", "val", "train" or "all".
        labels: The classes. By default, every label of the scored rows.
        by: Columns to group the metrics by.
        per: "image", or "study" to score one prediction per imaging study.
        versus: A second model, to score on the same rows and subtract from the first.
        modality: The knowledge pack that supplies the prompts of a model without one.
        validation: Manifests on whose `val` rows thresholds and the probe's L2 penalty are
            selected. By default, `manifest`.
        training: Manifests on whose `train` rows the probe is fitted. By default, `manifest`.
        shots: The number of images per class to fit the probe on. By default, all.
        trials: The number of few-shot trials.
        report: A new HTML file for the error review page, which contains patient images.
        predictions: A new table file for the prediction of each image or study.
        reliability_plot: A new PNG, PDF or SVG file for the calibration plot.
        adapt: First adapt the model to the scored images, as `medkco.adapt` does. The task is then
            reported as "zero-shot adapted to the test images".
        drop_unreadable: Exclude unreadable images instead of raising an error.
        keep_leaks: Also score images and patients that the model trained on.
        half: Encode images in 16-bit precision where that is faster.
        columns: The header to read for each manifest column, where it differs from the default.
        image_root: The directory that relative image paths start from, if not the manifest's.
        where: Conditions that a row must satisfy, such as "view == PA".
        encoding: The encoding of text tables, such as "cp1252". Defaults to UTF-8.
        device: "auto", "cpu", "cuda" or "cuda:N". Ignored for a loaded model.

    Returns:
        The metrics, the counts of excluded rows, and the per-image predictions.

    Raises:
        InputError: If an argument is invalid, the model cannot be loaded, or no row can be scored.
    """
    output_paths = _check_output_paths(task, reliability_plot, report, predictions)
    model_arguments = [model] if versus is None else [model, versus]
    runs = [find_run(argument) for argument in model_arguments]
    read_rows = partial(
        _read_rows, runs, columns=columns, image_root=image_root, where=where, encoding=encoding
    )
    request = EvaluationRequest(
        read_rows(manifest),
        task,
        split,
        _convert_to_names(labels, "labels"),
        group_columns=_convert_to_names(by, "by"),
        validation_rows=None if validation is None else read_rows(validation),
        training_rows=None if training is None else read_rows(training),
        shot_count=shots,
        trial_count=trials,
        adapt=adapt,
        per_study=parse_unit(per) == "study",
    )
    models = [
        ensure_model(argument, device, modality).with_caches() for argument in model_arguments
    ]
    if half:
        models = [loaded_model.with_half_precision() for loaded_model in models]
    identities = [run.read_training_identities() for run in runs]
    training_identities = TrainingIdentities(
        [entry for entries, _ in identities for entry in entries],
        all(is_complete for _, is_complete in identities),
    )
    selector = SampleSelector(training_identities, models[0].cache, drop_unreadable, keep_leaks)
    evaluation = evaluate_models(request, models, selector)
    _write_outputs(evaluation, _format_model_names(model_arguments, runs), *output_paths)
    return evaluation


def _check_output_paths(
    task: str, plot: StrPath | None, report: StrPath | None, predictions: StrPath | None
) -> tuple[Path | None, Path | None, Path | None]:
    if task == "retrieval" and (plot or report):
        raise InputError(
            "--task retrieval takes no --reliability-plot or --report. --predictions saves the "
            "rank of each pair."
        )
    table_path = Path(predictions).expanduser() if predictions else None
    if table_path:
        check_table_path(table_path)
    return (
        check_output_file(plot, PLOT_SUFFIXES) if plot else None,
        check_output_file(report, PAGE_SUFFIXES) if report else None,
        table_path,
    )


def _write_outputs(
    evaluation: Evaluation,
    model_names: list[str],
    plot_path: Path | None,
    page_path: Path | None,
    table_path: Path | None,
) -> None:
    if table_path:
        write_table(build_prediction_table(evaluation), table_path)
    if plot_path:
        calibrations = [trial.build_calibration() for trial in evaluation.trial_predictions]
        write_reliability_plot(
            [calibration.compute_curve() for calibration in calibrations], plot_path
        )
    if page_path:
        write_review_page(evaluation, model_names, page_path)
        print_notice(f"Wrote {page_path}. It contains patient images, so only you can read it.")


def find_run(model: Model | StrPath) -> RunDirectory:
    """Return the directory with the training identities of `model`, which need not exist."""
    source = model.source if isinstance(model, Model) else model
    return RunDirectory.from_model(os.devnull if source is None else source)


def _read_rows(
    runs: list[RunDirectory],
    manifests: ManifestSource | Sequence[ManifestSource],
    **manifest_options: Unpack[ManifestOptions],
) -> pd.DataFrame:
    """Read `manifests`, and verify that the leak checks of all `runs` get their patient ids."""
    manifests = ensure_list(manifests)
    rows = read_evaluation_rows(runs[0], manifests, **manifest_options)
    if runs[-1].read_patient_overrides() != runs[0].read_patient_overrides():
        other_rows = read_evaluation_rows(runs[-1], manifests, **manifest_options)
        for column in ("patient", "source"):
            if not rows[column].equals(other_rows[column]):
                raise InputError(
                    f"The two models were trained with different headers for '{column}'. Select "
                    f"the one for both leak checks with --column {column}=HEADER."
                )
    return rows


def _convert_to_names(values: Iterable[str], parameter_name: str) -> list[str]:
    check_is_list(values, parameter_name)
    return [str(value) for value in values]


def _format_model_names(models: list[Model | StrPath], runs: list[RunDirectory]) -> list[str]:
    """Return the last two components of each model's path, or as many as distinguish them."""
    paths = [
        Path("loaded model") if isinstance(model, Model) and model.source is None else run.path
        for model, run in zip(models, runs, strict=True)
    ]
    part_count = 2
    while len({path.parts[-part_count:] for path in paths}) < len(set(paths)):
        part_count += 1
    return [Path(*path.parts[-part_count:]).as_posix() for path in paths]
