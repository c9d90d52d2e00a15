"""The `medkco plan` command."""

from dataclasses import asdict
from pathlib import Path
from typing import Annotated

from typer import Option

from medkco.cli import options, training_options
from medkco.cli.output import print_json, print_table


def run_plan(
    manifests: options.Manifests,
    modality: options.Modality = None,
    preset: training_options.Preset = None,
    framework: training_options.Framework = None,
    recipe: training_options.Recipe = None,
    steps: training_options.Steps = None,
    seed: training_options.Seed = None,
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
    out: Annotated[
        Path | None,
        Option(help="Ignored. Accepted so that the arguments of a train command can be reused."),
    ] = None,
) -> None:
    """Print the curriculum stages with their row, pair and step counts, without training."""
    from medkco.workflows.plan import plan

    summary = plan(
        manifests,
        modality,
        preset=preset,
        framework=framework,
        recipe=recipe,
        steps=steps,
        seed=seed,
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
        print_json(asdict(summary))
        return
    print_table(
        ["stage", "rows", "pairs", "steps"],
        [(stage.name, stage.rows, stage.pairs, stage.steps) for stage in summary.stages],
    )
    batch_size = summary.settings["optimizer"]["batch_size"]
    print(f"\n{summary.rows:,} training rows, {summary.steps:,} steps of {batch_size} pairs.")
    if summary.estimated:
        print("Description stage sizes are estimates until the captions are ranked in training.")
