"""Time every command in a new process, and its Python function on a small and a large input.

    python benchmarks/commands.py odir5k/manifest.csv
    python benchmarks/commands.py odir5k/manifest.csv --commands start-up predict

MANIFEST needs labels, captions and patients. The models have the `small` preset and four steps of
training, so that the times show more than the image tower, which `embedding.py` measures. The
start-up row uses the `cpu` preset. `demo` trains for 150 steps, so it runs only on request. Each
measurement starts with an empty disk cache.
"""

import argparse
import compileall
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import timeit
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import NamedTuple

import command_inputs
from trainers import run_module

import medkco

SMALL_IMAGE_COUNT, TRAINING_IMAGE_COUNT, START_UP_IMAGE_COUNT = 60, 60, 16
START_UP_ROUND_COUNT = 3
STEP_SETTINGS = {"steps": 4, "optimizer.batch_size": 8}
SETTINGS = {"preset": "small", **STEP_SETTINGS}


class Command(NamedTuple):
    """One row of the table.

    Attributes:
        arguments: The command line after `medkco`.
        function: The equivalent Python call.
        unit: What the input consists of, or None if its size is fixed.
    """

    arguments: list
    function: Callable[[], object]
    unit: str | None = "images"


def build_commands(shared_directory, inputs, output_directory, modality, labels):
    """Return the `Command` by name, for the directories of `write_models` and `write_inputs`."""
    run, captioner = shared_directory / "run", shared_directory / "captioner"
    checkpoint, training = shared_directory / "flair.safetensors", shared_directory / "training.csv"
    images, table, captions, reports = (
        inputs / f"{name}.csv" for name in ("images", "table", "captions", "reports")
    )
    archive, archive_reports = inputs / "dicom" / "archive", inputs / "dicom" / "reports.csv"
    embeddings = inputs / "embeddings.parquet"
    out, csv, parquet, html, pack = (
        output_directory / f"out{suffix}" for suffix in ("", ".csv", ".parquet", ".html", ".yaml")
    )
    with_pack, with_labels = ["--modality", modality], [f"--label={label}" for label in labels]
    with_steps, with_settings = map(format_settings, (STEP_SETTINGS, SETTINGS))
    text_encoder, arms = command_inputs.TEXT_ENCODER, ["baseline"]
    return {
        "import kermany": Command(
            ["import", "kermany", inputs / "kermany", "--out", csv],
            lambda: medkco.import_dataset("kermany", inputs / "kermany", csv),
        ),
        "import dicom": Command(
            ["import", "dicom", archive, "--reports", archive_reports, "--out", csv],
            lambda: medkco.import_dicom(archive, csv, reports=archive_reports),
        ),
        "label": Command(
            ["label", captions, *with_pack, "--out", csv],
            lambda: medkco.label_reports(captions, modality, csv),
            "rows",
        ),
        "split": Command(
            ["split", images, "--out", csv], lambda: medkco.split_manifest(images, csv)
        ),
        "draft-pack": Command(
            ["draft-pack", table, "--out", pack], lambda: medkco.draft_pack(table, pack), "rows"
        ),
        "check": Command(["check", images, *with_pack], lambda: medkco.check(images, modality)),
        "plan": Command(["plan", table, *with_pack], lambda: medkco.plan(table, modality), "rows"),
        "train": Command(
            ["train", images, *with_pack, *with_settings, "--out", out],
            lambda: medkco.train(images, modality, out=out, settings=SETTINGS),
        ),
        "compare": Command(
            [
                *("compare", training, *with_pack, *with_settings, "--seeds", 2, "--out", out),
                *(*(f"--arm={arm}" for arm in arms), "--test", images),
            ],
            lambda: medkco.compare(
                training, modality, tests=images, out=out, arms=arms, seeds=2, settings=SETTINGS
            ),
            None,
        ),
        "evaluate": Command(["evaluate", run, images], lambda: medkco.evaluate(run, images)),
        "evaluate --report": Command(
            ["evaluate", run, images, "--report", html],
            lambda: medkco.evaluate(run, images, report=html),
        ),
        "report": Command(["report", run, "--test", images], lambda: medkco.report(run, images)),
        "adapt": Command(
            ["adapt", run, images, *with_labels, "--out", out],
            lambda: medkco.adapt(run, images, labels, out=out),
        ),
        "fit": Command(
            ["fit", run, images, "--out", out], lambda: medkco.fit(run, images, out=out)
        ),
        "predict": Command(
            ["predict", run, images, *with_labels], lambda: medkco.predict(run, images, labels)
        ),
        "embed": Command(
            ["embed", run, images, "--out", parquet], lambda: medkco.embed(run, images, parquet)
        ),
        "search": Command(
            ["search", run, embeddings, "--text", labels[0]],
            lambda: medkco.ImageIndex(run, embeddings).search(labels[0]),
        ),
        "export": Command(["export", run, "--out", out], lambda: medkco.export(run, out=out), None),
        "convert": Command(
            ["convert", checkpoint, *with_pack, "--text-encoder", text_encoder, "--out", out],
            lambda: medkco.convert(checkpoint, modality, out=out, text_encoder=text_encoder),
            None,
        ),
        "captioner train": Command(
            ["captioner", "train", run, images, *with_steps, "--out", out],
            lambda: medkco.train_captioner(run, images, out=out, settings=STEP_SETTINGS),
        ),
        "captioner generate": Command(
            ["captioner", "generate", captioner, reports],
            lambda: medkco.generate_reports(captioner, reports),
            "reports",
        ),
        "captioner evaluate": Command(
            ["captioner", "evaluate", captioner, reports],
            lambda: medkco.evaluate_captioner(captioner, reports),
            "reports",
        ),
        "demo": Command(["demo", "--out", out], lambda: medkco.demo(out), None),
    }


