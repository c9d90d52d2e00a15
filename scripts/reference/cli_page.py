"""The command-line reference, rendered from the typer application.

The page is built from the parameters' attributes, because typer's own help output depends on the
terminal width and on the typer version.
"""

import inspect
from collections.abc import Iterator
from pathlib import PurePath

import typer
from typer.core import TyperArgument, TyperCommand, TyperGroup, TyperOption

from medkco.cli.app import app
from reference.markdown import (
    collapse_whitespace,
    format_code_block,
    format_heading_link,
    format_table,
)

_INTRODUCTION = """\
`medkco` and `python -m medkco` are the same program. Every command accepts `--help`. Results go to
standard output, and progress and notices to standard error."""

_EXIT_STATUSES = [
    ("0", "Success. For `train`, this includes a run that had already finished."),
    ("1", "Training stopped on a non-finite loss or gradient. The last valid checkpoint is kept."),
    ("2", "Invalid input, or `check` found a blocking problem."),
    ("130, 143", "Training stopped on Ctrl-C or SIGTERM, after writing a checkpoint."),
]


def render_cli_page() -> Iterator[str]:
    """Yield the Markdown blocks of the command-line reference."""
    commands = dict(_iterate_commands(typer.main.get_group(app), "medkco"))
    yield "# Command-line reference"
    yield _INTRODUCTION
    yield format_table(
        ["Command", "Purpose"],
        [
            (format_heading_link(name), _split_help(command)[0])
            for name, command in commands.items()
        ],
    )
    yield "## Exit status"
    yield format_table(["Status", "Meaning"], _EXIT_STATUSES)
    for name, command in commands.items():
        yield from _render_command(name, command)


def _iterate_commands(group: TyperGroup, prefix: str) -> Iterator[tuple[str, TyperCommand]]:
    for name, command in group.commands.items():
        if isinstance(command, TyperGroup):
            yield from _iterate_commands(command, f"{prefix} {name}")
        else:
            yield f"{prefix} {name}", command


def _split_help(command: TyperCommand) -> list[str]:
    """Return the help paragraphs. As in `--help`, a form feed ends the text."""
    return inspect.cleandoc(command.help).partition("\f")[0].strip().split("\n\n")


def _render_command(name: str, command: TyperCommand) -> Iterator[str]:
    yield f"## {name}"
    for paragraph in _split_help(command):
        # A leading backspace character marks a paragraph whose line breaks must be kept.
        if paragraph.startswith("\b"):
            yield format_code_block(paragraph.lstrip("\b\n"), "text")
        else:
            yield collapse_whitespace(paragraph)
    parameters = [parameter for parameter in command.params if not parameter.hidden]
    usage = [name, *(_format_usage(parameter) for parameter in parameters if parameter.required)]
    if not all(parameter.required for parameter in parameters):
        usage.append("[OPTIONS]")
    yield format_code_block(" ".join(usage), "text")
    yield format_table(
        ["Argument or option", "Default", "Description"],
        [
            (f"`{_format_usage(parameter)}`", _format_default(parameter), parameter.help)
            for parameter in parameters
        ],
    )


def _format_usage(parameter: TyperArgument | TyperOption) -> str:
    placeholder = parameter.metavar or parameter.opts[0].lstrip("-").upper().replace("-", "_")
    if isinstance(parameter, TyperArgument):
        return placeholder
    return parameter.opts[0] if parameter.is_flag else f"{parameter.opts[0]} {placeholder}"


def _format_default(parameter: TyperArgument | TyperOption) -> str:
    default = parameter.default
    if parameter.required:
        return "required"
    if default is None or default is False:
        return ""
    return f"`{default.as_posix() if isinstance(default, PurePath) else default}`"
