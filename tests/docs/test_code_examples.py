"""Run the code blocks of the README and the manual.

The blocks of a page run in order, in one directory and one Python namespace. An HTML comment on
the line before a block changes how it is treated:

    <!-- not run: REASON -->   The block is only parsed.
    <!-- file: NAME -->        The block is written to that file.
"""

import ast
import re
import shlex
from dataclasses import dataclass
from pathlib import Path

import pytest
import typer
from typer.core import TyperGroup

from medkco.cli.app import app

REPOSITORY_ROOT = Path(__file__).parents[2]
# The architecture page quotes internal code, not usage examples.
PAGES = [
    REPOSITORY_ROOT / "README.md",
    *sorted(path for path in REPOSITORY_ROOT.glob("docs/*.md") if path.name != "architecture.md"),
]
CODE_BLOCK_PATTERN = re.compile(
    r"^(?:<!-- (?:not run: (?P<skip_reason>.+)|file: (?P<file_name>.+)) -->\n)?"
    r"```(?P<language>\w*)\n(?P<code>(?s:.*?))^```$",
    re.MULTILINE,
)
EXECUTABLE_LANGUAGES = {"sh", "python"}
DATA_LANGUAGES = {"csv", "text", "yaml"}


@dataclass(frozen=True)
class CodeBlock:
    language: str
    code: str
    skip_reason: str | None
    file_name: str | None


def read_code_blocks(page):
    matches = CODE_BLOCK_PATTERN.finditer(page.read_text(encoding="utf-8"))
    return [CodeBlock(**match.groupdict()) for match in matches]


def is_runnable(block):
    return block.language in EXECUTABLE_LANGUAGES and not block.skip_reason


def split_command_lines(script):
    lines = script.replace("\\\n", " ").splitlines()
    return [tokens for line in lines if (tokens := shlex.split(line, comments=True))]


def parse_cli_arguments(arguments):
    """Raise a usage error unless `arguments` are a valid command line. Nothing is executed."""
    command, arguments = typer.main.get_group(app), list(arguments)
    while isinstance(command, TyperGroup):
        command = command.commands[arguments.pop(0)]
    command.make_context(command.name, arguments)


@pytest.mark.parametrize(
    "page",
    [page for page in PAGES if any(map(is_runnable, read_code_blocks(page)))],
    ids=lambda page: page.name,
)
def test_examples_run_without_errors(page, example_directory, cli):
    namespace = {}
    for block in read_code_blocks(page):
        if block.file_name:
            (example_directory / block.file_name).write_text(block.code, encoding="utf-8")
        elif is_runnable(block) and block.language == "python":
            exec(compile(block.code, f"<example in {page.name}>", "exec"), namespace)
        elif is_runnable(block):
            for program, *arguments in split_command_lines(block.code):
                assert program == "medkco", (
                    f"a block that runs {program} requires a 'not run' marker"
                )
                result = cli(*arguments)
                assert result.status == 0, f"{shlex.join(arguments)}\n{result.out}{result.err}"


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_examples_have_valid_syntax(page):
    for block in read_code_blocks(page):
        assert block.language in EXECUTABLE_LANGUAGES | DATA_LANGUAGES, block.code
        if block.language == "python":
            ast.parse(block.code)
        elif block.language == "sh":
            for tokens in split_command_lines(block.code):
                if "medkco" in tokens:
                    parse_cli_arguments(tokens[tokens.index("medkco") + 1 :])


def test_syntax_check_rejects_unknown_option():
    with pytest.raises(Exception, match="No such option"):
        parse_cli_arguments(["captioner", "generate", "run", "scans", "--beam-count", "2"])
