"""Training progress: a progress bar on a terminal, and periodic lines in a log file."""

import time
from datetime import timedelta

from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn

from medkco.progress import console, is_interactive, print_notice
from medkco.runs.metrics import MetricsRecord

_LOG_INTERVAL_SECONDS = 15
_THROUGHPUT_SMOOTHING = 0.9


class ProgressDisplay:
    """Shows the metrics of a run with `step_count` steps of `batch_size` pairs.

    Attributes:
        bar: The progress bar, which is visible while it is entered as a context manager.
    """

    def __init__(self, step_count: int, batch_size: int) -> None:
        self._step_count = step_count
        self._batch_size = batch_size
        self._throughput = 0.0
        self._last_log_time = float("-inf")
        self.bar = Progress(
            TextColumn("{task.description}", markup=False),
            BarColumn(bar_width=None),
            MofNCompleteColumn(),
            TextColumn("{task.fields[status]}", markup=False),
            console=console,
            transient=True,
            refresh_per_second=2,
            disable=not is_interactive(),
        )
        self._task_id = self.bar.add_task("", total=step_count, status="")

    def show_step(self, record: MetricsRecord) -> None:
        """Show the loss, throughput and remaining time after the step of `record`."""
        step, throughput = record["step"], record["pairs_per_second"]
        self._throughput = (
            _THROUGHPUT_SMOOTHING * (self._throughput or throughput)
            + (1 - _THROUGHPUT_SMOOTHING) * throughput
        )
        remaining_pair_count = (self._step_count - step) * self._batch_size
        remaining_time = timedelta(seconds=round(remaining_pair_count / self._throughput))
        metrics = [f"{name} {record[name]:.2f}" for name in ("loss", "alpha") if name in record]
        status = "  ".join([*metrics, f"{self._throughput:.1f} pairs/s", f"{remaining_time} left"])
        self.bar.update(self._task_id, description=record["stage"], completed=step, status=status)
        if not is_interactive() and time.monotonic() - self._last_log_time > _LOG_INTERVAL_SECONDS:
            self._last_log_time = time.monotonic()
            self._print_line(record, status)

    def show_validation(self, record: MetricsRecord) -> None:
        """Print the validation metrics in `record`."""
        metrics = "  ".join(f"{name} {value:.3f}" for name, value in record["validation"].items())
        best_marker = "  (best)" if record.get("is_best") else ""
        self._print_line(record, f"validation: {metrics}{best_marker}")
        if record.get("stops_early"):
            print_notice("Stopping early: the validation score no longer improves.")

    def _print_line(self, record: MetricsRecord, status: str) -> None:
        print_notice(f"{record['stage']}  {record['step']}/{self._step_count}  {status}")
