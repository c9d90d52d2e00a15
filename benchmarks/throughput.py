"""Compare the training throughput of medkco and open_clip on the same model, data and machine.

python benchmarks/throughput.py small base --manifest FUNDUS.csv --reports REPORTS.csv
python benchmarks/throughput.py paper-fundus paper-xray --offline
"""

import argparse
import shlex
import tempfile
import timeit
from dataclasses import replace
from pathlib import Path

import numpy as np
import timm
import torch
import torch.nn.functional as F
import transformers
from joblib import cpu_count
from operator_profile import print_profiles
from torch.utils.flop_counter import FlopCounterMode
from trainers import time_medkco, time_open_clip
from workloads import WORKLOADS, write_inputs, write_random_bert

from medkco.models.devices import enable_autocast, resolve_device, select_precision

MAX_WORKER_COUNT = 8


def measure_peak_flop_rate(precision):
    """Return the FLOP/s of a large matrix product at `precision` on the default device.

    The product runs both as a matmul and as a 1x1 convolution, and the faster one is used. In fp32
    they dispatch to different libraries, and either can be faster.
    """
    device = resolve_device()
    matrix_size = 2048 if device.type == "cpu" else 16384
    with enable_autocast(device, precision):
        # Multiplying by the identity casts the matrix to the autocast dtype.
        identity = torch.eye(matrix_size, device=device)
        matrix = identity @ torch.randn(matrix_size, matrix_size, device=device)
    feature_map = matrix.view(1, -1, 32, matrix_size).permute(0, 3, 1, 2)
    kernel = matrix[..., None, None]
    operations = (
        lambda: (matrix @ matrix)[0, 0].item(),
        lambda: F.conv2d(feature_map, kernel).max().item(),
    )
    min_seconds = min(min(timeit.repeat(operation, number=1)) for operation in operations)
    return 2 * matrix_size**3 / min_seconds


def estimate_flops_per_pair(workload, text_encoder, texts):
    """Estimate the FLOPs of a forward and backward pass per image-text pair.

    Args:
        workload: The `Workload`.
        text_encoder: The name or directory of the BERT model.
        texts: One text per pair. Only each batch's unique texts count, without padding.

    Returns:
        The mean number of floating-point operations per pair.
    """
    with torch.device("meta"), FlopCounterMode(display=False) as flop_counter:
        pixels = torch.empty(2, 3, workload.image_size, workload.image_size)
        timm.create_model(workload.image_encoder)(pixels)
    flops_per_image = flop_counter.get_total_flops() / len(pixels)
    config = transformers.AutoConfig.from_pretrained(text_encoder)
    flops_per_token = 24 * config.num_hidden_layers * config.hidden_size**2
    tokenizer = transformers.AutoTokenizer.from_pretrained(text_encoder)
    batches = np.reshape(texts, (-1, workload.batch_size)).tolist()
    unique_texts = [text for batch in batches for text in set(batch)]
    token_ids = tokenizer(unique_texts, truncation=True, max_length=256)["input_ids"]
    token_count = sum(map(len, token_ids))
    # The backward pass costs twice as much as the forward pass.
    return 3 * (flops_per_image + flops_per_token * token_count / len(texts))


def select_worker_count(workload):
    """Return the default number of open_clip data loader workers for `workload`."""
    # Workers help only if decoding is expensive or the model runs on a GPU.
    needs_workers = workload.source_image_size or resolve_device().type == "cuda"
    return min(MAX_WORKER_COUNT, cpu_count()) if needs_workers else 0


