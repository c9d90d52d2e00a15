"""Merging of the settings that a user gives through different arguments."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from medkco.files import StrPath
from medkco.schema import flatten_dict, read_yaml

# Named options whose settings key differs from their name.
_OPTION_KEYS = {
    "framework": "model.framework",
    "hold_out": "data.hold_out",
    "drop_unreadable": "data.drop_unreadable",
    "drop_leaks": "data.drop_leaks",
}


def merge_overrides(
    config: StrPath | None, settings: Mapping[str, Any] | None, **options: Any
) -> dict[str, Any]:
    """Merge three sources of settings. Each takes precedence over the one before it.

    Args:
        config: A YAML file of settings, or None.
        settings: Settings with dotted or nested keys, or None.
        **options: Named options, such as `steps`. A value of None is ignored.

    Returns:
        The settings, with dotted keys.

    Raises:
        InputError: If `config` cannot be read.
    """
    given_options = {name: value for name, value in options.items() if value is not None}
    return {
        **flatten_dict(read_yaml(Path(config)) if config else {}),
        **{key: _convert_to_path(value) for key, value in flatten_dict(settings or {}).items()},
        **{_OPTION_KEYS.get(name, name): value for name, value in given_options.items()},
    }


def _convert_to_path(value: Any) -> Any:
    """Return a path, or the `source` of a loaded model, as a string, and other values as is."""
    path = getattr(value, "source", value)
    return os.fspath(path) if isinstance(path, os.PathLike) else value
