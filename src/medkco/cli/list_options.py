"""Parsing of options that accept several manifests after one flag."""

from typing import Any

from typer.core import TyperCommand

_MULTI_VALUE_OPTIONS = ("--against", "--test", "--training", "--validation")


class MultiValueCommand(TyperCommand):
    """A command that parses `--test a b` as `--test a --test b`.

    By default, Typer would parse `b` as a positional argument.
    """

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        """Insert a multi-value option's flag before each of its values, then parse as usual.

        Args:
            ctx: The Typer context.
            args: The command's arguments.

        Returns:
            The arguments that remain after parsing.
        """
        expanded_arguments: list[str] = []
        current_option = None
        for argument in args:
            if argument.startswith("-"):
                current_option = argument.partition("=")[0]
            elif (
                current_option in _MULTI_VALUE_OPTIONS and expanded_arguments[-1] != current_option
            ):
                expanded_arguments.append(current_option)
            expanded_arguments.append(argument)
        return super().parse_args(ctx, expanded_arguments)
