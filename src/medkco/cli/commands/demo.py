"""The `medkco demo` command."""

from dataclasses import asdict
from pathlib import Path
from typing import Annotated

from typer import Option

from medkco.cli import options
from medkco.cli.output import print_json


def run_demo(
    out: Annotated[
        Path, Option(metavar="DIR", help="Output directory for the synthetic data and the run.")
    ] = Path("medkco-demo"),
    as_json: options.AsJson = False,
) -> None:
    """Train and evaluate a small model on synthetic images, and write its run report."""
    from medkco.cli.evaluation_output import print_evaluation
    from medkco.workflows.demo import demo

    result = demo(out)
    evaluation = result.evaluation
    if as_json:
        print_json(asdict(evaluation) | {"report": str(result.report)})
    else:
        print_evaluation(evaluation)
        chance_level = 1 / len(evaluation.classes)
        print(f"\nChance-level accuracy is {chance_level:.3f}. The images are synthetic.")
        print(f"Open the run report in a browser: {result.report.resolve().as_uri()}")
