"""Progress bars and notices, written to standard error."""

import os
import time
from collections.abc import Iterable, Iterator
from contextlib import suppress
from datetime import timedelta
from operator import length_hint
from typing import IO, Any

from rich import progress
from rich.console import Console

_LOG_INTERVAL_SECONDS = 30


def is_main_process() -> bool:
    """Return True if the `RANK` environment variable, which torchrun sets, is 0 or unset."""
    return os.environ.get("RANK", "0") == "0"


class _BestEffortStream:
    """A stream wrapper that suppresses write errors, such as those of a closed terminal."""

    def __init__(self, stream: IO[str]) -> None:
        self._stream = stream

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)

    def write(self, text: str) -> None:
        with suppress(OSError):
            self._stream.write(text)

    def flush(self) -> None:
        with suppress(OSError):
            self._stream.flush()


class _BestEffortConsole(Console):
    @property  # type: ignore[misc]
    def file(self) -> Any:
        return _BestEffortStream(super().file)


# Markup is disabled because messages contain user-supplied labels, captions and paths.
console = _BestEffortConsole(
    stderr=True,
    markup=False,
    emoji=False,
    highlight=False,
    soft_wrap=True,
    quiet=not is_main_process(),
)


def print_notice(message: str) -> None:
    """Print `message` to standard error, on the main process only."""
    console.print(message)


def is_interactive() -> bool:
    """Return True if the console is a terminal or a notebook, which support live updates."""
    return console.is_terminal or console.is_jupyter


def track_progress[T](
    items: Iterable[T], description: str, total: int | None = None
) -> Iterator[T]:
    """Iterate with a transient progress bar, or with a line every 30 s in a log file.

    Args:
        items: Items to iterate over.
        description: Text shown next to the bar.
        total: Number of items. Defaults to the length of `items`.

    Yields:
        Each element of `items`.
    """
    if is_interactive():
        yield from progress.track(items, description, total=total, console=console, transient=True)
        return
    total = total or length_hint(items)
    start_time = last_log_time = time.monotonic()
    for count, item in enumerate(items, start=1):
        yield item
        now = time.monotonic()
        if count < total and now - last_log_time >= _LOG_INTERVAL_SECONDS:
            last_log_time = now
            remaining_time = timedelta(seconds=round((now - start_time) * (total / count - 1)))
            print_notice(f"{description}  {100 * count // total}%  {remaining_time} left")
