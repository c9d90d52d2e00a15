"""Resumption of training processes that were interrupted by signals."""

import json
import os
import signal
import time

import pytest
import torch
from safetensors.torch import load_file

import medkco
from medkco.runs.directory import RunDirectory

STEP_COUNT = 80


@pytest.fixture
def build_arguments(synthetic_manifest, tiny_settings, tmp_path):
    config_path = tmp_path / "settings.json"
    config_path.write_text(json.dumps(tiny_settings | {"steps": STEP_COUNT}))
    options = ["--modality", "cfp", "--recipe", "paper", "--config", config_path, "--out"]
    return lambda output_directory: [
        str(argument) for argument in ("train", synthetic_manifest, *options, output_directory)
    ]


def wait_for_step(step, run_directory, process):
    deadline = time.monotonic() + 300
    while not any(record["step"] >= step for record in RunDirectory(run_directory).read_metrics()):
        assert process.is_alive(), run_directory.with_name("stderr.log").read_text()
        assert time.monotonic() < deadline
        time.sleep(0.005)


def read_losses(run_directory):
    return [
        (record["step"], record["loss"])
        for record in RunDirectory(run_directory).read_metrics()
        if "loss" in record
    ]


def test_repeatedly_interrupted_run_produces_identical_weights(
    cli, build_arguments, start_processes, tmp_path
):
    run_directory, reference_directory = tmp_path / "run", tmp_path / "reference"
    interruptions = [(18, signal.SIGKILL, "labels"), (30, signal.SIGINT, "labels")]
    interruptions += [(45, signal.SIGTERM, "descriptions"), (60, signal.SIGKILL, "descriptions")]
    for step, signal_number, level in interruptions:
        [process] = start_processes("medkco", *build_arguments(run_directory))
        wait_for_step(step, run_directory, process)
        os.kill(process.pid, signal_number)
        process.join(timeout=120)
        last_record = RunDirectory(run_directory).read_metrics()[-1]
        assert last_record["stage"].startswith(level)
        if signal_number != signal.SIGKILL:
            assert process.exitcode == 128 + signal_number
            assert "Traceback" not in (tmp_path / "stderr.log").read_text()
            assert (
                load_file(run_directory / "checkpoint.safetensors")["step"] == last_record["step"]
            )

    assert "Resuming at step" in cli(*build_arguments(run_directory)).err
    assert cli(*build_arguments(reference_directory)).status == 0
    weights = [
        (directory / "model/model.safetensors").read_bytes()
        for directory in (run_directory, reference_directory)
    ]
    assert weights[0] == weights[1]
    assert read_losses(run_directory) == read_losses(reference_directory)


def test_distributed_run_resumes_in_one_process_after_a_rank_is_killed(
    cli, build_arguments, start_processes, tmp_path
):
    run_directory = tmp_path / "run"
    processes = start_processes("medkco", *build_arguments(run_directory), process_count=2)
    wait_for_step(60, run_directory, processes[0])
    processes[1].kill()
    processes[0].join(timeout=120)
    assert processes[0].exitcode not in (None, 0)
    assert (run_directory / "ranking.parquet").exists()

    assert "Resuming at step" in cli(*build_arguments(run_directory)).err
    assert [step for step, _ in read_losses(run_directory)] == list(range(1, STEP_COUNT + 1))
    assert all(
        torch.isfinite(parameter).all()
        for parameter in medkco.load(run_directory).network.parameters()
    )
