"""The definition of a run, and its comparison with the one that a run directory stores."""

import platform
from collections.abc import Mapping
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from medkco.data.samples.rows import format_row_reference
from medkco.schema import Schema, flatten_dict, unflatten_dict, validate_schema
from medkco.settings.migration import get_original_captioner_defaults, get_original_defaults

type RunDefinition = Mapping[str, Schema | str | Mapping[str, str]]
"""Named sections: `settings`, `input_digests` by setting name, and others such as the pack."""

FORMAT_VERSION = 5

_RECORDED_LIBRARIES = ("medkco", "torch", "torchvision", "timm", "transformers", "numpy", "pillow")
# Column names with their descriptions. Paths are not compared, so that data may be moved.
_COMPARED_COLUMNS = {
    "digest": "image",
    "labels": "labels",
    "negative": "negative labels",
    "uncertain": "uncertain labels",
    "caption": "caption",
    "split": "split",
    "study": "study id",
}


def build_metadata(definition: RunDefinition, environment: Mapping[str, Any]) -> dict[str, Any]:
    """Return the JSON content that a new run stores for `definition` and `environment`."""
    library_versions = {name: version(name) for name in _RECORDED_LIBRARIES}
    return {
        "format_version": FORMAT_VERSION,
        "versions": {"python": platform.python_version(), **library_versions},
        "started_with": dict(environment),
        **convert_to_json(definition),
    }


def compare_definitions(
    metadata: Mapping[str, Any], definition: RunDefinition, path: Path
) -> list[str]:
    """Compare a stored definition with a new one, ignoring the `runtime` settings.

    Stored sections are migrated and validated first, so a field that was added to a schema since
    the run started is not a difference.

    Args:
        metadata: The result of `build_metadata` at the start of the run.
        definition: The definition with which the run is to be resumed.
        path: The file that `metadata` came from, for error messages.

    Returns:
        One message per differing value.

    Raises:
        InputError: If a stored section is invalid.
    """
    current_values = flatten_dict(convert_to_json(definition))
    sections = {name: metadata.get(name) for name in definition}
    if metadata["format_version"] < 4:  # These formats store no digests to compare with.
        sections["input_digests"] = definition["input_digests"]
    all_defaults = get_original_defaults(metadata) | get_original_captioner_defaults(metadata)
    original_defaults = {
        key: value for key, value in all_defaults.items() if f"settings.{key}" in current_values
    }
    sections["settings"] = unflatten_dict(original_defaults | flatten_dict(metadata["settings"]))
    for name, section in definition.items():
        if isinstance(section, Schema):
            sections[name] = validate_schema(type(section), sections[name], str(path))
    stored_values = flatten_dict(convert_to_json(sections))
    return [
        _format_difference(key, stored_values.get(key), current_values.get(key))
        for key in stored_values | current_values
        if stored_values.get(key) != current_values.get(key)
        and not key.startswith("settings.runtime.")
    ]


def compare_rows(stored_rows: pd.DataFrame, rows: pd.DataFrame) -> list[str]:
    """Return one message per column in which `rows` differs from `stored_rows`."""
    if len(stored_rows) != len(rows):
        return [f"the data had {len(stored_rows):,} rows and now has {len(rows):,}"]
    # A row without a split is a training row.
    stored_rows, rows = (table.replace({"split": {"": "train"}}) for table in (stored_rows, rows))
    differences = []
    for column, description in _COMPARED_COLUMNS.items():
        if column not in stored_rows or column not in rows:  # `study` is optional.
            continue
        changed_indices = np.flatnonzero(stored_rows[column] != rows[column])
        if len(changed_indices):
            first_row = format_row_reference(rows, int(changed_indices[0]))
            differences.append(
                f"{description}: changed in {len(changed_indices):,} of the rows, first {first_row}"
            )
    return differences


def _format_difference(key: str, stored_value: object, value: object) -> str:
    if key.startswith("input_digests."):
        return f"the files of {key.removeprefix('input_digests.')} have changed"
    return f"{key.removeprefix('settings.')} was {stored_value!r} and is now {value!r}"


def convert_to_json(sections: Mapping[str, Any]) -> dict[str, Any]:
    """Return the `sections` of a run definition with each schema converted to a dictionary."""
    return {
        name: section.model_dump(mode="json") if isinstance(section, Schema) else section
        for name, section in sections.items()
    }
