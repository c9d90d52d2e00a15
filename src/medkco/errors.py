"""Exceptions that the CLI prints without a traceback, and helpers to format their messages."""

import os
from collections.abc import Iterable, Sequence
from difflib import get_close_matches


class InputError(ValueError):
    """Invalid input that the user can fix. The message names the file, the row and the cause."""


class TrainingStopped(RuntimeError):
    """Training ended before its last step. The run directory keeps the last valid checkpoint.

    Args:
        message: Why training ended.
        exit_status: Exit status that the CLI returns.
    """

    def __init__(self, message: str, exit_status: int = 1) -> None:
        super().__init__(message)
        self.exit_status = exit_status


def format_bullet_list(items: Sequence[str], limit: int | None = 20) -> str:
    """Format items as an indented list with one item per line.

    Args:
        items: Text of each item.
        limit: Maximum number of items to list, or None for all.

    Returns:
        The list, followed by the number of omitted items if there are any.
    """
    lines = [f"  - {item}" for item in items[:limit]]
    if len(items) > len(lines):
        lines.append(f"  ... and {len(items) - len(lines):,} more")
    return "\n".join(lines)


def format_suggestion(value: str, candidates: Iterable[str]) -> str:
    """Format a spelling suggestion to append to an error message.

    Args:
        value: The invalid value.
        candidates: The valid values.

    Returns:
        " Did you mean 'X'?" for the most similar candidate, or "" if none is similar.
    """
    matches = get_close_matches(value, list(candidates), n=1)
    return f" Did you mean '{matches[0]}'?" if matches else ""


def check_is_list(value: object, parameter_name: str) -> None:
    """Reject a single string or path that is passed in place of a list.

    Iterating over a string would silently yield its characters.

    Args:
        value: The argument to check.
        parameter_name: Name of the parameter, for the error message.

    Raises:
        InputError: If `value` is a string or a path.
    """
    if isinstance(value, str | os.PathLike):
        raise InputError(f"'{parameter_name}' must be a list. For one item, pass [{value!r}].")
