"""The `medkco evaluate` command."""

from dataclasses import asdict
from pathlib import Path
from typing import Annotated

from typer import Option

from medkco.cli import options
from medkco.cli.output import print_json


def run_evaluate(
    model: options.ModelName,
    manifests: options.Manifests,
    task: options.EvaluationTask = "zero-shot",
    split: options.EvaluationSplit = "test",
    labels: options.Classes = None,
    group_columns: Annotated[
        list[str] | None,
        Option(
            "--by",
            metavar="COLUMN",
            help="Also compute the metrics for each value of this manifest column. Repeatable.",
        ),
    ] = None,
    per: options.Per = "image",
    versus: Annotated[
        str | None,
        Option(
            metavar="MODEL",
            help="Also score this model on the same rows, and give the paired difference.",
        ),
    ] = None,
    modality: Annotated[
        str | None,
        Option(
            help="Knowledge pack that supplies the prompts of a model without one, such as a "
            "published model: cfp, oct, cxr or the path of a pack file."
        ),
    ] = None,
    report: Annotated[
        Path | None,
        Option(
            metavar="FILE",
            help="Write the error review page to this HTML file. It contains patient images.",
        ),
    ] = None,
    predictions: Annotated[
        Path | None,
        Option(
            metavar="FILE",
            help="Write the prediction of each image or study to this table file, such as a .csv.",
        ),
    ] = None,
    validation: Annotated[
        list[Path] | None,
        Option(
            metavar="MANIFEST...",
            help="Manifests to select the thresholds and the L2 penalty of the probe on. "
            "Defaults to the val split of the evaluated manifests.",
        ),
    ] = None,
    training: Annotated[
        list[Path] | None,
        Option(
            metavar="MANIFEST...",
            help="Manifests to fit the probe on. Defaults to the train split of the "
            "evaluated manifests.",
        ),
    ] = None,
    shots: Annotated[
        int | None,
        Option(
            help="Number of training images per class for a few-shot probe. Defaults to all images."
        ),
    ] = None,
    trials: Annotated[
        int, Option(help="Number of few-shot training sets to sample. Used only with --shots.")
    ] = 5,
    reliability_plot: Annotated[
        Path | None,
        Option(metavar="FILE", help="Write a reliability diagram to this PNG, PDF or SVG file."),
    ] = None,
    adapt: Annotated[
        bool,
        Option(
            "--adapt",
            help="First adapt the model to the test images, without their labels. The result is "
            "marked as such.",
        ),
    ] = False,
    drop_unreadable: options.DropUnreadable = False,
    keep_leaks: options.KeepLeaks = False,
    half: options.HalfPrecision = False,
    columns: options.Columns = None,
    image_root: options.ImageRoot = None,
    where: options.Where = None,
    encoding: options.Encoding = None,
    device: options.Device = "auto",
    as_json: options.AsJson = False,
) -> None:
    """Evaluate a model or a classifier on a test set, with 95% confidence intervals.

    The intervals come from a bootstrap over patients. Duplicate images and leaks from the
    training data are excluded by default.
    """
    from medkco.cli.evaluation_output import print_evaluation
    from medkco.workflows.evaluate import evaluate

    evaluation = evaluate(
        model,
        manifests,
        task=task,
        split=split,
        labels=labels or (),
        by=group_columns or (),
        per=per,
        versus=versus,
        modality=modality,
        report=report,
        predictions=predictions,
        validation=validation or None,
        training=training or None,
        shots=shots,
        trials=trials,
        reliability_plot=reliability_plot,
        adapt=adapt,
        drop_unreadable=drop_unreadable,
        keep_leaks=keep_leaks,
        half=half,
        columns=options.parse_assignments(columns, "--column"),
        image_root=image_root,
        where=where,
        encoding=encoding,
        device=device,
    )
    if as_json:
        print_json(asdict(evaluation))
    else:
        print_evaluation(evaluation)
