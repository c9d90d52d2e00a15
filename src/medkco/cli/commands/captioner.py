"""The `medkco captioner` command group."""

from dataclasses import asdict
from pathlib import Path
from typing import Annotated

from typer import Argument, Option, Typer

from medkco.cli import options, training_options
from medkco.cli.output import print_json, print_table

app = Typer(
    help="Train, run and evaluate a captioner, which generates reports from images.",
    no_args_is_help=True,
)

CaptionerDirectory = Annotated[
    Path,
    Argument(metavar="CAPTIONER", help="Run directory of a captioner, or captioner directory."),
]
BeamCount = Annotated[
    int, Option(help="Number of beams in the beam search. 1 selects greedy decoding.")
]
ReportUnit = Annotated[
    str | None,
    Option(
        "--per",
        metavar="image|study",
        help="Generate one report per image or per study. Defaults to the unit of the training.",
    ),
]


@app.command("train")
def run_captioner_train(
    model: options.ModelName,
    manifests: options.Manifests,
    out: training_options.OutputRun,
    modality: Annotated[
        str | None,
        Option(help="Knowledge pack for a MODEL that has none: cfp, oct, cxr or a pack file."),
    ] = None,
    frozen: Annotated[
        bool | None,
        Option(
            "--frozen/--no-frozen",
            help="Freeze the image tower and train only the decoder, which is much faster. It is "
            "the default if the image encoder of MODEL was frozen.",
        ),
    ] = None,
    image_encoder: Annotated[
        str | None,
        Option(
            metavar="NAME",
            help="Initialize the image tower from this pretrained timm encoder instead of "
            "MODEL, as a baseline.",
        ),
    ] = None,
    steps: training_options.Steps = None,
    seed: training_options.Seed = None,
    drop_unreadable: options.DropUnreadable = False,
    drop_leaks: training_options.DropLeaks = False,
    config: training_options.Config = None,
    overrides: training_options.Overrides = None,
    columns: options.Columns = None,
    image_root: options.ImageRoot = None,
    where: options.Where = None,
    encoding: options.Encoding = None,
    as_json: options.AsJson = False,
) -> None:
    """Train a text decoder on the image tower of a model."""
    from medkco.progress import is_main_process
    from medkco.workflows.captioner_train import train_captioner

    result = train_captioner(
        model,
        manifests,
        out=out,
        modality=modality,
        frozen=frozen,
        image_encoder=image_encoder,
        steps=steps,
        seed=seed,
        config=config,
        settings=training_options.parse_overrides(
            overrides, drop_unreadable=drop_unreadable, drop_leaks=drop_leaks
        ),
        columns=options.parse_assignments(columns, "--column"),
        image_root=image_root,
        where=where,
        encoding=encoding,
    )
    if not is_main_process():
        return
    if as_json:
        print_json(asdict(result))
    else:
        print(f"Trained {result.steps:,} steps. Saved the captioner to {result.captioner}.")


@app.command("generate")
def run_captioner_generate(
    captioner: CaptionerDirectory,
    images: options.Images,
    per: ReportUnit = None,
    split: Annotated[
        str, Option(help="Split to use from manifests: test, val, train or all.")
    ] = "all",
    beams: BeamCount = 3,
    out: options.OutputTable = None,
    drop_unreadable: options.DropUnreadable = False,
    columns: options.Columns = None,
    image_root: options.ImageRoot = None,
    where: options.Where = None,
    encoding: options.Encoding = None,
    device: options.Device = "auto",
    as_json: options.AsJson = False,
) -> None:
    """Generate a report for each image or study."""
    from medkco.progress import print_notice
    from medkco.workflows.captioner_generate import generate_reports

    reports = generate_reports(
        captioner,
        images,
        per=per,
        split=split,
        beams=beams,
        out=out,
        drop_unreadable=drop_unreadable,
        columns=options.parse_assignments(columns, "--column"),
        image_root=image_root,
        where=where,
        encoding=encoding,
        device=device,
    )
    if as_json:
        print_json({"reports": reports.to_dict("records")})
    elif not out:
        print_table(list(reports), reports.itertuples(index=False))
    if out:
        print_notice(f"Wrote {out}.")


@app.command("evaluate")
def run_captioner_evaluate(
    captioner: CaptionerDirectory,
    manifests: options.Manifests,
    split: options.EvaluationSplit = "test",
    per: ReportUnit = None,
    modality: Annotated[
        str | None,
        Option(
            help="Knowledge pack for the clinical F1. Defaults to that of the pretrained model."
        ),
    ] = None,
    beams: BeamCount = 3,
    drop_unreadable: options.DropUnreadable = False,
    keep_leaks: options.KeepLeaks = False,
    columns: options.Columns = None,
    image_root: options.ImageRoot = None,
    where: options.Where = None,
    encoding: options.Encoding = None,
    device: options.Device = "auto",
    as_json: options.AsJson = False,
) -> None:
    """Evaluate a captioner and three baselines, with 95% confidence intervals.

    The baselines return the training report with the best BLEU-4, the most common one, and that of
    the nearest training image.
    """
    from medkco.cli.captioner_output import print_captioner_evaluation
    from medkco.workflows.captioner_evaluate import evaluate_captioner

    evaluation = evaluate_captioner(
        captioner,
        manifests,
        split=split,
        per=per,
        modality=modality,
        beams=beams,
        drop_unreadable=drop_unreadable,
        keep_leaks=keep_leaks,
        columns=options.parse_assignments(columns, "--column"),
        image_root=image_root,
        where=where,
        encoding=encoding,
        device=device,
    )
    if as_json:
        print_json(asdict(evaluation))
    else:
        print_captioner_evaluation(evaluation)
