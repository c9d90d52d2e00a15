"""The `medkco fit` command."""

from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Option

from medkco.cli import options, training_options
from medkco.cli.output import print_json, print_table

if TYPE_CHECKING:
    from medkco.workflows.fit import FitResult


def run_fit(
    model: options.ModelName,
    manifests: options.Manifests,
    out: Annotated[Path, Option(metavar="CLASSIFIER", help="Classifier directory to write.")],
    labels: Annotated[
        list[str] | None,
        Option(
            "--label",
            metavar="TEXT",
            help="Class to fit. Repeatable. Defaults to all classes in the training rows.",
        ),
    ] = None,
    target: Annotated[
        str | None,
        Option(metavar="COLUMN", help="Read the classes from this column instead of the labels."),
    ] = None,
    ordinal: Annotated[
        bool,
        Option(
            "--ordinal",
            help="Treat the classes as grades: numbers, or each --label in ascending order.",
        ),
    ] = False,
    sensitivity: Annotated[
        float | None,
        Option(
            metavar="FRACTION",
            help="Select each threshold for this sensitivity, such as 0.95. By default, the "
            "thresholds balance sensitivity and specificity.",
        ),
    ] = None,
    negative_class: Annotated[
        str | None,
        Option(
            metavar="CLASS",
            help="Class without a finding, in a single-label task. Defaults to one with a name "
            "such as normal, 0, 'no X' or non-X.",
        ),
    ] = None,
    finetune: Annotated[bool, Option("--finetune", help="Also train the image tower.")] = False,
    epochs: Annotated[int, Option(help="Number of epochs. Used only with --finetune.")] = 10,
    learning_rate: Annotated[
        float, Option(help="Peak learning rate. Used only with --finetune.")
    ] = 1e-5,
    modality: options.PromptModality = None,
    drop_unreadable: options.DropUnreadable = False,
    drop_leaks: training_options.DropLeaks = False,
    columns: options.Columns = None,
    image_root: options.ImageRoot = None,
    where: options.Where = None,
    encoding: options.Encoding = None,
    device: options.Device = "auto",
    as_json: options.AsJson = False,
) -> None:
    """Fit and save a calibrated classifier, starting from the text prompts of its classes.

    It is fitted on the train rows and calibrated on the val rows, or by cross-validation if there
    are none. predict, evaluate and export accept the directory.
    """
    from medkco.workflows.fit import fit

    result = fit(
        model,
        manifests,
        out=out,
        labels=labels or (),
        target=target,
        ordinal=ordinal,
        sensitivity=sensitivity,
        negative_class=negative_class,
        finetune=finetune,
        epochs=epochs,
        learning_rate=learning_rate,
        modality=modality,
        drop_unreadable=drop_unreadable,
        drop_leaks=drop_leaks,
        columns=options.parse_assignments(columns, "--column"),
        image_root=image_root,
        where=where,
        encoding=encoding,
        device=device,
    )
    if as_json:
        print_json(asdict(result))
    else:
        _print_result(result)


def _print_result(result: "FitResult") -> None:
    print(
        f"Fitted {len(result.classes):,} {result.kind} classes on {result.training_images:,} "
        f"images, and saved the classifier to {result.classifier}."
    )
    if result.negative_class is not None:
        print(f"The negative class is '{result.negative_class}'.")
    if result.finetuned_epochs:
        print(f"Kept the image tower of epoch {result.finetuned_epochs}.")
    thresholds = [(name, f"{value:.4g}") for name, value in result.thresholds.items()]
    print()
    if result.kind == "ordinal":
        print_table(["grade or higher", "threshold"], thresholds[1:])
    else:
        print_table(["class", "threshold"], thresholds)
    if result.validation:
        origin = "cross-validated training" if result.is_cross_validated else "validation"
        print(f"\nCalibrated on {result.validation_images:,} {origin} images. Their metrics:")
        print_table(
            ["metric", "value"],
            [(name, f"{value:.3f}") for name, value in result.validation.items()],
        )
        print("These are optimistic. Run evaluate on test rows.")
