"""Logging to a local MLflow store, and to Weights & Biases in its offline mode."""

import json
import os
import signal
import struct
import sys
from collections import defaultdict

import pytest

import medkco
from medkco.runs.directory import RunDirectory
from medkco.training import trackers
from medkco.training.pretraining.task import PretrainingTask


@pytest.fixture
def run(tmp_path):
    return RunDirectory(tmp_path / "fundus")


@pytest.fixture
def train_model(synthetic_manifest, tiny_settings, run, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"sqlite:///{tmp_path / 'mlflow.db'}")
    monkeypatch.setenv("WANDB_MODE", "offline")
    for name in ("WANDB_CACHE_DIR", "WANDB_CONFIG_DIR", "WANDB_DATA_DIR"):
        monkeypatch.setenv(name, str(tmp_path / "wandb-home"))

    def train_model(tracker_name):
        settings = tiny_settings | {f"runtime.{tracker_name}": True}
        medkco.train(
            synthetic_manifest, out=run.path, recipe="baseline", steps=3, settings=settings
        )

    return train_model


def read_losses(run):
    return {record["step"]: record["loss"] for record in run.read_metrics() if "loss" in record}


def read_wandb_records(path):
    """Parse a transaction log: a header of 7 bytes, then LevelDB blocks of 32 KiB."""
    from wandb.proto.wandb_internal_pb2 import Record

    content, offset, payload, records = path.read_bytes(), 7, b"", defaultdict(list)
    while offset < len(content):
        _, length, chunk_type = struct.unpack_from("<IHB", content, offset)
        payload += content[offset + 7 : offset + 7 + length]
        offset += 7 + length
        if (remainder := -offset % 2**15) < 7:
            offset += remainder
        if chunk_type in (1, 4):  # A whole record, or its last chunk.
            record, payload = Record.FromString(payload), b""
            records[record.WhichOneof("record_type")].append(record)
    return records


def test_resumed_run_continues_one_mlflow_run(train_model, run, monkeypatch):
    telemetry_values, get_schedule = [], PretrainingTask.get_schedule

    def interrupt_at_second_step(task, step):
        telemetry_values.append(os.environ["MLFLOW_DISABLE_TELEMETRY"])
        if step == 1:
            signal.raise_signal(signal.SIGINT)
        return get_schedule(task, step)

    monkeypatch.setattr(PretrainingTask, "get_schedule", interrupt_at_second_step)
    with pytest.raises(medkco.TrainingStopped):
        train_model("mlflow")
    assert "MLFLOW_DISABLE_TELEMETRY" not in os.environ
    monkeypatch.setenv("MLFLOW_DISABLE_TELEMETRY", "true")  # For this test's own client.
    client = sys.modules["mlflow"].MlflowClient()
    experiment_ids = [client.get_experiment_by_name("medkco").experiment_id]
    assert [entry.info.status for entry in client.search_runs(experiment_ids)] == ["KILLED"]

    train_model("mlflow")
    [entry] = client.search_runs(experiment_ids)
    assert (entry.info.status, entry.info.run_name) == ("FINISHED", "fundus")
    history = client.get_metric_history(entry.info.run_id, "loss")
    assert sorted((metric.step, metric.value) for metric in history) == [*read_losses(run).items()]
    assert any(name.startswith("validation.") for name in entry.data.metrics)
    assert entry.data.params["optimizer.batch_size"] == "12"
    assert entry.data.params["model.text_encoder"] == "tiny-bert"
    assert entry.data.tags.keys() == {"medkco.tracker_id", "mlflow.runName"}
    assert client.list_artifacts(entry.info.run_id) == []
    assert telemetry_values == ["true"] * 3


def test_wandb_receives_only_scalars_and_settings(train_model, run, tmp_path):
    environment, exit_functions = dict(os.environ), (sys.exit, sys.excepthook)
    train_model("wandb")
    assert (dict(os.environ), (sys.exit, sys.excepthook)) == (environment, exit_functions)

    [log_path] = run.path.glob("wandb/offline-run-*/*.wandb")
    records = read_wandb_records(log_path)
    rows = [
        {item.key or ".".join(item.nested_key): item.value_json for item in record.history.item}
        for record in records["history"]
    ]
    assert {int(row["_step"]): float(row["loss"]) for row in rows} == read_losses(run)
    assert any(name.startswith("validation.") for name in rows[-1])
    run_record = records["run"][0].run
    config = {item.key: json.loads(item.value_json) for item in run_record.config.update}
    assert (config["optimizer.batch_size"], config["model.text_encoder"]) == (12, "tiny-bert")
    assert (run_record.host, run_record.git.commit) == ("", "")
    assert records.keys().isdisjoint({"output", "output_raw", "stats", "environment", "artifact"})
    assert list(log_path.parent.glob("files/*")) == []
    assert str(tmp_path.parent).encode() not in log_path.read_bytes()


def test_tracker_failure_does_not_stop_training(train_model, run, monkeypatch, capsys):
    def raise_connection_error(tracker, *arguments):
        raise ConnectionError("connection refused")

    monkeypatch.setattr(trackers.MlflowTracker, "start_logging", raise_connection_error)
    with pytest.raises(medkco.InputError, match="Cannot log to mlflow: connection refused"):
        train_model("mlflow")
    assert run.read_metrics() == []

    monkeypatch.setattr(trackers, "_FLUSH_INTERVAL_SECONDS", 0)
    monkeypatch.setattr(trackers.MlflowTracker, "start_logging", lambda *_: None)
    for method_name in ("_send_records", "_finish_logging"):
        monkeypatch.setattr(trackers.MlflowTracker, method_name, raise_connection_error)
    train_model("mlflow")
    assert list(read_losses(run)) == [1, 2, 3]
    assert capsys.readouterr().err.count("Stopped logging to mlflow") == 1


def test_missing_package_is_reported_before_the_run_is_created(train_model, run, monkeypatch):
    monkeypatch.setattr(trackers, "find_spec", lambda name: None)
    with pytest.raises(medkco.InputError, match=r"pip install 'medkco\[wandb\]'"):
        train_model("wandb")
    assert not run.exists


@pytest.mark.parametrize(
    ("value", "expected"),
    [
        ("local-dir:/home/name/missing", "missing"),
        ("local-dir:models/missing", "missing"),
        ("/home/name/missing", "missing"),
        ("~name/missing", "missing"),
        (["/home/name/missing", 1], ["missing", 1]),
        ("google/siglip", "google/siglip"),
        ("hf-hub:timm/vit", "hf-hub:timm/vit"),
    ],
)
def test_paths_are_redacted_whether_or_not_they_exist(value, expected):
    assert trackers._redact_path(value) == expected
