"""Text output for an evaluation."""

from collections.abc import Iterable, Mapping

from medkco.cli.output import print_table
from medkco.evaluation.metrics.bootstrap import Estimate
from medkco.evaluation.metrics.classification import ClassScores
from medkco.evaluation.results import Evaluation, Group
from medkco.evaluation.summary import format_evaluation_summary, format_threshold

_CLASS_METRICS = ("sensitivity", "specificity", "auc", "average_precision", "f1")
_THRESHOLD_METRICS = ("sensitivity_at_threshold", "specificity_at_threshold")


def print_evaluation(evaluation: Evaluation) -> None:
    """Print the summary of `evaluation`, and its overall, per-class and per-group metrics."""
    print(*format_evaluation_summary(evaluation), "", sep="\n")
    _print_overall_metrics(evaluation)
    if evaluation.classes:
        _print_class_metrics("class", evaluation.unit_name, evaluation.classes)
        _print_threshold_metrics(evaluation)
        if difference := evaluation.difference:
            _print_class_metrics("difference", evaluation.unit_name, difference.classes)
    for column, groups in evaluation.groups.items():
        _print_group_metrics(column, groups, list(evaluation.metrics))


def _print_overall_metrics(evaluation: Evaluation) -> None:
    unit_text = "value" if evaluation.studies is None else "per study"
    columns = {f"{unit_text} (95% interval)": evaluation.metrics}
    if evaluation.versus and evaluation.difference:
        columns |= {
            "versus": evaluation.versus.metrics,
            "difference": evaluation.difference.metrics,
        }
    if evaluation.image_metrics:
        columns["per image"] = evaluation.image_metrics
    print_table(
        ["metric", *columns],
        [
            (name, *(metrics.get(name, "-") for metrics in columns.values()))
            for name in evaluation.metrics
        ],
    )


def _format_metrics(metrics: Mapping[str, Estimate], metric_names: Iterable[str]) -> list[str]:
    return [str(metrics.get(metric_name, "-")) for metric_name in metric_names]


def _print_class_metrics(title: str, unit_name: str, classes: Mapping[str, ClassScores]) -> None:
    print()
    print_table(
        [title, unit_name, *_CLASS_METRICS],
        [
            (name, scores.images, *_format_metrics(scores.metrics, _CLASS_METRICS))
            for name, scores in classes.items()
        ],
    )


def _print_threshold_metrics(evaluation: Evaluation) -> None:
    thresholds = {name: format_threshold(value) for name, value in evaluation.thresholds.items()}
    rows = [
        (name, thresholds.get(name, "-"), *_format_metrics(scores.metrics, _THRESHOLD_METRICS))
        for name, scores in evaluation.classes.items()
        if scores.metrics.keys() & _THRESHOLD_METRICS
    ]
    if rows:
        print()
        print_table(["class", "threshold", *_THRESHOLD_METRICS], rows)
        if evaluation.softmax is not None:
            softmax_text = (
                "with --softmax and the same labels" if evaluation.softmax else "without --softmax"
            )
            command = "predict" if evaluation.studies is None else "predict --per study"
            print(f"The thresholds apply to the probabilities of {command} {softmax_text}.")


def _print_group_metrics(column: str, groups: dict[str, Group], metric_names: list[str]) -> None:
    print()
    print_table(
        [column, "images", "patients", "metric", "value (95% interval)"],
        [
            (value or "(empty)", group.images, group.patients, name, group.metrics[name])
            for name in metric_names
            for value, group in groups.items()
            if name in group.metrics
        ],
    )
