"""The problems that `check` reports. Their messages are built on access, to bound memory."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Literal, Self, overload

import numpy as np
import pandas as pd
from numpy.typing import NDArray

type ProblemKind = Literal[
    "unknown_label",
    "no_text",
    "unreadable",
    "duplicate",
    "leak",
    "confounded_label",
    "conflicting_label",
]

_CHUNK_SIZE = 10_000


@dataclass(frozen=True)
class Problem:
    """One problem in a manifest.

    Attributes:
        kind: "unknown_label", "no_text", "unreadable", "duplicate", "leak", "confounded_label" or
            "conflicting_label".
        blocking: Whether it would abort `train`, or is a leak into the `against` manifests.
        message: A description for the user.
        manifest: The name of the manifest.
        row: The row number in the manifest.
        image: The image path of that row.
    """

    kind: ProblemKind
    blocking: bool
    message: str
    manifest: str
    row: int
    image: str


@dataclass(frozen=True, eq=False)
class ProblemGroup:
    """Problems of one kind, stored as row indices.

    Attributes:
        kind: The kind of each problem.
        blocking: Whether each problem is blocking.
        rows: Manifest rows.
        row_indices: The index into `rows` of each problem.
        format_messages: Returns the messages of the problems at the given indices of this group.
    """

    kind: ProblemKind
    blocking: bool
    rows: pd.DataFrame
    row_indices: NDArray[np.intp]
    format_messages: Callable[[NDArray[np.intp]], Iterable[str]]

    def iterate_problems(self, indices: NDArray[np.intp]) -> Iterator[Problem]:
        """Build the problems at `indices` of this group."""
        for start in range(0, len(indices), _CHUNK_SIZE):
            chunk = indices[start : start + _CHUNK_SIZE]
            rows = self.rows[["manifest", "row", "image"]].take(self.row_indices[chunk])
            columns = (cells.tolist() for _, cells in rows.items())
            for fields in zip(self.format_messages(chunk), *columns, strict=True):
                yield Problem(self.kind, self.blocking, *fields)


class Problems(Sequence[Problem]):
    """A read-only sequence of `Problem`. It equals a list of the same problems.

    Args:
        groups: The problems, in order.
    """

    def __init__(self, groups: Iterable[ProblemGroup]) -> None:
        self._groups = [group for group in groups if len(group.row_indices)]
        self._offsets = np.cumsum([0, *(len(group.row_indices) for group in self._groups)])

    def __len__(self) -> int:
        return int(self._offsets[-1])

    def __iter__(self) -> Iterator[Problem]:
        for group in self._groups:
            yield from group.iterate_problems(np.arange(len(group.row_indices)))

    @overload
    def __getitem__(self, index: int) -> Problem: ...
    @overload
    def __getitem__(self, index: slice) -> list[Problem]: ...
    def __getitem__(self, index: int | slice) -> Problem | list[Problem]:
        selection = range(len(self))[index]
        if isinstance(selection, int):
            return self[selection : selection + 1][0]
        indices = np.sort(np.array(selection, np.intp))
        problems: list[Problem] = []
        for group, offset, group_indices in zip(
            self._groups,
            self._offsets,
            np.split(indices, np.searchsorted(indices, self._offsets[1:])),
            strict=False,
        ):
            problems += group.iterate_problems(group_indices - offset)
        return problems if selection.step > 0 else problems[::-1]

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, list | Problems):
            return NotImplemented
        return len(self) == len(other) and list(self) == list(other)

    def __repr__(self) -> str:
        return f"<{len(self):,} problems, starting with {self[:3]}>" if self else "[]"

    def select_kind(self, kind: str) -> Self:
        """Return the problems whose `kind` is the given one."""
        return type(self)(group for group in self._groups if group.kind == kind)

    def count_blocking(self) -> int:
        """Return the number of blocking problems."""
        return sum(len(group.row_indices) for group in self._groups if group.blocking)
