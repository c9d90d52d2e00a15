"""Strict parsing and validation of user-written configuration: settings and knowledge packs."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import yaml
from pydantic import BaseModel, ConfigDict, ValidationError
from pydantic_core import ErrorDetails

from medkco.errors import InputError, format_bullet_list, format_suggestion


class Schema(BaseModel):
    """Base class of immutable pydantic models that reject unknown keys, NaN and infinity."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)


def validate_schema[S: Schema](schema: type[S], content: Any, source: str) -> S:
    """Validate parsed content against a schema.

    Args:
        schema: The class to instantiate.
        content: Field values, usually a nested dict.
        source: Description of where `content` came from, for the error message.

    Returns:
        The validated instance.

    Raises:
        InputError: If validation fails. The message lists the invalid keys.
    """
    try:
        return schema.model_validate(content)
    except ValidationError as error:
        messages = [_format_validation_error(details, schema) for details in error.errors()]
        raise InputError(f"Cannot use {source}:\n{format_bullet_list(messages)}") from None


def read_yaml(path: Path) -> dict[str, Any]:
    """Read a mapping from a YAML or JSON file.

    Args:
        path: File to read.

    Returns:
        The top-level mapping, or an empty dict for an empty file.

    Raises:
        InputError: If the file is unreadable, is invalid YAML, has a duplicate key or does not
            contain a mapping.
    """
    try:
        content = yaml.load(path.read_bytes(), Loader=_UniqueKeyLoader)
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from None
    except yaml.YAMLError as error:
        raise InputError(f"{path} is not valid YAML: {error}") from None
    if not isinstance(content, dict | None):
        raise InputError(
            f"{path} must contain a mapping of 'key: value' entries, got {type(content).__name__}."
        )
    return content or {}


def flatten_dict(nested: Mapping[str, Any]) -> dict[str, Any]:
    """Return `nested` with dotted keys: `{"a": {"b": 1}}` becomes `{"a.b": 1}`."""
    flat: dict[str, Any] = {}
    for key, value in nested.items():
        if isinstance(value, Mapping):
            flat |= {f"{key}.{subkey}": leaf for subkey, leaf in flatten_dict(value).items()}
        else:
            flat[str(key)] = value
    return flat


def unflatten_dict(flat: Mapping[str, Any]) -> dict[str, Any]:
    """Expand dotted keys into nested dicts. This is the inverse of `flatten_dict`.

    Args:
        flat: Values by dotted key.

    Returns:
        The nested dict.

    Raises:
        InputError: If a key uses an earlier key's value as a section, as "a.b" does after "a".
    """
    nested: dict[str, Any] = {}
    for key, value in flat.items():
        *section_names, leaf_name = key.split(".")
        section = nested
        for section_name in section_names:
            section = section.setdefault(section_name, {})
            if not isinstance(section, dict):
                raise InputError(
                    f"'{section_name}' cannot be both a value and a section, as in '{key}'."
                )
        section[leaf_name] = value
    return nested


class _UniqueKeyLoader(yaml.CSafeLoader):
    """Safe loader that rejects duplicate keys, of which PyYAML would silently keep the last."""

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        seen_keys = set()
        for key_node, _ in node.value:
            key = str(key_node.value)
            if key in seen_keys:
                raise yaml.MarkedYAMLError(
                    problem=f"duplicate key '{key}'", problem_mark=key_node.start_mark
                )
            seen_keys.add(key)
        return super().construct_mapping(node, deep)


def _format_validation_error(details: ErrorDetails, schema: type[Schema]) -> str:
    dotted_key = ".".join(map(str, details["loc"]))
    if details["type"] == "extra_forbidden":
        valid_keys = _list_dotted_keys(schema)
        # Prefer a key with the same name in another section to one with a similar spelling.
        same_name_keys = [key for key in valid_keys if key.endswith(f".{details['loc'][-1]}")]
        suggestion = format_suggestion(next(iter(same_name_keys), dotted_key), valid_keys)
        return f"{dotted_key}: unknown key.{suggestion}"
    message = details["msg"].removeprefix("Value error, ")
    if isinstance(details["input"], str | int | float):
        message += f" (got {details['input']!r})"
    return f"{dotted_key}: {message}" if dotted_key else message


def _list_dotted_keys(schema: type[Schema]) -> list[str]:
    keys = []
    for name, field in schema.model_fields.items():
        keys.append(name)
        if isinstance(field.annotation, type) and issubclass(field.annotation, Schema):
            keys += [f"{name}.{subkey}" for subkey in _list_dotted_keys(field.annotation)]
    return keys
