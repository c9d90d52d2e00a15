"""Timing of the medkco and open_clip training commands, each in a subprocess."""

import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

import numpy as np
import transformers
from operator_profile import PROFILE_LINE_PREFIX

from medkco.models.devices import resolve_device
from medkco.runs.directory import RunDirectory

_OPEN_CLIP_PRECISIONS = {"fp32": "fp32", "bf16": "amp_bf16", "fp16": "amp"}
# A child process inherits its parent's peak memory as its initial value. This small intermediate
# process starts the command and prints the command's peak memory as the last line.
_PEAK_MEMORY_SCRIPT = """
import resource, subprocess, sys
subprocess.run(sys.argv[1:], check=True)
print(f"\\n{resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss}")
"""


class ProcessResult(NamedTuple):
    """The output and resource usage of a finished subprocess.

    Attributes:
        timestamped_lines: (`time.perf_counter()` on receipt, line) for each output line.
        elapsed_seconds: The wall-clock duration.
        peak_memory_gib: The peak resident memory of the largest process.
    """

    timestamped_lines: list[tuple[float, str]]
    elapsed_seconds: float
    peak_memory_gib: float


class Timing(NamedTuple):
    """The measurements of one training run.

    Attributes:
        pairs_per_second: The training throughput.
        peak_memory_gib: The peak resident memory of the largest process.
        profile: The seconds per step by operator category, or None if the run was not profiled.
    """

    pairs_per_second: float
    peak_memory_gib: float
    profile: dict[str, float] | None


def build_medkco_overrides(workload, text_encoder):
    """Return the setting overrides for `workload` with `text_encoder` and random weights."""
    return {
        "preset": "base",
        "model.image_encoder": workload.image_architecture,
        "model.text_encoder": text_encoder,
        "model.pretrained": False,
        "model.image_size": workload.image_size,
        "optimizer.batch_size": workload.batch_size,
        "runtime.precision": workload.precision,
    }


def time_medkco(workload, input_directory, text_encoder, **extra_overrides):
    """Run `medkco train` with the baseline recipe and an empty image cache.

    Args:
        workload: The `Workload`.
        input_directory: The directory that `write_inputs` wrote.
        text_encoder: The name or directory of the BERT model.
        **extra_overrides: Additional settings by dotted key.

    Returns:
        The `Timing` of the run.
    """
    overrides = build_medkco_overrides(workload, text_encoder)
    overrides |= {"recipe": "baseline"} | extra_overrides
    with tempfile.TemporaryDirectory() as temporary_directory:
        run_directory = Path(temporary_directory, "run")
        command = ["medkco", "train", input_directory / "manifest.csv", "--modality=cfp"]
        command += ["--out", run_directory, f"--steps={workload.step_count}"]
        command += [f"--set={key}={value}" for key, value in overrides.items()]
        cache_directory = Path(temporary_directory, "cache")
        process_result = _run_training(workload, command, MEDKCO_CACHE_DIR=str(cache_directory))
        throughputs = [
            metrics["pairs_per_second"]
            for metrics in RunDirectory(run_directory).read_metrics()
            if "loss" in metrics
        ]
    return _compute_timing(
        workload, workload.batch_size / np.array(throughputs[1:]), process_result
    )


def write_open_clip_model(workload, output_directory, text_encoder, **vision_settings):
    """Write an open_clip config for `workload` and `text_encoder`, and its tokenizer."""
    model_config = {
        "embed_dim": 512,
        "custom_text": True,
        "vision_cfg": {
            "timm_model_name": workload.image_architecture,
            "image_size": workload.image_size,
            **vision_settings,
        },
        "text_cfg": {
            "hf_model_name": text_encoder,
            "hf_tokenizer_name": text_encoder,
            "context_length": 256,
            "hf_pooler_type": "mean_pooler",
            "hf_proj_type": "linear",
            "variable_text": True,
        },
    }
    (output_directory / "open_clip_config.json").write_text(json.dumps({"model_cfg": model_config}))
    transformers.AutoTokenizer.from_pretrained(text_encoder).save_pretrained(output_directory)


