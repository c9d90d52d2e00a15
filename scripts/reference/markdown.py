"""Markdown formatting shared by the reference pages."""

import re
from collections.abc import Iterable, Sequence


def format_table(headers: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    """Return a Markdown table with the given `headers` and `rows`."""
    header_line, *row_lines = (
        "| " + " | ".join(collapse_whitespace(cell).replace("|", r"\|") for cell in row) + " |"
        for row in [headers, *rows]
    )
    return "\n".join([header_line, "|---" * len(headers) + "|", *row_lines])


def format_code_block(code: str, language: str) -> str:
    """Return `code` as a fenced block that is tagged with `language`."""
    return f"```{language}\n{code}\n```"


def format_heading_link(heading: str) -> str:
    """Return a link to `heading` on the same page."""
    return f"[`{heading}`](#{compute_anchor(heading)})"


def compute_anchor(heading: str) -> str:
    """Return the URL fragment that GitHub assigns to `heading`."""
    return re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-")


def collapse_whitespace(text: str) -> str:
    """Return `text` on one line, with single spaces between words."""
    return " ".join(text.split())
