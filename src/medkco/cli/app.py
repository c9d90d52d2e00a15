"""The `medkco` entry point: subcommand registration and exit statuses."""

import atexit
import gc
import os
import sys
from contextlib import suppress
from typing import NoReturn

import typer

from medkco.cli.allocator import enable_huge_pages, retain_freed_memory
from medkco.cli.commands import (
    adapt,
    captioner,
    check,
    compare,
    convert,
    demo,
    draft_pack,
    embed,
    evaluate,
    export,
    fit,
    import_,
    label,
    plan,
    predict,
    report,
    search,
    split,
    train,
)
from medkco.cli.list_options import MultiValueCommand
from medkco.errors import InputError, TrainingStopped
from medkco.training.hooks import CPU_STEADY_STATE_HOOKS

app = typer.Typer(
    help="Pretrain, evaluate and use medical image-text models.",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
)
app.command("demo")(demo.run_demo)
app.command("import")(import_.run_import)
app.command("label")(label.run_label)
app.command("split")(split.run_split)
app.command("draft-pack")(draft_pack.run_draft_pack)
app.command("check", cls=MultiValueCommand)(check.run_check)
app.command("plan")(plan.run_plan)
app.command("train")(train.run_train)
app.command("evaluate", cls=MultiValueCommand)(evaluate.run_evaluate)
app.command("compare", cls=MultiValueCommand)(compare.run_compare)
app.command("report")(report.run_report)
app.command("adapt")(adapt.run_adapt)
app.command("fit")(fit.run_fit)
app.command("predict")(predict.run_predict)
app.command("embed")(embed.run_embed)
app.command("search")(search.run_search)
app.command("export")(export.run_export)
app.command("convert")(convert.run_convert)
app.add_typer(captioner.app, name="captioner")


def main(arguments: list[str] | None = None) -> None:
    """Run a command in the current process.

    Args:
        arguments: The command line without the program name. Defaults to `sys.argv[1:]`.

    Raises:
        SystemExit: When the command ends. The status is 0 on success, 2 for invalid input or an
            operating system error, and `TrainingStopped.exit_status` if training was interrupted.
    """
    try:
        try:
            app(arguments, prog_name="medkco")
        finally:
            # Buffered output can raise OSError on flush, for example on a full disk.
            print(end="", flush=True)
    except BrokenPipeError:  # The reader, such as `head`, has exited.
        sys.exit(1)
    except (InputError, OSError) as error:
        _exit_with_message(f"Error: {error}", 2)
    except TrainingStopped as interruption:
        _exit_with_message(str(interruption), interruption.exit_status)


def run_process() -> None:
    """Run `main` as the `medkco` process, with reduced startup and shutdown time."""
    # Importing PyTorch creates a million long-lived objects. Full collections would traverse them
    # repeatedly, so only the young generations, which may hold tensors, are collected as usual.
    gc.set_threshold(*gc.get_threshold()[:2], 1000)
    enable_huge_pages()
    CPU_STEADY_STATE_HOOKS.append(retain_freed_memory)
    exit_status = 1

    # Registered first, so it runs after the libraries' exit handlers.
    @atexit.register
    def skip_interpreter_teardown() -> None:
        for stream in filter(None, (sys.stdout, sys.stderr)):
            with suppress(OSError):
                stream.flush()
        os._exit(exit_status)

    try:
        main()
    except SystemExit as system_exit:
        exit_status = int(system_exit.code or 0)


def _exit_with_message(message: str, exit_status: int) -> NoReturn:
    with suppress(OSError):  # After SIGHUP there is no terminal.
        print(message, file=sys.stderr)
    sys.exit(exit_status)
