"""Metrics logging for TensorBoard."""

from collections.abc import Sequence
from pathlib import Path

from medkco.errors import InputError
from medkco.runs.metrics import MetricsRecord, extract_scalars


class TensorBoardWriter:
    """A `MetricsWriter` that writes TensorBoard event files.

    Args:
        directory: The log directory.
        completed_step_count: Events after this step are discarded, since those steps run again.

    Raises:
        InputError: If the tensorboard package is not installed.
    """

    def __init__(self, directory: Path, completed_step_count: int) -> None:
        try:
            from torch.utils.tensorboard import SummaryWriter
        except ImportError:
            raise InputError(
                "runtime.tensorboard requires the tensorboard package: pip install tensorboard"
            ) from None
        self._writer = SummaryWriter(str(directory), purge_step=completed_step_count + 1)

    def write_records(self, records: Sequence[MetricsRecord]) -> None:
        """Write each float in `records` as a scalar."""
        for record in records:
            for name, value in extract_scalars(record).items():
                self._writer.add_scalar(name, value, record["step"])

    def close(self) -> None:
        """Flush and close the event file."""
        self._writer.close()
