"""The settings reference, rendered from the pydantic schemas, presets, recipes and studies."""

import inspect
import json
from collections.abc import Iterator, Mapping
from typing import Any

from medkco.knowledge.loading import BUILT_IN_PACKS, load_pack
from medkco.schema import Schema
from medkco.settings import recipes
from medkco.settings.captioning import CaptionerSettings
from medkco.settings.pretraining import Settings
from medkco.settings.recipes import PRESETS, RECIPES
from medkco.settings.studies import STUDIES
from reference.markdown import format_table

_INTRODUCTION = """\
[Training](../training.md#changing-settings) explains how to pass settings and which source takes
precedence. The Default column gives the value that applies unless the pack, the preset or the
recipe sets another. The values of the `default` recipe are listed beside it."""

_BOUND_OPERATORS = {
    "minimum": "≥",
    "exclusiveMinimum": ">",
    "maximum": "≤",
    "exclusiveMaximum": "<",
}


def render_settings_page() -> Iterator[str]:
    """Yield the Markdown blocks of the settings reference."""
    yield "# Settings reference"
    yield _INTRODUCTION
    yield "## Pretraining"
    yield "These settings apply to `medkco train`, `medkco plan` and `medkco compare`."
    yield _format_fields(Settings, "", RECIPES["default"])
    pretraining_sections = _find_sections(Settings)
    for name, section in pretraining_sections.items():
        yield f"### {name}"
        yield inspect.getdoc(section)
        yield _format_fields(section, f"{name}.", RECIPES["default"])

    yield "## Pack defaults"
    yield "`--modality` selects a pack."
    yield _format_overrides({name: _read_pack_settings(name) for name in sorted(BUILT_IN_PACKS)})
    yield "## Presets"
    yield "`--preset` selects a column. An empty cell leaves the setting unchanged."
    yield _format_overrides(PRESETS)
    yield "## Recipes"
    yield "`--recipe` selects a column. An empty cell leaves the setting unchanged."
    yield _format_overrides(RECIPES)
    preset_names = " and ".join(f"`{name}`" for name in recipes.FROZEN_PRESETS)
    yield f"With the presets {preset_names}, these values replace those above."
    yield _format_overrides(
        {
            "default": recipes.FROZEN_DEFAULT_RECIPE,
            "any recipe, without a pack": recipes.FROZEN_CAPTION_VALUES,
            "default, without a pack": recipes.FROZEN_CAPTION_DEFAULT_RECIPE,
        }
    )
    yield "## Studies"
    yield "`medkco compare --study` selects a list of arms. The first arm is the reference."
    yield format_table(
        ["Study", "Arms"],
        [(f"`{name}`", "<br>".join(f"`{arm}`" for arm in arms)) for name, arms in STUDIES.items()],
    )

    yield "## Captioner"
    yield "These settings apply to `medkco captioner train`, which has no presets or recipes."
    yield _format_fields(CaptionerSettings, "", {})
    for name, section in _find_sections(CaptionerSettings).items():
        yield f"### Captioner {name}"
        if section is pretraining_sections.get(name):
            yield f"The same as [`{name}`](#{name}) in pretraining."
        else:
            yield inspect.getdoc(section)
            yield _format_fields(section, f"{name}.", {})


def _find_sections(schema: type[Schema]) -> dict[str, type[Schema]]:
    return {
        name: type(field.default)
        for name, field in schema.model_fields.items()
        if isinstance(field.default, Schema)
    }


def _format_fields(schema: type[Schema], prefix: str, recipe: Mapping[str, Any]) -> str:
    json_schemas, sections = schema.model_json_schema()["properties"], _find_sections(schema)
    rows = []
    for name, field in schema.model_fields.items():
        if name in sections:
            continue
        key, default = prefix + name, _format_value(field.default)
        if not field.description:
            raise ValueError(f"{schema.__name__}.{name} needs Field(description=...).")
        if key in recipe:
            default += f" (`default` recipe: {_format_value(recipe[key])})"
        rows.append((f"`{key}`", _format_type(json_schemas[name]), default, field.description))
    return format_table(["Key", "Values", "Default", "Description"], rows)


def _format_type(json_schema: Mapping[str, Any]) -> str:
    if "anyOf" in json_schema:
        return " or ".join(map(_format_type, json_schema["anyOf"]))
    if "const" in json_schema:
        return _format_value(json_schema["const"])
    if "enum" in json_schema:
        return ", ".join(map(_format_value, json_schema["enum"]))
    if json_schema["type"] == "array":
        return f"list of {_format_type(json_schema['items'])}s"
    bounds = [
        f"{operator} {json_schema[keyword]:.10g}"
        for keyword, operator in _BOUND_OPERATORS.items()
        if keyword in json_schema
    ]
    return f"{json_schema['type']} {', '.join(bounds)}".strip()


def _format_value(value: Any) -> str:
    return f"`{value if isinstance(value, str) else json.dumps(value)}`"


def _read_pack_settings(name: str) -> dict[str, Any]:
    pack = load_pack(name)
    optimizer = {f"optimizer.{key}": value for key, value in pack.training.model_dump().items()}
    return {"model.image_size": pack.image.size, **optimizer}


def _format_overrides(overrides_by_name: Mapping[str, Mapping[str, Any]]) -> str:
    columns = overrides_by_name.values()
    keys = sorted({key for overrides in columns for key in overrides})
    return format_table(
        ["Key", *(f"`{name}`" for name in overrides_by_name)],
        [
            [
                f"`{key}`",
                *(_format_value(column[key]) if key in column else "" for column in columns),
            ]
            for key in keys
        ],
    )
