"""Tests of termination signal handling in each phase of a run."""

import json
import os
import signal
import subprocess
import sys
import time
from contextlib import suppress
from importlib import import_module

import pytest
from safetensors.torch import load_file

import medkco
from medkco import TrainingStopped
from medkco.runs.directory import RunDirectory

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="requires fork and process groups")

TASK_MODULE = "medkco.training.pretraining.task"
TORCHRUN_ARGUMENTS = [
    "torch.distributed.run",
    "--standalone",
    "--local-addr=127.0.0.1",
    "--nproc-per-node=2",
    "-m",
]


@pytest.fixture
def run(tmp_path):
    return RunDirectory(tmp_path / "run")


@pytest.fixture
def train_with_signal(synthetic_manifest, tiny_settings, run, monkeypatch):
    """Train, and raise a signal in this process before each call of a function."""

    def train_with_signal(module_name, function_name, signal_number):
        module = import_module(module_name)
        function = getattr(module, function_name)

        def raise_signal_and_call(*arguments):
            signal.raise_signal(signal_number)
            return function(*arguments)

        with monkeypatch.context() as patch:
            patch.setattr(module, function_name, raise_signal_and_call)
            medkco.train(synthetic_manifest, "cfp", out=run.path, steps=8, settings=tiny_settings)

    return train_with_signal


@pytest.mark.parametrize(
    ("module_name", "function_name"),
    [
        (TASK_MODULE, "rank_descriptions"),
        (TASK_MODULE, "save_model"),
        ("medkco.training.trainer", "load_batches"),
        ("medkco.training.trainer", "save_checkpoint"),
    ],
)
def test_signal_outside_a_step_checkpoints_the_last_step(
    train_with_signal, synthetic_manifest, tiny_settings, run, module_name, function_name
):
    with pytest.raises(TrainingStopped) as error_info:
        train_with_signal(module_name, function_name, signal.SIGTERM)
    assert error_info.value.exit_status == 143
    assert load_file(run.checkpoint_path)["step"] == run.read_metrics()[-1]["step"]
    assert signal.getsignal(signal.SIGTERM) == signal.SIG_DFL

    medkco.train(synthetic_manifest, "cfp", out=run.path, steps=8, settings=tiny_settings)
    assert (run.is_finished, run.checkpoint_path.exists()) == (True, False)


def test_ignored_sighup_does_not_stop_training(train_with_signal, run):
    previous_handler = signal.signal(signal.SIGHUP, signal.SIG_IGN)
    try:
        train_with_signal("medkco.training.trainer", "load_batches", signal.SIGHUP)
    finally:
        signal.signal(signal.SIGHUP, previous_handler)
    assert run.is_finished


@pytest.mark.parametrize("launcher", [[], TORCHRUN_ARGUMENTS], ids=["terminal-closed", "torchrun"])
def test_signal_to_process_group_saves_checkpoint_and_terminates_all_processes(
    synthetic_manifest, tiny_settings, run, tmp_path, launcher
):
    config_path = tmp_path / "settings.json"
    config_path.write_text(json.dumps(tiny_settings | {"steps": 100_000, "runtime.workers": 1}))
    arguments = ["medkco", "train", synthetic_manifest, "--config", config_path, "--out", run.path]
    controller_descriptor, terminal_descriptor = os.openpty()
    with (tmp_path / "log").open("w") as log_file:
        output = log_file if launcher else terminal_descriptor
        process = subprocess.Popen(
            [sys.executable, "-m", *launcher, *arguments, "--recipe", "baseline"],
            stdout=output,
            stderr=output,
            start_new_session=True,
            preexec_fn=lambda: signal.signal(signal.SIGHUP, signal.SIG_DFL),
        )
    os.close(terminal_descriptor)

    def wait_for_steps(step_count):
        deadline, expected_count = time.monotonic() + 300, len(run.read_metrics()) + step_count
        while len(run.read_metrics()) < expected_count:
            assert process.poll() is None
            assert time.monotonic() < deadline
            time.sleep(0.05)

    try:
        wait_for_steps(2)
        os.close(controller_descriptor)
        wait_for_steps(5)
        os.killpg(process.pid, signal.SIGTERM if launcher else signal.SIGHUP)
        exit_status = process.wait(timeout=120)
        assert subprocess.run(["pgrep", "-f", str(run.path)]).returncode == 1
    finally:
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
    assert load_file(run.checkpoint_path)["step"] == run.read_metrics()[-1]["step"]
    if launcher:
        assert (tmp_path / "log").read_text().count("Stopped after step") == 2
    else:
        assert exit_status == 129
