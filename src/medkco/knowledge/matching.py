"""Matching of manifest labels to pack labels. An unknown label never gets a default stage."""

from collections import Counter
from collections.abc import Mapping, Sequence
from difflib import get_close_matches
from textwrap import indent
from typing import NamedTuple

import yaml

from medkco.errors import InputError, format_bullet_list
from medkco.knowledge.loading import BUILT_IN_PACKS, load_pack
from medkco.knowledge.normalization import normalize_label
from medkco.knowledge.pack import Pack

# Fuzzy matching is slow, and thousands of unknown labels indicate a wrong column or pack.
_MAX_SUGGESTION_COUNT = 100
_MAX_SNIPPET_ENTRY_COUNT = 10


class UnknownLabel(NamedTuple):
    """A manifest label that the pack does not define.

    Attributes:
        label: The label's most frequent form in the manifest.
        rows: Number of rows with the label, in any form.
        nearest: Name of the most similar label in the pack, or None if there is no suggestion.
    """

    label: str
    rows: int
    nearest: str | None

    @property
    def details(self) -> str:
        """The row count and the suggestion, formatted for a message."""
        count_text = f"{self.rows:,} row{'' if self.rows == 1 else 's'}"
        if self.nearest:
            return f"{count_text}; nearest known label: '{self.nearest}'"
        return count_text


def resolve_labels(pack: Pack, row_counts: Mapping[str, int]) -> dict[str, str]:
    """Map manifest labels to their canonical names in a pack.

    Args:
        pack: The knowledge pack.
        row_counts: Number of rows for each label, as written in the manifest.

    Returns:
        The canonical name for each key of `row_counts`.

    Raises:
        InputError: If any label is not in the pack. The message shows how to add it.
    """
    if unknown_labels := find_unknown_labels(pack, row_counts):
        raise InputError(_format_unknown_labels_error(pack, unknown_labels))
    return {label: pack.find(label) or label for label in row_counts}


def find_unknown_labels(pack: Pack, row_counts: Mapping[str, int]) -> list[UnknownLabel]:
    """Find the manifest labels that a pack does not define.

    Args:
        pack: The knowledge pack.
        row_counts: Number of rows for each label, as written in the manifest.

    Returns:
        One entry per normalized label, by descending row count.
    """
    row_count_by_key: Counter[str] = Counter()
    label_by_key: dict[str, str] = {}
    for label, row_count in Counter(row_counts).most_common():
        if pack.find(label) is None:
            key = normalize_label(label)
            label_by_key.setdefault(key, label)
            row_count_by_key[key] += int(row_count)
    return [
        UnknownLabel(
            label_by_key[key],
            row_count,
            _find_nearest_label(pack, key) if rank < _MAX_SUGGESTION_COUNT else None,
        )
        for rank, (key, row_count) in enumerate(row_count_by_key.most_common())
    ]


def format_label_entry(unknown_label: UnknownLabel) -> str:
    """Return a pack file entry for `unknown_label`, with an empty stage for the user to set."""
    return (
        f"  {quote_yaml_string(unknown_label.label)}:  # {unknown_label.details}\n"
        "    stage:\n"
        "    descriptions: []\n"
    )


def quote_yaml_string(text: str) -> str:
    """Return `text` as a double-quoted YAML scalar on a single line."""
    return yaml.safe_dump(text, default_style='"', allow_unicode=True, width=float("inf")).strip()


def _format_unknown_labels_error(pack: Pack, unknown_labels: Sequence[UnknownLabel]) -> str:
    label_list = format_bullet_list(
        [f"'{entry.label}' ({entry.details})" for entry in unknown_labels], _MAX_SUGGESTION_COUNT
    )
    entries = map(format_label_entry, unknown_labels[:_MAX_SNIPPET_ENTRY_COUNT])
    snippet = "labels:\n" + "".join(entries)
    destination, extends_option = "a pack file passed as --modality", ""
    if pack.name in BUILT_IN_PACKS and pack == load_pack(pack.name):
        extends_option = f" --extends {pack.name}"
        snippet = f"extends: {pack.name}\n{snippet}"
    elif pack.labels:
        destination, extends_option = "your pack", " --extends YOUR_PACK.yaml"
    return (
        f"The pack '{pack.name}' does not define {len(unknown_labels):,} of the labels:\n"
        f"{label_list}\n"
        f"Assign each a stage (1, 2 or 3), with entries like these in {destination}:\n\n"
        f"{indent(snippet, '    ')}\n"
        "If a label is an alias of an existing label, add it to that label's 'spellings' instead.\n"
        f"To generate all entries: medkco draft-pack MANIFEST... --out PACK.yaml{extends_option}"
    )


def _find_nearest_label(pack: Pack, key: str) -> str | None:
    matches = get_close_matches(key, pack.names_by_key, n=1, cutoff=0.55)
    return pack.names_by_key[matches[0]] if matches else None
