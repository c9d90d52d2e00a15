"""`medkco report`: a run as one HTML page."""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import pandas as pd

from medkco.data.samples.columns import MANIFEST_COLUMNS
from medkco.data.samples.manifest import ManifestSource, ensure_list, get_source_name
from medkco.errors import InputError
from medkco.evaluation.selection import select_required_split
from medkco.files import StrPath
from medkco.models.devices import resolve_device
from medkco.models.model import Model
from medkco.progress import print_notice
from medkco.reporting.run_page import EvaluationSection, check_report_path, write_run_page
from medkco.runs.directory import RunDirectory
from medkco.runs.history import RunHistory
from medkco.workflows.evaluate import evaluate, find_run
from medkco.workflows.inputs import read_evaluation_rows

_MAX_VALIDATION_ROW_COUNT = 2000


def report(
    run: Model | StrPath,
    test: ManifestSource | Sequence[ManifestSource] = (),
    *,
    labels: Sequence[str] = (),
    include_examples: bool = False,
    drop_unreadable: bool = False,
    columns: Mapping[str, str] | None = None,
    image_root: StrPath | None = None,
    where: str | Sequence[str] | None = None,
    encoding: str | None = None,
    device: str = "auto",
) -> Path:
    """Write the run report to `report.html` in the run directory.

    By default the page contains no image, caption, patient id, file name or path.

    Args:
        run: The directory of a finished or unfinished run, or the model loaded from it.
        test: Table files or DataFrames, each evaluated in its own section. By default, up to 2,000
            of the run's validation rows are evaluated.
        labels: The classes for zero-shot classification. By default, the labels of the rows.
        include_examples: Also show the most and least typical training images with their captions,
            and paths. Only the owner can then read the file.
        drop_unreadable: Exclude unreadable `test` images instead of raising an error.
        columns: The table header by manifest column, for columns with a non-default header.
        image_root: The base directory of relative image paths. Defaults to the manifest directory.
        where: Conditions that a row of `test` must satisfy, such as "view == PA".
        encoding: The encoding of text tables, such as "cp1252". Defaults to UTF-8.
        device: "auto", "cpu", "cuda" or "cuda:N".

    Returns:
        The path of the page.

    Raises:
        InputError: If `run` has not completed a step, or `test` or `labels` cannot be evaluated.
    """
    directory = find_run(run) if isinstance(run, Model) else RunDirectory(run)
    history = RunHistory.from_directory(directory)
    check_report_path(history.directory)
    manifests = ensure_list(test)
    read_options: dict[str, Any] = {
        "columns": columns,
        "image_root": image_root,
        "where": where,
        "encoding": encoding,
    }
    if not manifests and any(read_options.values()):
        raise InputError(
            "--column, --image-root, --where and --encoding require a --test manifest."
        )
    options = {
        "labels": labels,
        "device": str(resolve_device(device)),
        "drop_unreadable": drop_unreadable,
        **read_options,
    }

    sections = []
    for manifest_number, manifest in enumerate(manifests, start=1):
        all_rows = read_evaluation_rows(history.directory, manifest, **read_options)
        rows = select_required_split(all_rows, "test")
        description = f"test manifest {manifest_number}"
        if include_examples:
            # Include the parent directory, because manifests often have the same file name.
            description += f" ({'/'.join(Path(get_source_name(manifest)).parts[-2:])})"
        sections += _evaluate_rows(history, manifest, rows, description, **options)
    if not manifests:
        try:
            sections = _evaluate_validation_rows(history, **options)
        except InputError as error:
            # Unless metrics were requested through `labels`, write the rest of the page.
            if len(labels):
                raise
            print_notice(f"Evaluation was skipped. {error}")
    return write_run_page(history, sections, include_examples=include_examples)


def _evaluate_validation_rows(history: RunHistory, **options: Any) -> list[EvaluationSection]:
    rows, description = history.validation_rows, "the run's validation rows"
    if not history.directory.is_finished:
        raise InputError("The run has not finished.")
    if rows.empty:
        raise InputError("The run has no validation rows. Pass a manifest with --test.")
    if len(rows) > _MAX_VALIDATION_ROW_COUNT:
        rows = rows.sample(_MAX_VALIDATION_ROW_COUNT, random_state=0)
        description = f"a sample of {description}"
    manifest = rows.filter([*MANIFEST_COLUMNS, "study"]).drop(columns="split")
    options["drop_unreadable"] = True
    try:
        return _evaluate_rows(history, manifest, rows, description, **options)
    except InputError as error:
        # Remove the generated name of the DataFrame, which is an internal identifier.
        cause = re.sub(rf"^{get_source_name(manifest)} ?\w*: ", "", str(error))
        raise InputError(f"In {description}, {cause}") from None


def _evaluate_rows(
    history: RunHistory,
    manifest: ManifestSource,
    rows: pd.DataFrame,
    description: str,
    labels: Sequence[str],
    **options: Any,
) -> list[EvaluationSection]:
    """Run zero-shot classification given labels, and retrieval if `rows` or `history` has none."""
    has_labels, has_captions = (rows[["labels", "caption"]] != "").any()
    evaluations = []
    if has_labels or len(labels) or not has_captions:
        evaluations.append(evaluate(history.directory.path, manifest, labels=labels, **options))
    if has_captions and not (has_labels and (history.rows["labels"] != "").any()):
        evaluations.append(evaluate(history.directory.path, manifest, task="retrieval", **options))
    return [EvaluationSection(description, evaluation) for evaluation in evaluations]
