"""The `medkco train` command."""

from dataclasses import asdict

from medkco.cli import options, training_options
from medkco.cli.output import print_json


def run_train(
    manifests: options.Manifests,
    out: training_options.OutputRun,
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
) -> None:
    """Pretrain an image-text model, or resume an interrupted run."""
    from medkco.progress import is_main_process
    from medkco.workflows.train import train

    result = train(
        manifests,
        modality,
        out=out,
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
    if not is_main_process():
        return
    if as_json:
        print_json(asdict(result))
    else:
        throughput = result.pairs_per_second
        throughput_suffix = f" at {throughput:.1f} pairs/s" if throughput else ""
        is_earlier = result.selected_step != result.steps
        model_name = f"best model, of step {result.selected_step:,}," if is_earlier else "model"
        print(
            f"Trained {result.steps:,} steps{throughput_suffix}. Saved the {model_name} to "
            f"{result.model}."
        )
