"""Measure the whole GPU table within a time limit: medkco against open_clip with compilation.

python benchmarks/gpu_throughput.py --manifest FUNDUS.csv --reports REPORTS.csv

Compilation would take most of the time, so short concurrent runs first fill the compiler's disk
cache. They need about 50 GiB of GPU memory together. The timed runs then alternate, one at a time.
"""

import argparse
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial
from itertools import product
from pathlib import Path

import numpy as np
import torch
from throughput import select_worker_count
from trainers import time_medkco, time_open_clip
from workloads import BASE_ENCODERS, WORKLOADS, write_inputs, write_random_bert

from medkco.data.importers.synthetic import write_synthetic_dataset

WORKLOAD_NAMES = ("paper-xray", "paper-fundus")
COMPILED_ARMS = ("medkco", "open_clip")
# The settings of medkco's arms. Those that do not compile run in the first round only.
MEDKCO_OVERRIDES = {
    "medkco": {"runtime.compile": True},
    "medkco, not compiled": {"runtime.compile": False},
    "medkco, no graphs": {"runtime.compile": False, "runtime.static_shapes": False},
}
_WARMUP_STEP_COUNT, _SYNTHETIC_IMAGE_COUNT, _MAX_ROUND_COUNT = 8, 480, 3


def run_arm(arm, workload, input_directory, text_encoder):
    """Return the pairs per second of one training run, or NaN if it fails."""
    try:
        if arm == "open_clip":
            worker_count = select_worker_count(workload)
            timing = time_open_clip(
                workload, input_directory, text_encoder, worker_count, ["--torchcompile"]
            )
        else:
            timing = time_medkco(workload, input_directory, text_encoder, **MEDKCO_OVERRIDES[arm])
    except SystemExit as error:
        print(f"{arm} failed:\n{error}", file=sys.stderr)
        return np.nan
    return timing.pairs_per_second


def prepare_workload(name, options, directory, text_encoder):
    """Write a workload's inputs, fill the compiler's cache, and return a function of the arm."""
    workload = replace(WORKLOADS[name], steps_per_epoch=options.step_count)
    input_directory = directory / name
    input_directory.mkdir()
    write_inputs(workload, input_directory, options.manifest, options.reports)
    run = partial(run_arm, input_directory=input_directory, text_encoder=text_encoder)
    with ThreadPoolExecutor() as executor:
        short_workload = replace(workload, steps_per_epoch=_WARMUP_STEP_COUNT)
        list(executor.map(partial(run, workload=short_workload), COMPILED_ARMS))
    return partial(run, workload=workload)


def measure_throughputs(runners, deadline):
    """Time the runs in order of importance, as long as the slowest one so far fits.

    Args:
        runners: The result of `prepare_workload`, by workload name.
        deadline: The `time.monotonic()` by which to finish.

    Returns:
        The pairs per second of each round, by workload name and arm.
    """
    compiled_runs = list(product(runners, COMPILED_ARMS))
    other_runs = [(name, arm) for arm in MEDKCO_OVERRIDES for name in runners if arm != "medkco"]
    throughputs, max_seconds = {run: [] for run in compiled_runs + other_runs}, 0
    for name, arm in compiled_runs + other_runs + compiled_runs * (_MAX_ROUND_COUNT - 1):
        start_time = time.monotonic()
        if start_time + max_seconds > deadline:
            break
        throughputs[name, arm].append(runners[name](arm))
        max_seconds = max(max_seconds, time.monotonic() - start_time)
        print(f"{name}, {arm}: {throughputs[name, arm][-1]:.0f} pairs/s", file=sys.stderr)
    return throughputs


def print_table(throughputs):
    """Print the result of `measure_throughputs`, with the ratios of medians to open_clip."""
    print("| Workload | Trainer | Pairs/s | Ratio to open_clip | Rounds |\n" + "|---" * 5 + "|")
    medians = {run: np.median(values or [np.nan]) for run, values in throughputs.items()}
    for (name, arm), median in sorted(medians.items()):
        ratio = median / medians[name, "open_clip"]
        print(f"| {name} | {arm} | {median:.0f} | {ratio:.2f} | {len(throughputs[name, arm])} |")


def main():
    """Print a Markdown table with one row per workload and trainer."""
    start_time = time.monotonic()
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--manifest", help="labeled fundus JPEG files; by default, synthetic ones")
    parser.add_argument("--reports", help="CSV file with a caption column; by default, synthetic")
    parser.add_argument("--offline", action="store_true", help="build a random text encoder")
    parser.add_argument("--steps", dest="step_count", type=int, default=160)
    parser.add_argument("--minutes", type=float, default=7.5, help="the time limit")
    options = parser.parse_args()
    if not torch.cuda.is_available():
        parser.error("this benchmark requires a CUDA device")
    with tempfile.TemporaryDirectory() as directory_name, ThreadPoolExecutor() as executor:
        directory, text_encoder = Path(directory_name), BASE_ENCODERS[1]
        if options.offline:
            text_encoder = write_random_bert(text_encoder, directory / "bert")
        if not options.manifest:
            options.manifest = write_synthetic_dataset(directory / "images", _SYNTHETIC_IMAGE_COUNT)
        prepare = partial(
            prepare_workload, options=options, directory=directory, text_encoder=text_encoder
        )
        runners = dict(zip(WORKLOAD_NAMES, executor.map(prepare, WORKLOAD_NAMES), strict=True))
        print(f"Compiled after {time.monotonic() - start_time:.0f} s.", file=sys.stderr)
        print_table(measure_throughputs(runners, start_time + 60 * options.minutes))
    print(f"\n{torch.cuda.get_device_name()}, {time.monotonic() - start_time:.0f} s in all.")


if __name__ == "__main__":
    main()
