"""Loading of built-in and user-defined knowledge packs, including `extends` inheritance."""

from functools import cache
from pathlib import Path
from typing import Any

from medkco.errors import InputError, format_suggestion
from medkco.files import StrPath
from medkco.knowledge.pack import Pack
from medkco.schema import read_yaml, validate_schema

BUILT_IN_PACKS = {
    path.stem: path for path in sorted(Path(__file__).with_name("packs").glob("*.yaml"))
}


def load_pack(modality: StrPath | Pack | None) -> Pack:
    """Load a knowledge pack.

    Args:
        modality: The case-insensitive name of a built-in pack, the path of a pack file, or a
            `Pack`, which is returned unchanged. None gives a pack without labels, for training on
            captions only.

    Returns:
        The validated pack, merged with any pack that it extends.

    Raises:
        InputError: If the pack does not exist or is invalid, or `extends` forms a cycle.
    """
    if modality is None:
        return Pack()
    if isinstance(modality, Pack):
        return modality
    return _resolve_pack(str(modality), Path(), ())


def get_current_pack(pack: Pack) -> Pack:
    """Return the built-in pack of which `pack` is an earlier version, or else `pack` itself.

    An earlier version has the same name, and no alias or `kind_of` relation that the built-in
    pack lacks.
    """
    if pack.name not in BUILT_IN_PACKS:
        return pack
    built_in_pack = _load_built_in_pack(pack.name)
    is_earlier_version = pack.names_by_key.items() <= built_in_pack.names_by_key.items() and all(
        ancestors <= built_in_pack.ancestors_by_label[name]
        for name, ancestors in pack.ancestors_by_label.items()
    )
    return built_in_pack if is_earlier_version else pack


def _resolve_pack(name_or_path: str, directory: Path, child_paths: tuple[Path, ...]) -> Pack:
    """Load a built-in pack, or a pack file relative to `directory`.

    `child_paths` is the chain of files that extend this pack, ending with its direct child.
    """
    if name_or_path.lower() in BUILT_IN_PACKS:
        return _load_built_in_pack(name_or_path.lower())
    path = directory / Path(name_or_path).expanduser()
    if not path.is_file():
        subject = (
            f"{child_paths[-1]} extends '{name_or_path}', which" if child_paths else f"'{path}'"
        )
        raise InputError(
            f"{subject} is neither a built-in pack ({', '.join(BUILT_IN_PACKS)}) nor a file."
            + format_suggestion(name_or_path.lower(), BUILT_IN_PACKS)
        )
    if any(path.samefile(child_path) for child_path in child_paths):
        cycle = " > ".join(map(str, (*child_paths, path)))
        raise InputError(f"The packs' 'extends' keys form a cycle: {cycle}")
    return _read_pack_file(path, child_paths)


@cache
def _load_built_in_pack(name: str) -> Pack:
    return _read_pack_file(BUILT_IN_PACKS[name], ())


def _read_pack_file(path: Path, child_paths: tuple[Path, ...]) -> Pack:
    entries = {key: value for key, value in read_yaml(path).items() if value is not None}
    content = {"name": path.stem} | entries
    if "extends" in content:
        base_pack = _resolve_pack(str(content.pop("extends")), path.parent, (*child_paths, path))
        content = _merge_pack(base_pack, content, path)
    return validate_schema(Pack, content, f"the pack {path}")


def _merge_pack(base_pack: Pack, overrides: dict[str, Any], path: Path) -> dict[str, Any]:
    """Apply `overrides` to `base_pack`. Malformed values are kept, for validation to report."""
    merged = base_pack.model_dump(mode="json")
    for key, value in overrides.items():
        if key == "labels" and isinstance(value, dict):
            value = _merge_labels(base_pack, value, path)
        is_section = isinstance(value, dict) and isinstance(merged.get(key), dict)
        merged[key] = merged[key] | value if is_section else value
    return merged


def _merge_labels(base_pack: Pack, overrides: dict[Any, Any], path: Path) -> dict[Any, Any]:
    """Merge each entry of `overrides` with the base label that it names, if there is one."""
    labels: dict[Any, Any] = {}
    for alias, entry in overrides.items():
        base_name = base_pack.find(alias) if isinstance(alias, str) else None
        if base_name is not None and base_name in labels:
            raise InputError(
                f"{path} has duplicate entries for the label '{base_name}', one of them named "
                f"'{alias}'. Merge them."
            )
        if base_name and isinstance(entry, dict):
            entry = _merge_label(base_pack.labels[base_name].model_dump(mode="json"), entry)
        labels[base_name or alias] = entry
    return labels


def _merge_label(base_entry: dict[str, Any], overrides: dict[str, Any]) -> dict[str, Any]:
    """Append to the lists of terms, and replace the value of any other key."""
    merged = base_entry | ({"stage_source": "user"} if "stage" in overrides else {}) | overrides
    for key in ("spellings", "mentions", "absence_terms", "unrelated_terms"):
        additions = overrides.get(key) or []
        merged[key] = base_entry[key] + (additions if isinstance(additions, list) else [additions])
    return merged
