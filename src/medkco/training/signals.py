"""Handling of termination signals, such that no completed step is lost."""

import signal
from collections.abc import Iterator
from contextlib import contextmanager

from medkco.files import TERMINATION_SIGNALS, handle_signals

STOP_SIGNALS = [signal.SIGINT, *TERMINATION_SIGNALS]


class StopRequested(BaseException):
    """Unwinds training after a signal. As a `BaseException`, it passes library error handlers."""


class SignalMonitor:
    """Records SIGINT, SIGTERM and SIGHUP, so that training can stop at a consistent state.

    Attributes:
        signal_number: The first signal that was received, or 0.
    """

    def __init__(self) -> None:
        self.signal_number = 0
        self._is_interruptible = False

    @contextmanager
    def install_handlers(self) -> Iterator[None]:
        """Record signals in the block. A second SIGINT raises `KeyboardInterrupt` at once."""
        signal_numbers = [
            number
            for number in STOP_SIGNALS
            # nohup ignores SIGHUP so that the process outlives its terminal.
            if number.name != "SIGHUP" or signal.getsignal(number) != signal.SIG_IGN
        ]
        with handle_signals(signal_numbers, self._record_signal):
            yield

    @contextmanager
    def allow_interruption(self) -> Iterator[None]:
        """Mark a block that a resumed run can repeat, and that a signal therefore aborts.

        Raises:
            StopRequested: If a signal arrives before the end of the block.
        """
        self._is_interruptible = True
        try:
            self._raise_if_signaled()
            yield
            self._raise_if_signaled()
        finally:
            self._is_interruptible = False

    def _record_signal(self, signal_number: int, frame: object) -> None:
        if signal_number == self.signal_number == signal.SIGINT:
            raise KeyboardInterrupt
        self.signal_number = self.signal_number or signal_number
        if self._is_interruptible:
            self._raise_if_signaled()

    def _raise_if_signaled(self) -> None:
        if self.signal_number:
            # torchrun forwards a signal again, which must not interrupt the cleanup.
            self._is_interruptible = False
            raise StopRequested
