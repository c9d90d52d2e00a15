"""The run report, a self-contained HTML page. The template escapes all user text.

By default the page is shareable: it has no image, caption word, patient id, file name or path.
"""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path, PureWindowsPath
from typing import Any

from medkco.evaluation.results import Evaluation
from medkco.files import check_output_path, check_writable, write_atomically
from medkco.reporting.curves import compute_window_size, render_charts
from medkco.reporting.embedding_plots import project_embeddings
from medkco.reporting.templating import build_environment
from medkco.reporting.typical_images import select_cluster_examples
from medkco.runs.directory import RunDirectory
from medkco.runs.history import RunHistory
from medkco.schema import flatten_dict, unflatten_dict

_TITLE_SUFFIX = b"medkco run report</title>"
_MAX_HEAD_BYTE_COUNT = 4096
_SUMMARY_METRICS = (
    *("balanced_accuracy", "macro_auc", "average_precision", "f1"),
    *(f"image_to_text_recall_at_{cutoff}" for cutoff in (1, 5, 10)),
    *(f"text_to_image_recall_at_{cutoff}" for cutoff in (1, 5, 10)),
)
_ENCODER_SETTINGS = ("model.image_encoder", "model.text_encoder")
_PATH_SETTINGS = ("model.start_from", "curriculum.ranker")


@dataclass(frozen=True)
class EvaluationSection:
    """One evaluation in the run report.

    Attributes:
        data_description: The evaluated rows, as a phrase that completes "metrics on".
        evaluation: The metrics and predictions.
    """

    data_description: str
    evaluation: Evaluation


def write_run_page(
    history: RunHistory, sections: Sequence[EvaluationSection], *, include_examples: bool = False
) -> Path:
    """Write the run report into the run directory.

    Args:
        history: The history of the run.
        sections: The evaluations to show.
        include_examples: Also show training images, captions, caption topics, paths and the run's
            name, and restrict the file to its owner.

    Returns:
        The path of the page.

    Raises:
        InputError: If `check_report_path` rejects the path.
    """
    check_report_path(history.directory)
    ranking = history.directory.read_ranking() if include_examples else None
    settings = flatten_dict(history.metadata["settings"])
    template = build_environment().get_template("report.html")
    page = template.render(
        run=history,
        include_examples=include_examples,
        settings=unflatten_dict(settings if include_examples else _redact_paths(settings)),
        exclusion_counts=history.directory.count_exclusions(),
        charts=list(render_charts(history)),
        window_size=compute_window_size(history.completed_step_count),
        projections=project_embeddings(history, use_caption_words=include_examples),
        clusters=[] if ranking is None else select_cluster_examples(ranking),
        sections=sections,
        summary_metrics=_SUMMARY_METRICS,
    )
    with write_atomically(
        history.directory.report_path, private=include_examples
    ) as temporary_path:
        temporary_path.write_text(page, encoding="utf-8")
    return history.directory.report_path


def check_report_path(run: RunDirectory) -> None:
    """Check that the report of `run` can be written, and would replace only an earlier report.

    Raises:
        InputError: If an unrelated file exists at the report path, or the directory is not
            writable.
    """
    with suppress(OSError), run.report_path.open("rb") as file:
        if _TITLE_SUFFIX in file.read(_MAX_HEAD_BYTE_COUNT):
            check_writable(run.path)
            return
    check_output_path(run.report_path, is_file=True)


def _redact_paths(settings: Mapping[str, Any]) -> dict[str, Any]:
    """Return the dotted `settings` with base names for encoders, and other paths redacted."""
    # PureWindowsPath accepts both separators, so the run may come from either platform.
    base_names = {key: PureWindowsPath(settings[key]).name for key in _ENCODER_SETTINGS}
    return {
        **settings,
        **base_names,
        **{key: "(hidden)" for key in _PATH_SETTINGS if settings.get(key)},
    }
