"""The metrics log of a run."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple, Protocol

from medkco.files import write_atomically
from medkco.schema import flatten_dict

type MetricsRecord = dict[str, Any]
"""`step` and `stage`, with either the metrics of that step or a `validation` dict.

A validation that selects weights also has the booleans `is_best` and `stops_early`.
"""


class MetricsWriter(Protocol):
    """A destination for metrics."""

    def write_records(self, records: Sequence[MetricsRecord]) -> None:
        """Append `records`."""

    def close(self) -> None:
        """Flush and release the destination."""


class JsonLinesWriter:
    """A `MetricsWriter` for the run's own log.

    Args:
        path: The log file.
        completed_step_count: Records after this step are deleted, since those steps run again.
    """

    def __init__(self, path: Path, completed_step_count: int) -> None:
        self.path = path
        records = [
            record for record in read_json_lines(path) if record["step"] <= completed_step_count
        ]
        with write_atomically(path) as temporary_path:
            temporary_path.write_text(_format_json_lines(records), encoding="utf-8")

    def write_records(self, records: Sequence[MetricsRecord]) -> None:
        """Append one line per record."""
        with self.path.open("a", encoding="utf-8") as file:
            file.write(_format_json_lines(records))

    def close(self) -> None:
        """Do nothing: the file is closed after each write."""


class FinalMetrics(NamedTuple):
    """A run's step count and last loss, and the validation metrics of its saved weights."""

    steps: int
    loss: float | None
    validation: dict[str, float]


def read_json_lines(path: Path) -> list[MetricsRecord]:
    """Return the intact records in the log at `path`, or none if the file does not exist."""
    # Any text after the last newline is a record that a crash truncated.
    lines = path.read_bytes().split(b"\n")[:-1] if path.exists() else []
    return [record for line in lines if (record := _parse_record(line))]


def extract_scalars(record: MetricsRecord) -> dict[str, float]:
    """Return the floats in `record` by dotted name, such as `validation.macro_auc`."""
    return {name: value for name, value in flatten_dict(record).items() if isinstance(value, float)}


def get_validation_metrics(records: Sequence[MetricsRecord]) -> dict[int, dict[str, float]]:
    """Return the validation metrics in `records`, keyed by step."""
    return {record["step"]: record["validation"] for record in records if "validation" in record}


def get_final_metrics(records: Sequence[MetricsRecord], step_count: int) -> FinalMetrics:
    """Return the final values in the `records` of a finished run of `step_count` planned steps."""
    last_step = get_last_step(records, step_count)
    losses = {record["step"]: record["loss"] for record in records if "loss" in record}
    metrics = get_validation_metrics(records).get(get_selected_step(records, step_count), {})
    return FinalMetrics(last_step, losses.get(last_step), metrics)


def get_last_step(records: Sequence[MetricsRecord], step_count: int) -> int:
    """Return the step at which the run with `records` stopped early, or else `step_count`."""
    return next((record["step"] for record in records if record.get("stops_early")), step_count)


def get_selected_step(records: Sequence[MetricsRecord], step_count: int) -> int:
    """Return the step of the best weights in `records`, or else `step_count`."""
    return max((record["step"] for record in records if record.get("is_best")), default=step_count)


def _parse_record(line: bytes) -> MetricsRecord | None:
    """Return None for a damaged line. After a power failure, a log can contain zero bytes."""
    try:
        record = json.loads(line.decode())
    except ValueError:
        return None
    if not isinstance(record, dict) or not isinstance(record.get("step"), int):
        return None
    has_values = isinstance(record.get("loss"), float) or isinstance(record.get("validation"), dict)
    return record if has_values else None


def _format_json_lines(records: Sequence[MetricsRecord]) -> str:
    return "".join(json.dumps(record) + "\n" for record in records)
