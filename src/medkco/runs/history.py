"""The progress of a run, finished or not, as tables for reports."""

from dataclasses import dataclass
from itertools import accumulate
from typing import Any, Self

import pandas as pd

from medkco.errors import InputError
from medkco.runs.directory import RunDirectory
from medkco.runs.metrics import get_last_step, get_selected_step, get_validation_metrics
from medkco.runs.stages import StageSpan


@dataclass(frozen=True, eq=False)
class RunHistory:
    """A snapshot of a pretraining run.

    Attributes:
        directory: The run directory.
        metadata: The result of `RunDirectory.read_metadata`.
        stages: The planned stages that have at least one step.
        rows: The training and validation rows.
        training_metrics: The metrics of each logged step, indexed by step. Empty if a finished
            run has lost its log.
        validation_metrics: The metrics of each validation, indexed by step.
        last_step: The step at which the run stopped early, or else `step_count`.
        selected_step: The step of the best weights so far, or else `step_count`.
    """

    directory: RunDirectory
    metadata: dict[str, Any]
    stages: list[StageSpan]
    rows: pd.DataFrame
    training_metrics: pd.DataFrame
    validation_metrics: pd.DataFrame
    last_step: int
    selected_step: int

    @classmethod
    def from_directory(cls, directory: RunDirectory) -> Self:
        """Read the run in `directory`.

        Raises:
            InputError: If it contains no run, or the run has not completed a step.
        """
        metadata, records = directory.read_metadata(), directory.read_metrics()
        step_records = [record for record in records if "loss" in record]
        if not (step_records or directory.is_finished):
            raise InputError(f"The run in {directory.path} has not completed a step yet.")
        summaries = [summary for summary in directory.read_plan() if summary.steps]
        end_steps = accumulate(summary.steps for summary in summaries)
        stages = [
            StageSpan(number, summary, end_step - summary.steps, end_step)
            for number, (summary, end_step) in enumerate(zip(summaries, end_steps, strict=True), 1)
        ]
        return cls(
            directory,
            metadata,
            stages,
            directory.read_rows(),
            pd.DataFrame(step_records or {"step": []}).set_index("step"),
            pd.DataFrame.from_dict(get_validation_metrics(records), orient="index"),
            get_last_step(records, stages[-1].end_step),
            get_selected_step(records, stages[-1].end_step),
        )

    @property
    def step_count(self) -> int:
        """The planned number of steps."""
        return self.stages[-1].end_step

    @property
    def completed_step_count(self) -> int:
        """The last step in the metrics log, or `last_step` if the run has finished."""
        if self.directory.is_finished:
            return self.last_step
        return int(self.training_metrics.index[-1])

    @property
    def training_rows(self) -> pd.DataFrame:
        """The rows that the run trains on."""
        return self.rows[self.rows["split"] != "val"]

    @property
    def validation_rows(self) -> pd.DataFrame:
        """The rows that the run validates on."""
        return self.rows[self.rows["split"] == "val"]
