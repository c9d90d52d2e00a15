"""Tests of the generated reference pages and of the links between all pages."""

import importlib
import re
from pathlib import Path

import pytest

REPOSITORY_ROOT = Path(__file__).parents[2]
PAGES = [
    REPOSITORY_ROOT / "README.md",
    REPOSITORY_ROOT / "CHANGELOG.md",
    *sorted(REPOSITORY_ROOT.glob("docs/**/*.md")),
]


@pytest.fixture
def import_script(monkeypatch):
    monkeypatch.syspath_prepend(REPOSITORY_ROOT / "scripts")
    return importlib.import_module


def read_prose(page):
    return re.sub(r"^```.*?^```$", "", page.read_text(encoding="utf-8"), flags=re.M | re.S)


def test_reference_pages_match_generator_output(import_script):
    outdated_pages = [
        path.name
        for path, expected in import_script("generate_reference").render_pages().items()
        if path.read_text(encoding="utf-8") != expected
    ]
    assert outdated_pages == [], "run `make docs`"


def test_parses_google_style_docstring(import_script):
    docstrings = import_script("reference.docstrings")
    docstring = docstrings.parse_docstring(
        "Summary.\n\nArgs:\n    out: Output\n        path: new.\n    seed: Seed.\n\n"
        "Returns:\n    A table."
    )
    assert docstring.description == "Summary."
    assert list(docstrings.render_sections(docstring)) == [
        "**Args:**",
        "- `out`: Output path: new.\n- `seed`: Seed.",
        "**Returns:** A table.",
    ]


def test_relative_links_resolve(import_script):
    compute_anchor = import_script("reference.markdown").compute_anchor

    def is_valid_link(page, link):
        path, _, anchor = link.partition("#")
        target = page.parent / path if path else page
        if not anchor or not target.exists():
            return target.exists()
        return anchor in map(compute_anchor, re.findall(r"^#+ (.+)", read_prose(target), re.M))

    broken_links = [
        f"{page.name}: {link}"
        for page in PAGES
        for link in re.findall(r"\]\((?!https?:)([^)\s]+)\)", read_prose(page))
        if not is_valid_link(page, link)
    ]
    assert broken_links == []
