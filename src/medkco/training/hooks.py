"""Hooks for an application that owns its process, such as the CLI. The library registers none."""

from collections.abc import Callable
from contextlib import AbstractContextManager, ExitStack

CPU_STEADY_STATE_HOOKS: list[Callable[[], AbstractContextManager[None]]] = []
"""Contexts that enclose consecutive training steps on a CPU.

They exclude validations, checkpoints and the first step, which makes the long-lived allocations
such as the optimizer state.
"""


class SteadyState:
    """Enters and exits `CPU_STEADY_STATE_HOOKS`. A repeated call of a method has no effect."""

    def __init__(self) -> None:
        self._exit_stack: ExitStack | None = None

    def enter_hooks(self) -> None:
        """Enter a new context of each hook."""
        if self._exit_stack is None:
            self._exit_stack = ExitStack()
            for create_context in CPU_STEADY_STATE_HOOKS:
                self._exit_stack.enter_context(create_context())

    def exit_hooks(self) -> None:
        """Exit the contexts of `enter_hooks`."""
        if self._exit_stack is not None:
            self._exit_stack.close()
            self._exit_stack = None
