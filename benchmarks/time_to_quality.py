"""Compare a cold `medkco train` with a long open_clip run of the same encoders on ODIR-5K.

python benchmarks/time_to_quality.py DATA OUT [--minutes 30] [--split val] [--open-clip=OPTIONS]

open_clip trains on the same rows, with texts from the same pack, for as many steps as fit in the
time. OUT must not exist.
"""

import argparse
import os
import shlex
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from safetensors.torch import save_file
from suite import CORPORA, score_column
from trainers import run_module, write_open_clip_model
from workloads import Workload

import medkco
from medkco.knowledge.prompts import Findings, sample_text
from medkco.models.calibration import Calibration
from medkco.models.devices import resolve_device
from medkco.settings.recipes import PRESETS

COLUMN = CORPORA["fundus"].columns["ODIR-5K"]
IMAGE_ENCODER = PRESETS["cpu"]["model.image_encoder"].removeprefix("timm/")
WORKLOAD = Workload(IMAGE_ENCODER, PRESETS["cpu"]["model.text_encoder"], 224, 0, batch_size=32)
DEFAULT_OPEN_CLIP_OPTIONS = "--lock-image --lock-image-unlocked-groups=3 --lr=1e-4"
CALIBRATION_STEP_COUNT = 8


def write_pairs(path, pair_count, options):
    """Write `pair_count` training images, in shuffled epochs, each with a newly sampled text."""
    generator, pack = np.random.default_rng(0), medkco.load_pack("cfp")
    rows = medkco.read_manifest(options.data_directory / COLUMN.manifest, where="split == train")
    rows = rows.take(np.resize(generator.permutation(len(rows)), pair_count))
    texts = [
        sample_text(pack, Findings(tuple(map(pack.find, labels.split(";")))), generator)[0]
        for labels in rows["labels"]
    ]
    pd.DataFrame({"filepath": rows["image"], "title": texts}).to_csv(path, sep="\t", index=False)


def train_open_clip(name, step_count, options):
    """Train for `step_count` steps in the directory `name`, and return the `ProcessResult`."""
    directory = options.output_directory / name
    directory.mkdir(parents=True)
    write_open_clip_model(
        WORKLOAD,
        directory,
        WORKLOAD.text_encoder,
        timm_model_name=IMAGE_ENCODER,
        timm_pool="token",
        timm_model_kwargs={"img_size": WORKLOAD.image_size},
    )
    write_pairs(directory / "pairs.tsv", step_count * WORKLOAD.batch_size, options)
    process_result = run_module(
        [
            "open_clip_train.main",
            f"--model=local-dir:{directory}",
            "--pretrained-image",
            *("--image-mean", 0.485, 0.456, 0.406, "--image-std", 0.229, 0.224, 0.225),
            f"--device={resolve_device()}",
            "--precision=fp32",
            "--dataset-type=csv",
            f"--train-data={directory / 'pairs.tsv'}",
            "--epochs=1",
            f"--batch-size={WORKLOAD.batch_size}",
            "--workers=0",
            *("--opt-kwargs", "fused=True"),
            "--grad-clip-norm=1",
            f"--warmup={step_count // 20 + 1}",
            "--log-every-n-steps=1",
            f"--logs={directory}",
            "--name=run",
            *options.open_clip_arguments,
        ]
    )
    checkpoint = torch.load(directory / "run" / "checkpoints" / "epoch_1.pt", map_location="cpu")
    weights = {key: tensor.contiguous() for key, tensor in checkpoint["state_dict"].items()}
    save_file(weights, directory / "open_clip_model.safetensors")
    return process_result


def report_open_clip(options):
    """Print open_clip's rows: scored against contrasting prompts, and by plain similarity."""
    lines = train_open_clip("calibration", CALIBRATION_STEP_COUNT, options).timestamped_lines
    step_seconds = np.median(np.diff([time for time, line in lines if "Train Epoch" in line]))
    step_count = round(60 * options.minutes / step_seconds)
    seconds = train_open_clip("open_clip", step_count, options).elapsed_seconds
    model = medkco.load(options.output_directory / "open_clip", modality="cfp")
    plain_calibration = Calibration(prior_log_odds=dict.fromkeys(model.pack.labels, 0))
    models = {"contrast": model, "similarity": replace(model, calibration=plain_calibration)}
    for name, scored_model in models.items():
        score = score_column(scored_model, COLUMN, options)
        print_row(f"open_clip, {step_count} steps, scored by {name}", seconds, score)


def report_medkco(options):
    """Print the row of the default preset, trained with an empty cache."""
    run_directory = options.output_directory / "medkco"
    manifest = options.data_directory / COLUMN.manifest
    process_result = run_module(
        ["medkco", "train", manifest, "--modality=cfp", "--out", run_directory]
    )
    score = score_column(run_directory, COLUMN, options)
    print_row(
        f"medkco, {process_result.peak_memory_gib:.1f} GiB", process_result.elapsed_seconds, score
    )


def print_row(name, seconds, score):
    """Print one row of the Markdown table."""
    print(f"| {name} | {seconds / 60:.1f} | {score:.1f} |", flush=True)


def main():
    """Print the training time and the macro AUC of each trainer."""
    reporters = {"medkco": report_medkco, "open_clip": report_open_clip}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data_directory", metavar="DATA", type=Path)
    parser.add_argument("output_directory", metavar="OUT", type=Path)
    parser.add_argument("--minutes", type=float, default=30, help="training time of open_clip")
    parser.add_argument("--split", default="test", choices=["test", "val"], help="tune on val")
    parser.add_argument("--trainers", nargs="+", choices=reporters, default=list(reporters))
    parser.add_argument(
        "--open-clip",
        dest="open_clip_arguments",
        type=shlex.split,
        default=DEFAULT_OPEN_CLIP_OPTIONS,
        metavar="OPTIONS",
        help=f"open_clip's locking and learning rate; defaults to {DEFAULT_OPEN_CLIP_OPTIONS}",
    )
    options = parser.parse_args()
    options.output_directory.mkdir(parents=True)
    os.environ["MEDKCO_CACHE_DIR"] = str(options.output_directory / "cache")
    print("| Trainer | Minutes | Macro AUC |\n|---|---|---|", flush=True)
    for name in options.trainers:
        reporters[name](options)


if __name__ == "__main__":
    main()
