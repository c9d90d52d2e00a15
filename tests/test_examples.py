"""Runs the example scripts and checks their training accuracy on six classes."""

import runpy
import sys
from pathlib import Path

import pytest

EXAMPLES_DIRECTORY = Path(__file__).parents[1] / "examples"


@pytest.mark.parametrize(
    ("example_name", "min_accuracy"), [("plain_pytorch", 0.95), ("with_open_clip", 0.5)]
)
def test_example_reaches_min_accuracy(
    example_name, min_accuracy, synthetic_manifest, monkeypatch, capsys
):
    monkeypatch.setattr(sys, "argv", [example_name, str(synthetic_manifest)])
    runpy.run_path(str(EXAMPLES_DIRECTORY / f"{example_name}.py"))
    assert float(capsys.readouterr().out.split()[-1]) > min_accuracy
