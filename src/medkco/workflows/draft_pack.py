"""`medkco draft-pack`: generate a knowledge pack template from a manifest's labels."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path

from medkco.data.samples.labels import LABEL_COLUMNS, count_labels
from medkco.data.samples.manifest import ManifestSource, read_manifest
from medkco.errors import InputError
from medkco.files import StrPath, check_output_path, write_atomically
from medkco.knowledge.loading import BUILT_IN_PACKS, load_pack
from medkco.knowledge.matching import (
    UnknownLabel,
    find_unknown_labels,
    format_label_entry,
    quote_yaml_string,
)
from medkco.knowledge.pack import FORMAT_VERSION

_INSTRUCTIONS = """\
# A draft knowledge pack. It cannot be used until every label has a stage:
#   stage: 1    the label names something directly visible in this kind of image
#   stage: 2    a diagnosis that is likely (over 80%) once several signs are read together
#   stage: 3    a diagnosis that needs another examination to confirm
#
# Descriptions are optional. Give two to four short ones of what the image shows, and use the same
# words for the same sign in every label:
#   descriptions: ["a dark lesion with irregular edges", "uneven brown pigment"]
#
# If a label is another name for one that has an entry, delete it and list it in that entry:
#   spellings: ["the other name"]
"""

_NEW_MODALITY_SETTINGS = """\
# Name the modality, as in "a dermoscopy image showing {}". {} is replaced with a label.
templates: ["{}"]
# Set flip to 0.5 only if a horizontal flip does not change the findings.
augmentation: {flip: 0}
"""


def draft_pack(
    manifests: ManifestSource | Sequence[ManifestSource],
    out: StrPath,
    *,
    extends: StrPath | None = None,
    columns: Mapping[str, str] | None = None,
    where: str | Sequence[str] | None = None,
    encoding: str | None = None,
) -> list[UnknownLabel]:
    """Write a pack with a blank entry, for a clinician to complete, for each unknown label.

    Args:
        manifests: One or more manifests.
        out: The YAML file to create.
        extends: The name of a built-in pack or the path of a pack file. Its labels are omitted.
        columns: The table header by manifest column.
        where: Conditions that a row must satisfy, such as "view == PA".
        encoding: The encoding of text tables, such as "cp1252". Defaults to UTF-8.

    Returns:
        The unknown labels, for which entries were written.

    Raises:
        InputError: If `out` exists, an input is invalid, or no row has a label.
    """
    output_path = Path(out).expanduser()
    check_output_path(output_path, is_file=True)
    base_pack = load_pack(extends)
    rows = read_manifest(
        manifests, columns={"split": "", **(columns or {})}, where=where, encoding=encoding
    )
    label_counts = count_labels(rows, LABEL_COLUMNS)
    if not label_counts:
        raise InputError("No row has a label. To train on captions only, omit --modality.")
    unknown_labels = find_unknown_labels(base_pack, label_counts)
    settings_yaml = (
        _NEW_MODALITY_SETTINGS
        if extends is None
        else f"extends: {_format_pack_reference(extends, output_path.parent)}\n"
    )
    entries_yaml = "".join(map(format_label_entry, unknown_labels))
    with write_atomically(output_path) as temporary_path:
        temporary_path.write_text(
            f"{_INSTRUCTIONS}\nformat_version: {FORMAT_VERSION}\n"
            f"{settings_yaml}\nlabels:\n{entries_yaml}",
            encoding="utf-8",
        )
    return unknown_labels


def _format_pack_reference(pack: StrPath, base_directory: Path) -> str:
    """Return the name of a built-in `pack`, or its quoted path relative to `base_directory`."""
    if str(pack).lower() in BUILT_IN_PACKS:
        return str(pack).lower()
    relative_path = os.path.relpath(Path(pack).expanduser().resolve(), base_directory.resolve())
    return quote_yaml_string(Path(relative_path).as_posix())
