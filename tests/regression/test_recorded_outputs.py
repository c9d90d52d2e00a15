import json

import pytest
from recording import COMMANDS, RECORDING_PATH, record_command


def flatten_json(value, path=""):
    """Return the leaves of nested lists and dicts, keyed by their path."""
    if not value or not isinstance(value, dict | list):
        return {path: value if isinstance(value, float) else repr(value)}
    items = value.items() if isinstance(value, dict) else enumerate(value)
    return {
        leaf_path: leaf
        for key, child in items
        for leaf_path, leaf in flatten_json(child, f"{path}/{key}").items()
    }


@pytest.mark.parametrize("name", COMMANDS)
def test_command_matches_recording(name, tmp_path):
    expected = flatten_json(json.loads(RECORDING_PATH.read_text())[name])
    actual = flatten_json(record_command(name, tmp_path / "fixture"))
    # The tolerance covers rounding differences between CPU instruction sets.
    assert actual == {
        path: pytest.approx(value, rel=2e-3, abs=2e-3) if isinstance(value, float) else value
        for path, value in expected.items()
    }
