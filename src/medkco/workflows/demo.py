"""`medkco demo`: training, evaluation and a run report on synthetic images."""

from dataclasses import dataclass
from pathlib import Path

from medkco.data.importers.synthetic import write_synthetic_dataset
from medkco.evaluation.results import Evaluation
from medkco.files import StrPath, check_output_path
from medkco.progress import print_notice
from medkco.reporting.run_page import EvaluationSection, check_report_path, write_run_page
from medkco.runs.directory import RunDirectory
from medkco.runs.history import RunHistory
from medkco.workflows.evaluate import evaluate
from medkco.workflows.train import train

_STEP_COUNT = 150


@dataclass(frozen=True)
class DemoResult:
    """The outputs of `demo`.

    Attributes:
        evaluation: The zero-shot metrics on the synthetic test images.
        report: The path of the run report.
    """

    evaluation: Evaluation
    report: Path


def demo(out: StrPath = "medkco-demo") -> DemoResult:
    """Generate synthetic images, train a small model through all five stages and evaluate it.

    Args:
        out: The directory for `synthetic-data/` and `run/`. A repeated call reuses both.

    Returns:
        The test metrics and the path of the run report.

    Raises:
        InputError: If either subdirectory contains other files.
    """
    output_directory = Path(out).expanduser()
    data_directory, run_directory = output_directory / "synthetic-data", output_directory / "run"
    manifest = data_directory / "manifest.csv"
    run = RunDirectory(run_directory)
    run.check_can_train("pretraining")
    check_report_path(run)
    if not manifest.exists():
        check_output_path(data_directory)
        print_notice(f"Generating synthetic fundus-like images in {data_directory}.")
        write_synthetic_dataset(data_directory)
    train(manifest, "cfp", out=run_directory, preset="small", steps=_STEP_COUNT)
    evaluation = evaluate(run_directory, manifest)
    history = RunHistory.from_directory(run)
    section = EvaluationSection("synthetic test images", evaluation)
    return DemoResult(evaluation, write_run_page(history, [section], include_examples=True))
