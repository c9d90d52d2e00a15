"""Experiment trackers. They receive the settings and the scalar metrics of a run, and no more."""

import os
import sys
import time
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from medkco.errors import InputError
from medkco.models.global_state import set_environment
from medkco.progress import print_notice
from medkco.runs.directory import RunDirectory
from medkco.runs.metrics import MetricsRecord, extract_scalars
from medkco.schema import flatten_dict
from medkco.settings.runtime import RuntimeSettings

_DEFAULT_PROJECT = "medkco"
_LOCAL_PREFIX = "local-dir:"
_MLFLOW_ID_TAG = "medkco.tracker_id"
# A request per step would take longer than a step on cached features.
_FLUSH_INTERVAL_SECONDS = 10
_NO_TELEMETRY = {"MLFLOW_DISABLE_TELEMETRY": "true", "WANDB_ERROR_REPORTING": "false"}
# By default, Weights & Biases uploads all of these, which can contain paths and patient ids.
_WANDB_PRIVACY_SETTINGS: dict[str, Any] = {
    "console": "off",
    "save_code": False,
    "disable_code": True,
    "disable_git": True,
    "disable_job_creation": True,
    "label_disable": True,
    "host": "",
    "x_disable_meta": True,
    "x_disable_machine_info": True,
    "x_disable_stats": True,
    "x_save_requirements": False,
}


