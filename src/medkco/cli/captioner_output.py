"""Text output for the evaluation of a captioner."""

from medkco.captioning.evaluator import CaptionerEvaluation
from medkco.cli.output import print_table
from medkco.evaluation.summary import format_evaluation_summary


def print_captioner_evaluation(evaluation: CaptionerEvaluation) -> None:
    """Print the summary of `evaluation`, and the metrics of the captioner and its baselines."""
    print(*format_evaluation_summary(evaluation), sep="\n")
    print(f"The captioner generated {evaluation.distinct_reports:,} unique reports.")
    if not evaluation.baselines:
        print("No baselines: they require the run directory, or 'train' rows in a manifest.")
    print()
    metrics_by_method = {"captioner": evaluation.metrics, **evaluation.baselines}
    print_table(
        ["metric", *(method.replace("_", " ") for method in metrics_by_method)],
        [
            (metric_name, *(metrics[metric_name] for metrics in metrics_by_method.values()))
            for metric_name in evaluation.metrics
        ],
    )
