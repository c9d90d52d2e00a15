"""`torch.compile` with a fallback to eager mode."""

from collections.abc import Callable
from contextlib import AbstractContextManager, ExitStack

import torch

from medkco.progress import print_notice


def compile_with_fallback[**Parameters, Result](
    function: Callable[Parameters, Result], description: str
) -> Callable[Parameters, Result]:
    """Compile `function` on its first call. If that fails, print a notice and run it eagerly.

    Args:
        function: A function of tensors. After a failure, it is called again with the same inputs.
        description: The name of `function` in notices, such as "the image tower".

    Returns:
        A function with the same results, within rounding.
    """
    compiled_function: Callable[Parameters, Result] | None = None
    has_failed = False

    def call_function(*arguments: Parameters.args, **options: Parameters.kwargs) -> Result:
        nonlocal compiled_function, has_failed
        if not has_failed:
            try:
                if compiled_function is None:
                    print_notice(f"Compiling {description}.")
                    compiled_function = torch.compile(function)
                with _configure_compiler():
                    return compiled_function(*arguments, **options)
            except torch.OutOfMemoryError:
                raise
            except Exception as error:  # The eager call raises an error that is not the compiler's.
                has_failed = True
                print_notice(
                    f"Cannot compile {description}, so it runs in eager mode "
                    f"({summarize_error(error)})."
                )
        return function(*arguments, **options)

    return call_function


def summarize_error(error: Exception) -> str:
    """Return the type of `error` and the first paragraph of its message, on one line."""
    paragraph = str(error).strip().partition("\n\n")[0]
    return f"{type(error).__name__}: {' '.join(paragraph.split())[:300]}"


def _configure_compiler() -> AbstractContextManager[object]:
    with ExitStack() as exit_stack:
        # By default, the backward pass compiles on first use, where an error has no fallback.
        exit_stack.enter_context(
            torch._functorch.config.patch(force_non_lazy_backward_lowering=True)
        )
        # Each tower is one graph. The text tower's all-reduce still overlaps the image tower's
        # backward pass, without the splitting that multiplies the compilation time.
        exit_stack.enter_context(torch._dynamo.config.patch(optimize_ddp=False))
        return exit_stack.pop_all()