def time_open_clip(workload, input_directory, text_encoder, worker_count, extra_arguments=()):
    """Run open_clip's training script with length bucketing and a fused optimizer.

    Args:
        workload: The `Workload`.
        input_directory: The directory that `write_inputs` wrote. The model config is added to it.
        text_encoder: The name or directory of the BERT model.
        worker_count: The number of data loader workers.
        extra_arguments: Further options of the script, such as `--torchcompile`.

    Returns:
        The `Timing` of the run.
    """
    write_open_clip_model(workload, input_directory, text_encoder)
    pair_count = workload.steps_per_epoch * workload.batch_size
    if workload.is_stratified:
        # Each epoch reads the only shard once, which one worker must do, and sorts all of it.
        worker_count = min(worker_count, 1)
        data_arguments = [f"--train-num-samples={pair_count}", f"--epochs={workload.epoch_count}"]
    else:
        data_arguments = [f"--train-num-samples={workload.epoch_count * pair_count}", "--epochs=1"]
        data_arguments.append("--dataset-resampled")
    with tempfile.TemporaryDirectory() as log_directory:
        command = [
            "open_clip_train.main",
            f"--model=local-dir:{input_directory}",
            f"--device={resolve_device()}",
            "--dataset-type=webdataset",
            f"--train-data={input_directory / 'shard.tar'}",
            *data_arguments,
            "--length-bucketing",
            f"--bucket-chunk={workload.batch_size}",
            f"--batch-size={workload.batch_size}",
            f"--workers={worker_count}",
            f"--precision={_OPEN_CLIP_PRECISIONS[workload.precision]}",
            *("--opt-kwargs", "fused=True"),
            "--grad-clip-norm=1",
            "--lr=1e-4",
            "--warmup=2",
            "--log-every-n-steps=1",
            "--save-frequency=0",
            f"--logs={log_directory}",
            *extra_arguments,
        ]
        process_result = _run_training(workload, command)
    step_end_times = [
        timestamp for timestamp, line in process_result.timestamped_lines if "Train Epoch" in line
    ]
    return _compute_timing(workload, np.diff(step_end_times), process_result)


def _run_training(workload, command, **environment):
    if workload.is_profiled:
        command = ["operator_profile", workload.step_count, *command]
        environment["PYTHONPATH"] = str(Path(__file__).parent)
    return run_module(command, **environment)


def _compute_timing(workload, step_seconds, process_result):
    # A recompilation after the warm-up would distort a mean.
    print(f"Seconds per step: {np.round(step_seconds[:12], 2)}", file=sys.stderr)
    if workload.source_image_size:
        throughput = workload.step_count * workload.batch_size / process_result.elapsed_seconds
    elif workload.is_stratified:
        throughput = workload.batch_size / np.mean(step_seconds[-workload.steps_per_epoch :])
    else:
        # With length bucketing, a few steps on reports are much slower; a median would omit them.
        compute_average = np.mean if workload.uses_reports else np.median
        warmup_step_count = len(step_seconds) // 4
        throughput = workload.batch_size / compute_average(step_seconds[warmup_step_count:])
    profiles = (
        json.loads(line.removeprefix(PROFILE_LINE_PREFIX))
        for _, line in process_result.timestamped_lines
        if line.startswith(PROFILE_LINE_PREFIX)
    )
    return Timing(throughput, process_result.peak_memory_gib, next(profiles, None))


def run_module(command, **environment):
    """Run a Python module in a subprocess, with standard error merged into standard output.

    Args:
        command: The module name, followed by its arguments.
        **environment: Additional environment variables.

    Returns:
        The `ProcessResult`.

    Raises:
        SystemExit: If the subprocess fails. The message is its last 30 output lines.
    """
    start_time = time.perf_counter()
    process = subprocess.Popen(
        [sys.executable, "-c", _PEAK_MEMORY_SCRIPT, sys.executable, "-m", *map(str, command)],
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        env=os.environ | environment,
    )
    timestamped_lines = [(time.perf_counter(), line) for line in process.stdout]
    if process.wait():
        sys.exit("".join(line for _, line in timestamped_lines[-30:]))
    elapsed_seconds = time.perf_counter() - start_time
    peak_memory_kib = int(timestamped_lines[-1][1])
    return ProcessResult(timestamped_lines, elapsed_seconds, peak_memory_kib / 2**20)
