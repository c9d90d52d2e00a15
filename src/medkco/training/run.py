"""The life cycle of a run: lock, resume, train and save."""

import time
from collections.abc import Mapping
from contextlib import ExitStack, nullcontext, suppress

from medkco.data.samples.columns import select_patient_overrides
from medkco.data.samples.table import SampleTable
from medkco.errors import TrainingStopped
from medkco.progress import print_notice
from medkco.runs.definition import RunDefinition, convert_to_json
from medkco.runs.directory import RunDirectory
from medkco.settings.pretraining import OptimizerSettings
from medkco.training.checkpoint import check_disk_space
from medkco.training.runtime import Runtime
from medkco.training.signals import SignalMonitor, StopRequested
from medkco.training.task import Task
from medkco.training.trackers import Tracker, check_trackers_installed, open_trackers
from medkco.training.trainer import Trainer


def run_training(
    task: Task,
    run: RunDirectory,
    runtime: Runtime,
    *,
    definition: RunDefinition,
    samples: SampleTable,
    parent: RunDirectory | None,
    optimizer_settings: OptimizerSettings,
    seed: int,
    columns: Mapping[str, str] | None,
    pack_source: str | None = None,
) -> float | None:
    """Train `task` to its last step, from the checkpoint in `run` if there is one.

    Args:
        task: The network, loss and data to train.
        run: The run directory, which has passed `check_can_train`.
        runtime: The device and the process group.
        definition: The settings and inputs that must match on resume.
        samples: The scanned samples of all splits.
        parent: The run that provided the initial weights, or None for public weights.
        optimizer_settings: The batch size, learning rate and schedule.
        seed: The seed of dropout.
        columns: The header overrides with which the manifests were read.
        pack_source: The result of `identify_pack_source`, for a run that has a pack.

    Returns:
        The pairs per second of this call, or None if the run had already finished.

    Raises:
        InputError: If `run` contains another run, is locked or has no space for the model, or
            a tracker cannot be started.
        TrainingStopped: After a signal, or if the loss is not finite.
    """
    check_trackers_installed(runtime.settings)
    environment = {
        "device": str(runtime.device),
        "precision": runtime.precision,
        "processes": runtime.world_size,
        "pack_source": pack_source,
    }
    patient_overrides = parent.read_patient_overrides() if parent else {}
    patient_overrides |= select_patient_overrides(columns)
    with ExitStack() as exit_stack:
        run_context = run.open_for_training(definition, samples, environment)
        runtime.run_on_main_process(lambda: exit_stack.enter_context(run_context))
        runtime.run_on_main_process(lambda: run.add_patient_overrides(patient_overrides))
        if runtime.run_on_main_process(lambda: run.is_finished):
            print_notice(f"The run in {run.path} has already finished.")
            return None
        runtime.run_on_main_process(
            lambda: run.write_training_identities(samples.select_splits("train"), parent)
        )
        runtime.run_on_main_process(lambda: check_disk_space(run.path, task))
        trackers: list[Tracker] = []
        tracker_context = open_trackers(
            run, runtime.settings, convert_to_json(definition)["settings"]
        )
        runtime.run_on_main_process(
            lambda: trackers.extend(exit_stack.enter_context(tracker_context))
        )

        start_time = time.perf_counter()
        task.prepare_training()
        signal_monitor = SignalMonitor()
        trainer = Trainer(task, run, runtime, optimizer_settings, seed, signal_monitor, trackers)
        exit_stack.callback(trainer.close)
        first_step = trainer.step
        with signal_monitor.install_handlers(), suppress(StopRequested):
            _train_stages(trainer)
            elapsed_seconds = time.perf_counter() - start_time
            _save_model(trainer)
    if signal_monitor.signal_number:
        message = f"Stopped after step {trainer.step}. The same command resumes this run."
        raise TrainingStopped(message, exit_status=128 + signal_monitor.signal_number)
    return (trainer.step - first_step) * optimizer_settings.batch_size / elapsed_seconds


def _train_stages(trainer: Trainer) -> None:
    """Train the remaining stages."""
    stages = trainer.task.iterate_stages()
    while True:
        # Ranking can outlast a scheduler's grace period, and every stage but the last one ends
        # with a checkpoint.
        with nullcontext() if trainer.is_finished else trainer.signal_monitor.allow_interruption():
            stage = next(stages, None)
        if stage is None:
            return
        if trainer.step < stage.end_step and not trainer.is_finished:
            trainer.train_stage(stage)


def _save_model(trainer: Trainer) -> None:
    """Save the model or, if that fails or is interrupted, a checkpoint of the last step."""
    run = trainer.run
    try:
        with trainer.signal_monitor.allow_interruption():
            trainer.restore_best_weights()
            trainer.task.save_model()
    finally:
        if not run.is_finished:
            trainer.save_checkpoint()
        elif trainer.runtime.is_main_process:
            run.checkpoint_path.unlink(missing_ok=True)