def benchmark_workload(workload_name, options, peak_flop_rate):
    """Train with both libraries in alternating rounds, and print the table row of a workload.

    Args:
        workload_name: A key of `WORKLOADS`.
        options: The parsed command line.
        peak_flop_rate: The result of `measure_peak_flop_rate`.

    Returns:
        Each library's profile from the last round, by row label; None without `--profile`.
    """
    workload = replace(
        WORKLOADS[workload_name],
        steps_per_epoch=options.steps_per_epoch or WORKLOADS[workload_name].steps_per_epoch,
        precision=options.precision,
        is_profiled=options.profile,
    )
    worker_count = options.worker_count
    if worker_count is None:
        worker_count = select_worker_count(workload)
    with tempfile.TemporaryDirectory() as temporary_directory:
        input_directory, text_encoder = Path(temporary_directory), workload.text_encoder
        if options.offline:
            text_encoder = write_random_bert(text_encoder, input_directory / "bert")
            workload = replace(workload, text_encoder=text_encoder)
        texts = write_inputs(workload, input_directory, options.manifest, options.reports)
        medkco_timings, open_clip_timings = [], []
        for _ in range(options.round_count):
            medkco_timings.append(time_medkco(workload, input_directory, text_encoder))
            open_clip_timings.append(
                time_open_clip(
                    workload,
                    input_directory,
                    text_encoder,
                    worker_count,
                    options.open_clip_arguments,
                )
            )
        timings_by_override = {
            override: time_medkco(
                workload, input_directory, text_encoder, **dict([override.split("=")])
            )
            for override in options.overrides
        }
        max_throughput = peak_flop_rate / estimate_flops_per_pair(workload, text_encoder, texts)

    # Shape (library, round, 2).
    measurements = np.array(
        [
            [(timing.pairs_per_second, timing.peak_memory_gib) for timing in timings]
            for timings in (medkco_timings, open_clip_timings)
        ]
    )
    throughputs, peak_memory_gib = np.median(measurements, axis=1).T
    speedups = measurements[0, :, 0] / measurements[1, :, 0]
    columns = [
        *(f"{throughput:.1f}" for throughput in throughputs),
        f"{np.median(speedups):.2f} ({speedups.min():.2f} to {speedups.max():.2f})",
        *(f"{memory_gib:.1f}" for memory_gib in peak_memory_gib),
        f"{throughputs[0] / max_throughput:.0%}",
    ]
    print(f"| {workload_name} | {' | '.join(columns)} |", flush=True)
    for override, timing in timings_by_override.items():
        slowdown = throughputs[0] / timing.pairs_per_second
        print(f"With {override}, a step takes {slowdown:.2f} times as long.", flush=True)
    return {
        f"{workload_name}, medkco": medkco_timings[-1].profile,
        f"{workload_name}, open_clip": open_clip_timings[-1].profile,
    }


def parse_options():
    """Return the parsed command line."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workloads", nargs="+", choices=WORKLOADS)
    parser.add_argument(
        "--manifest", help="manifest of labeled fundus JPEG files; defaults to synthetic images"
    )
    parser.add_argument(
        "--reports", help="CSV file with a caption column; defaults to synthetic reports"
    )
    parser.add_argument(
        "--offline", action="store_true", help="build the text encoder instead of downloading it"
    )
    parser.add_argument(
        "--also",
        dest="overrides",
        nargs="+",
        default=[],
        metavar="KEY=VALUE",
        help="time one additional medkco run with each of these setting overrides",
    )
    parser.add_argument(
        "--rounds", dest="round_count", type=int, default=3, help="number of runs per library"
    )
    parser.add_argument(
        "--steps",
        dest="steps_per_epoch",
        type=int,
        help="number of steps per epoch; defaults to the value of the workload",
    )
    parser.add_argument(
        "--workers", dest="worker_count", type=int, help="number of open_clip data loader workers"
    )
    parser.add_argument(
        "--open-clip",
        dest="open_clip_arguments",
        type=shlex.split,
        default=[],
        metavar="OPTIONS",
        help="further open_clip options, as in --open-clip=--torchcompile",
    )
    parser.add_argument("--precision", default=select_precision(resolve_device()))
    parser.add_argument("--profile", action="store_true", help="profile the last three steps")
    return parser.parse_args()


def main():
    """Print a Markdown table with one row per workload."""
    options = parse_options()
    peak_flop_rate = measure_peak_flop_rate(options.precision)
    print(f"Peak: {peak_flop_rate / 1e9:,.0f} GFLOP/s. Medians of {options.round_count} rounds.\n")
    print("| Workload | medkco, pairs/s | open_clip | Ratio | GiB | open_clip | FLOP utilization |")
    print("|---" * 7 + "|")
    profiles = {}
    for workload_name in options.workloads:
        profiles |= benchmark_workload(workload_name, options, peak_flop_rate)
    if options.profile:
        print_profiles(profiles)


if __name__ == "__main__":
    main()
