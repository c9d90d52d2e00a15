"""The `medkco compare` command."""

from dataclasses import asdict
from pathlib import Path
from typing import Annotated

from typer import Option

from medkco.cli import options, training_options
from medkco.cli.output import print_json


def run_compare(
    manifests: options.Manifests,
    test_manifests: Annotated[
        list[Path],
        Option("--test", metavar="MANIFEST...", help="Test manifests to evaluate each run on."),
    ],
    out: Annotated[
        Path,
        Option(
            metavar="DIR",
            help="Output directory for runs and results. Existing runs in it are reused.",
        ),
    ],
    modality: options.Modality = None,
    study: Annotated[
        str,
        Option(help="Predefined set of arms: recipes, parts, components, alpha, stages or order."),
    ] = "recipes",
    arms: Annotated[
        list[str] | None,
        Option(
            "--arm",
            metavar="RECIPE[,KEY=VALUE]...",
            help="Custom arm: a recipe followed by setting overrides. Replaces --study. "
            "Repeatable.",
        ),
    ] = None,
    references: Annotated[
        list[str] | None,
        Option(
            "--reference",
            metavar="MODEL",
            help="Model to score on the same test rows without training, such as a published "
            "one. Repeatable.",
        ),
    ] = None,
    seeds: Annotated[int, Option(help="Number of seeds, and therefore of runs, per arm.")] = 3,
    task: options.EvaluationTask = "zero-shot",
    split: Annotated[
        str,
        Option(help="Split to score: test, val, train or all. Use val to select hyperparameters."),
    ] = "test",
    labels: options.Classes = None,
    half: options.HalfPrecision = False,
    preset: training_options.Preset = None,
    framework: training_options.Framework = None,
    steps: training_options.Steps = None,
    hold_out: training_options.HoldOut = None,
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
    """Train several configurations over several seeds and compare their scores.

    Each configuration is an arm. Differences are relative to the first arm and paired by seed.
    """
    from medkco.reporting.comparison import format_comparison_table
    from medkco.workflows.compare import compare
    from medkco.workflows.compare_scores import Benchmark

    comparison = compare(
        manifests,
        modality,
        tests=[Benchmark(path, task, split, labels or (), half) for path in test_manifests],
        out=out,
        study=study,
        arms=arms or (),
        references=references or (),
        seeds=seeds,
        preset=preset,
        framework=framework,
        steps=steps,
        hold_out=hold_out,
        config=config,
        settings=training_options.parse_overrides(
            overrides, drop_unreadable=drop_unreadable, drop_leaks=drop_leaks
        ),
        columns=options.parse_assignments(columns, "--column"),
        image_root=image_root,
        where=where,
        encoding=encoding,
    )
    if as_json:
        print_json(asdict(comparison))
    else:
        print(format_comparison_table(comparison), end="")
