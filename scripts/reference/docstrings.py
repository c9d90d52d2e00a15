"""Parsing of Google-style docstrings, and their conversion to Markdown."""

import re
import textwrap
from collections.abc import Iterator
from dataclasses import dataclass

from reference.markdown import collapse_whitespace

# A section is an unindented title line followed by indented or empty lines.
_SECTION_PATTERN = re.compile(r"^([A-Z][a-z]+):\n((?:(?: +.*)?(?:\n|\Z))+)", re.MULTILINE)
_LIST_SECTIONS = ("Args", "Attributes", "Raises")


@dataclass(frozen=True)
class Docstring:
    """A parsed docstring.

    Attributes:
        description: All text outside the sections.
        sections: Dedented body of each section, by title.
    """

    description: str
    sections: dict[str, str]


def parse_docstring(text: str) -> Docstring:
    """Split the dedented docstring `text` into its description and its sections."""
    sections = {
        title: textwrap.dedent(body).strip() for title, body in _SECTION_PATTERN.findall(text)
    }
    return Docstring(_SECTION_PATTERN.sub("", text).strip(), sections)


def parse_entries(section: str) -> dict[str, str]:
    """Return the `name: description` entries of `section`. Indented lines continue an entry."""
    entries = (entry.partition(":") for entry in re.split(r"\n(?=\S)", section) if entry)
    return {name: collapse_whitespace(description) for name, _, description in entries}


def render_sections(docstring: Docstring) -> Iterator[str]:
    """Yield the Markdown blocks of every section of `docstring` except `Attributes`."""
    for title, body in docstring.sections.items():
        if title == "Attributes":
            continue
        if title in _LIST_SECTIONS:
            yield f"**{title}:**"
            yield "\n".join(f"- `{name}`: {text}" for name, text in parse_entries(body).items())
        else:
            yield f"**{title}:** {collapse_whitespace(body)}"
