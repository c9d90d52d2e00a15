"""The training loop. It is independent of recipes, curricula and the loss."""

import math
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from typing import Any

import numpy as np
import torch

from medkco.errors import InputError, TrainingStopped
from medkco.progress import print_notice
from medkco.runs.directory import RunDirectory
from medkco.runs.metrics import JsonLinesWriter, MetricsRecord, MetricsWriter
from medkco.settings.pretraining import OptimizerSettings
from medkco.training.checkpoint import restore_checkpoint, save_checkpoint
from medkco.training.display import ProgressDisplay
from medkco.training.hooks import SteadyState
from medkco.training.loading import load_batches
from medkco.training.optimizer import (
    build_optimizer,
    compute_learning_rate_factor,
    enter_training_mode,
)
from medkco.training.runtime import Runtime
from medkco.training.signals import SignalMonitor, StopRequested
from medkco.training.step import TrainingStep
from medkco.training.task import Task, TrainingStage
from medkco.training.tensorboard import TensorBoardWriter

# Reading a loss synchronizes the host with the GPU, so metrics are read for several steps at once.
_GPU_LOG_INTERVAL = 10


class Trainer:
    """Optimizes a task, starting from the run's checkpoint if there is one.

    Args:
        task: The network, loss and data, already on the device.
        run: The directory for checkpoints and metrics.
        runtime: The device and the process group.
        settings: The batch size, learning rate and schedule.
        seed: The seed of dropout.
        signal_monitor: The received termination signals.
        trackers: Further destinations for metrics, which the caller closes.

    Attributes:
        step: The number of completed steps.
    """

    def __init__(
        self,
        task: Task,
        run: RunDirectory,
        runtime: Runtime,
        settings: OptimizerSettings,
        seed: int,
        signal_monitor: SignalMonitor,
        trackers: Sequence[MetricsWriter] = (),
    ) -> None:
        self.task = task
        self.run = run
        self.runtime = runtime
        self.settings = settings
        self.seed = seed
        self.signal_monitor = signal_monitor
        self.optimizer = build_optimizer(task, settings, task.get_module_learning_rates())
        self.scaler = torch.GradScaler(runtime.device.type, enabled=runtime.precision == "fp16")
        self.selector = task.build_selector()
        self.step = 0
        if run.checkpoint_path.exists():
            self.step = restore_checkpoint(
                run.checkpoint_path, task, self.optimizer, self.scaler, self.selector
            )
            print_notice(f"Resuming at step {self.step} of {task.step_count}.")
        self._checkpoint_step, self._checkpoint_time = self.step, time.monotonic()
        self._train_on_batch = TrainingStep(
            task, self.optimizer, self.scaler, runtime, settings.clip_norm
        )
        self._display = ProgressDisplay(task.step_count, settings.batch_size)
        self._first_step, self._exit_stack = self.step, ExitStack()
        self._exit_stack.callback(self._train_on_batch.close)
        self._steady_state = SteadyState()
        self._exit_stack.callback(self._steady_state.exit_hooks)
        self._writers: list[MetricsWriter] = []
        if runtime.is_main_process:
            self._writers.append(JsonLinesWriter(run.metrics_path, self.step))
            if runtime.settings.tensorboard:
                self._writers.append(TensorBoardWriter(run.tensorboard_directory, self.step))
        for writer in self._writers:
            self._exit_stack.callback(writer.close)
        self._writers += trackers

    @property
    def is_finished(self) -> bool:
        """Whether the last step is complete, or training has stopped early."""
        return self.step == self.task.step_count or self.selector.should_stop

    def train_stage(self, stage: TrainingStage) -> None:
        """Train up to the end of `stage` or an early stop, then validate and write a checkpoint.

        Raises:
            StopRequested: After a signal, once the checkpoint is written.
            TrainingStopped: If the loss or the gradient is not finite.
            InputError: If an image cannot be read, or the GPU runs out of memory.
        """
        log_interval = 1 if self.runtime.device.type == "cpu" else _GPU_LOG_INTERVAL
        validation_interval = self.runtime.settings.validate_every or self.task.step_count
        enter_training_mode(self.task)
        pending_records: list[MetricsRecord] = []
        batches = load_batches(stage.batches, range(self.step, stage.end_step), self.runtime)
        with closing(batches), self._display.bar, _convert_out_of_memory_error():
            start_time = time.perf_counter()
            for batch in batches:
                metrics = self._run_step(batch)
                self.step += 1
                pending_records.append({"step": self.step, "stage": stage.name, **metrics})
                is_stage_end = self.step == stage.end_step
                should_validate = (
                    is_stage_end
                    or self.step % validation_interval == 0
                    or self._is_selection_step(stage)
                )
                # Several processes can agree to stop only at a step at which all of them log.
                should_stop = self.signal_monitor.signal_number and self.runtime.world_size == 1
                if should_validate or should_stop or len(pending_records) == log_interval:
                    self._log_steps(pending_records, start_time)
                    if should_validate:
                        self._run_validation(stage)
                    self._save_checkpoint_if_due(is_stage_end)
                    if self.is_finished:
                        return
                    pending_records, start_time = [], time.perf_counter()

    def restore_best_weights(self) -> None:
        """Replace the weights of a finished task with the selected ones, if there are any."""
        if self.selector.restore_best_weights(self.task):
            self.task.eval()
            # The outputs that a task stores for its last step must describe the saved weights.
            self.task.run_validation(self.task.step_count)

    def save_checkpoint(self) -> None:
        """Write a checkpoint on the main process, unless the current step already has one."""
        self._steady_state.exit_hooks()
        if self.runtime.is_main_process and self.step != self._checkpoint_step:
            save_checkpoint(
                self.run.checkpoint_path,
                self.step,
                self.task,
                self.optimizer,
                self.scaler,
                self.selector,
            )
        self._checkpoint_step, self._checkpoint_time = self.step, time.monotonic()

    def close(self) -> None:
        """Close the metrics writers, exit the hooks, and free any CUDA graphs."""
        self._exit_stack.close()

    def _run_step(self, batch: Any) -> dict[str, Any]:
        if self.runtime.device.type == "cpu" and self.step > self._first_step:
            self._steady_state.enter_hooks()
        # Dropout is a function of the step, so a checkpoint needs no random state.
        seed_sequence = np.random.SeedSequence([self.seed, self.step, self.runtime.rank])
        step_seed = int(seed_sequence.generate_state(1)[0])
        torch.default_generator.manual_seed(step_seed)
        if self.runtime.device.type == "cuda":
            torch.cuda.manual_seed(step_seed)
        learning_rate_factor = compute_learning_rate_factor(
            self.step, self.task.step_count, self._count_warmup_steps()
        )
        metrics = self._train_on_batch(
            batch, self.task.get_schedule(self.step), learning_rate_factor
        )
        return metrics | {"learning_rate": self.settings.learning_rate * learning_rate_factor}

    def _count_warmup_steps(self) -> int:
        if self.settings.warmup == "epoch":
            return self.task.count_first_epoch_steps()
        return round(self.settings.warmup * self.task.step_count)

    def _log_steps(self, records: list[MetricsRecord], start_time: float) -> None:
        tensor_entries = [
            (record, name)
            for record in records
            for name, value in record.items()
            if isinstance(value, torch.Tensor)
        ]
        values = torch.stack([record[name] for record, name in tensor_entries]).tolist()
        for (record, name), value in zip(tensor_entries, values, strict=True):
            record[name] = value
            self._check_finite(record, name)
        pair_count = len(records) * self.settings.batch_size
        throughput = round(pair_count / (time.perf_counter() - start_time), 2)
        records = [record | {"pairs_per_second": throughput} for record in records]
        for writer in self._writers:
            writer.write_records(records)
        self._display.show_step(records[-1])

    def _check_finite(self, record: MetricsRecord, name: str) -> None:
        if math.isfinite(record[name]):
            return
        message = f"The {name.replace('_', ' ')} is not finite at step {record['step']}. "
        if self._checkpoint_step:
            message += f"The checkpoint of step {self._checkpoint_step} is kept. "
        raise TrainingStopped(
            f"{message}Resume with runtime.precision=fp32, or start a new run with a lower "
            "optimizer.learning_rate."
        )

    def _is_selection_step(self, stage: TrainingStage) -> bool:
        return self.step in self.selector.steps and stage.end_step == self.task.step_count

    def _run_validation(self, stage: TrainingStage) -> None:
        self._steady_state.exit_hooks()
        self._train_on_batch.release_graphs_if_memory_is_low()
        self.runtime.broadcast_buffers(self.task)
        self.task.eval()
        metrics = self.task.run_validation(self.step)
        enter_training_mode(self.task)
        if metrics:
            record: MetricsRecord = {"step": self.step, "stage": stage.name, "validation": metrics}
            if self._is_selection_step(stage):
                score = self.runtime.run_on_main_process(lambda: self.task.compute_score(metrics))
                record["is_best"] = self.selector.record_score(self.task, score)
                record["stops_early"] = self.is_finished and self.step < self.task.step_count
            for writer in self._writers:
                writer.write_records([record])
            self._display.show_validation(record)

    def _save_checkpoint_if_due(self, is_stage_end: bool) -> None:
        interval_seconds = 60 * self.runtime.settings.checkpoint_minutes
        is_due = is_stage_end or time.monotonic() - self._checkpoint_time > interval_seconds
        if is_due and not self.is_finished:
            self.save_checkpoint()
        # Any process may receive a signal, and all must stop at the same step.
        if signal_number := max(self.runtime.all_gather_object(self.signal_monitor.signal_number)):
            self.save_checkpoint()
            # torchrun kills all processes when one exits, so wait for the checkpoint.
            self.runtime.wait_for_all_processes()
            self.signal_monitor.signal_number = signal_number
            raise StopRequested


@contextmanager
def _convert_out_of_memory_error() -> Iterator[None]:
    try:
        yield
    except torch.OutOfMemoryError:
        raise InputError(
            "The GPU ran out of memory. Repeat the command with --set runtime.resident_fraction=0, "
            "--set runtime.micro_batch=16 or --set runtime.checkpoint_activations=true. All keep "
            "the whole batch's negatives."
        ) from None