def format_settings(settings):
    """Return the command line options for the dict `settings`."""
    return [f"--set={key}={value}" for key, value in settings.items()]


def write_models(rows, modality, directory):
    """Write a run, a captioner and a checkpoint for `convert` into `directory`."""
    manifest, run = directory / "training.csv", directory / "run"
    rows.to_csv(manifest, index=False)
    medkco.train(manifest, modality, out=run, settings=SETTINGS)
    medkco.train_captioner(run, manifest, out=directory / "captioner", settings=STEP_SETTINGS)
    command_inputs.write_flair_checkpoint(directory / "flair.safetensors")


def measure_start_up(rows, modality, labels, directory):
    """Return the seconds of `import torch` and of `predict` on one image, by alternating round."""
    run = directory / "cpu-run"
    medkco.train(rows, modality, out=run, preset="cpu", settings=STEP_SETTINGS)
    predict = ["-m", "medkco", "predict", run, rows["image"].iloc[0]]
    commands = (["-c", "import torch"], [*predict, *(f"--label={label}" for label in labels)])

    def time_process(arguments):
        reset_output_directory(directory / "output")
        command = [sys.executable, *arguments]
        return timeit.timeit(partial(subprocess.check_output, command), number=1)

    return [tuple(map(time_process, commands)) for _ in range(START_UP_ROUND_COUNT)]


def format_start_up(rounds):
    """Return the table row for the result of `measure_start_up`."""
    torch_seconds, predict_seconds = map(statistics.median, zip(*rounds, strict=True))
    ratios = [predict / torch for torch, predict in rounds]
    return (
        f"| Start-up: `predict`, `cpu` preset | 1 image | {predict_seconds:.1f}, which is "
        f"{statistics.median(ratios):.2f} ({min(ratios):.2f} to {max(ratios):.2f}) times "
        f"`import torch` ({torch_seconds:.1f}) | | | |"
    )


def reset_output_directory(directory):
    """Empty `directory`, and select a disk cache inside it."""
    shutil.rmtree(directory, ignore_errors=True)
    directory.mkdir()
    os.environ["MEDKCO_CACHE_DIR"] = str(directory / "cache")


def time_command(small_command, large_command, output_directory):
    """Return the table columns: CLI seconds and GiB, then Python seconds for each input."""
    reset_output_directory(output_directory)
    result = run_module(["medkco", *small_command.arguments])
    columns = [f"{result.elapsed_seconds:.1f}", f"{result.peak_memory_gib:.1f}", "", ""]
    for index, command in enumerate([small_command, large_command][: 1 + bool(large_command.unit)]):
        reset_output_directory(output_directory)
        columns[2 + index] = f"{timeit.timeit(command.function, number=1):.2f}"
    return columns


def describe_sizes(unit, image_counts):
    """Return the small and the large input size, such as "60 or 400 images"."""
    if unit is None:
        return "fixed"
    sizes = {
        "images": image_counts,
        "rows": [count * command_inputs.TABLE_ROWS_PER_IMAGE for count in image_counts],
        "reports": [count // command_inputs.IMAGES_PER_REPORT for count in image_counts],
    }
    return "{:,} or {:,} {}".format(*sizes[unit], unit)


def main():
    """Print a Markdown table with one row per command."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("manifest", type=Path)
    parser.add_argument("--modality", default="cfp")
    parser.add_argument("--images", type=int, default=400, help="size of the large input")
    parser.add_argument("--commands", nargs="+", help="row names; by default, all but demo")
    options = parser.parse_args()
    image_counts = (SMALL_IMAGE_COUNT, options.images)
    training_rows, *input_rows = command_inputs.sample_rows(
        options.manifest, (TRAINING_IMAGE_COUNT, *image_counts)
    )
    labels = training_rows["labels"].unique().tolist()
    # An installed package has its bytecode, which a source checkout may lack.
    compileall.compile_dir(Path(medkco.__file__).parent, quiet=1)
    for name in medkco.__all__:  # The Python times exclude these imports.
        getattr(medkco, name)

    with tempfile.TemporaryDirectory() as temporary_directory:
        directory = Path(temporary_directory)
        input_directories = [directory / "small", directory / "large"]
        reset_output_directory(output_directory := directory / "output")
        small_commands, large_commands = (
            build_commands(directory, inputs, output_directory, options.modality, labels)
            for inputs in input_directories
        )
        names = options.commands or ["start-up", *(key for key in small_commands if key != "demo")]
        if unknown_names := set(names) - {"start-up", *small_commands}:
            parser.error(f"unknown commands: {', '.join(sorted(unknown_names))}")

        print("| Command | Small or large input | CLI, small, s | Peak GiB |", end=" ")
        print("Python, small, s | Python, large, s |\n" + "|---" * 6 + "|")
        if "start-up" in names:
            names.remove("start-up")
            rows = training_rows[:START_UP_IMAGE_COUNT]
            print(format_start_up(measure_start_up(rows, options.modality, labels, directory)))
        if not names:
            return
        write_models(training_rows, options.modality, directory)
        for rows, inputs in zip(input_rows, input_directories, strict=True):
            command_inputs.write_inputs(rows, inputs)
            medkco.embed(directory / "run", inputs / "images.csv", inputs / "embeddings.parquet")
        for name in names:
            columns = time_command(small_commands[name], large_commands[name], output_directory)
            sizes = describe_sizes(small_commands[name].unit, image_counts)
            print(f"| `{name}` | {sizes} | {' | '.join(columns)} |", flush=True)


if __name__ == "__main__":
    main()