class Tracker(ABC):
    """A buffered `MetricsWriter`. If its destination fails, training continues without it.

    Args:
        run: The run. A resumed run continues its entry in the tracker.
        exit_stack: Receives the callbacks that restore the process after `close` or a failed start.
    """

    name: str

    def __init__(self, run: RunDirectory, exit_stack: ExitStack) -> None:
        self._run = run
        self._exit_stack = exit_stack
        self._pending_records: list[MetricsRecord] = []
        self._flush_time = time.monotonic()
        self._has_failed = False

    @abstractmethod
    def start_logging(self, parameters: Mapping[str, Any]) -> None:
        """Create or reopen the entry of the run, with `parameters` by dotted key."""

    def write_records(self, records: Sequence[MetricsRecord]) -> None:
        """Buffer `records`, and send the buffer if the flush interval has elapsed."""
        self._pending_records += records
        if time.monotonic() - self._flush_time >= _FLUSH_INTERVAL_SECONDS:
            self._flush_records()

    def close(self) -> None:
        """Send the remaining records, and mark the entry as finished or interrupted."""
        self._flush_records()
        with self._report_failure():
            self._finish_logging()

    @abstractmethod
    def _send_records(self, records: Sequence[MetricsRecord]) -> None: ...

    @abstractmethod
    def _finish_logging(self) -> None: ...

    def _flush_records(self) -> None:
        if self._pending_records and not self._has_failed:
            with self._report_failure():
                self._send_records(self._pending_records)
        self._pending_records, self._flush_time = [], time.monotonic()

    @contextmanager
    def _report_failure(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:  # Each backend has its own database and HTTP exceptions.
            if not self._has_failed:
                print_notice(
                    f"Stopped logging to {self.name}: {error}\nAll metrics are still written to "
                    f"{self._run.metrics_path}."
                )
            self._has_failed = True


class MlflowTracker(Tracker):
    """Logs through `MlflowClient`, which adds no source, git or user tags."""

    name = "mlflow"

    def start_logging(self, parameters: Mapping[str, Any]) -> None:
        """See `Tracker.start_logging`."""
        import mlflow

        client = self._client = mlflow.MlflowClient()
        experiment_name = os.environ.get("MLFLOW_EXPERIMENT_NAME") or _DEFAULT_PROJECT
        experiment = client.get_experiment_by_name(experiment_name)
        experiment_id = (
            experiment.experiment_id if experiment else client.create_experiment(experiment_name)
        )
        tracker_id = self._run.ensure_tracker_id()
        if runs := client.search_runs([experiment_id], f"tags.`{_MLFLOW_ID_TAG}` = '{tracker_id}'"):
            self._run_id = runs[0].info.run_id
            client.update_run(self._run_id, status="RUNNING")
            return
        self._run_id = client.create_run(
            experiment_id, tags={_MLFLOW_ID_TAG: tracker_id}, run_name=self._run.path.resolve().name
        ).info.run_id
        client.log_batch(
            self._run_id,
            params=[mlflow.entities.Param(key, str(value)) for key, value in parameters.items()],
        )

    def _send_records(self, records: Sequence[MetricsRecord]) -> None:
        from mlflow.entities import Metric

        timestamp = round(1000 * time.time())
        metrics = [
            Metric(name, value, timestamp, record["step"])
            for record in records
            for name, value in extract_scalars(record).items()
        ]
        self._client.log_batch(self._run_id, metrics=metrics)

    def _finish_logging(self) -> None:
        self._client.set_terminated(self._run_id, "FINISHED" if self._run.is_finished else "KILLED")


class WandbTracker(Tracker):
    """Logs to a Weights & Biases run of its own, beside any that the caller has started."""

    name = "wandb"

    def start_logging(self, parameters: Mapping[str, Any]) -> None:
        """See `Tracker.start_logging`."""
        import wandb

        if "WANDB_SERVICE" not in os.environ:
            # `init` starts a service process, and replaces two functions of `sys` permanently.
            for name in ("exit", "excepthook"):
                self._exit_stack.callback(setattr, sys, name, getattr(sys, name))
            self._exit_stack.callback(wandb.teardown)
        self._wandb_run = wandb.init(
            project=os.environ.get("WANDB_PROJECT") or _DEFAULT_PROJECT,
            dir=self._run.path,
            id=self._run.ensure_tracker_id(),
            name=self._run.path.resolve().name,
            config=dict(parameters),
            resume="allow" if self._run.checkpoint_path.exists() else None,
            reinit="create_new",
            settings=wandb.Settings(**_WANDB_PRIVACY_SETTINGS),
        )

    def _send_records(self, records: Sequence[MetricsRecord]) -> None:
        for record in records:
            self._wandb_run.log(extract_scalars(record), step=record["step"])

    def _finish_logging(self) -> None:
        self._wandb_run.finish(exit_code=0 if self._run.is_finished else 1)


def check_trackers_installed(settings: RuntimeSettings) -> None:
    """Raise `InputError` if `settings` enables a tracker whose package is not installed."""
    for tracker_type in _list_enabled_types(settings):
        if find_spec(name := tracker_type.name) is None:
            raise InputError(
                f"runtime.{name} requires the {name} extra: pip install 'medkco[{name}]'"
            )


@contextmanager
def open_trackers(
    run: RunDirectory, settings: RuntimeSettings, run_settings: Mapping[str, Any]
) -> Iterator[list[Tracker]]:
    """Start the enabled trackers for the block, with their telemetry disabled.

    Args:
        run: The locked run directory.
        settings: Selects the trackers.
        run_settings: The nested settings to log. A local path is logged as its last component.

    Raises:
        InputError: If a tracker cannot be started.
    """
    with ExitStack() as exit_stack:
        trackers = [tracker_type(run, exit_stack) for tracker_type in _list_enabled_types(settings)]
        for tracker in trackers:
            exit_stack.enter_context(set_environment(_NO_TELEMETRY))
            try:
                tracker.start_logging(
                    {key: _redact_path(value) for key, value in flatten_dict(run_settings).items()}
                )
            except Exception as error:
                raise InputError(
                    f"Cannot log to {tracker.name}: {error}\nTo train without it, set "
                    f"runtime.{tracker.name} to false."
                ) from error
            exit_stack.callback(tracker.close)
        yield trackers


def _list_enabled_types(settings: RuntimeSettings) -> list[type[Tracker]]:
    choices: list[tuple[type[Tracker], bool]] = [
        (MlflowTracker, settings.mlflow),
        (WandbTracker, settings.wandb),
    ]
    return [tracker_type for tracker_type, is_enabled in choices if is_enabled]


def _redact_path(value: object) -> object:
    """Reduce each path in `value` to its last component. A Hugging Face id is unchanged."""
    if isinstance(value, list | tuple):
        return list(map(_redact_path, value))
    if not isinstance(value, str | Path):
        return value
    text = str(value)
    is_path = text.startswith((_LOCAL_PREFIX, "~", "/")) or Path(text).is_absolute()
    if is_path or Path(text).exists():
        return Path(text.removeprefix(_LOCAL_PREFIX)).name
    return value
