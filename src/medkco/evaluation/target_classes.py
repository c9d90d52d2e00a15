"""Classes that are the values of any manifest column, and the classes of a fitted classifier."""

import re
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass, replace
from decimal import Decimal
from typing import Self

import pandas as pd

from medkco.data.samples.labels import (
    LABEL_COLUMNS,
    count_labels,
    merge_labels_per_image,
    normalize_label_cell,
    rename_labels,
    split_labels,
)
from medkco.data.samples.rows import format_manifest_names
from medkco.data.tables.cells import (
    MISSING_VALUE_KEYS,
    add_error_source,
    map_unique_values,
    normalize_key,
)
from medkco.errors import InputError, format_suggestion
from medkco.evaluation.classes import ClassSet
from medkco.knowledge.loading import get_current_pack
from medkco.knowledge.pack import Pack
from medkco.knowledge.refutation import is_healthy_label
from medkco.models.fitted_classifier import Classifier

type ValueKey = Decimal | str

_NUMBER_PATTERN = re.compile(r"[+-]?\d+(?:[.,]\d+)?")
_NUMBER_BY_WORD = {"yes": 1, "y": 1, "true": 1, "no": 0, "n": 0, "false": 0}
_NEGATIVE_KEYS = (0, "normal", "none", "negative", "absent", "benign", "healthy")
_NEGATION_PATTERN = re.compile(r"no[nt]?[\s_-]+|non", re.IGNORECASE)


@dataclass(frozen=True, kw_only=True)
class TargetClassSet(ClassSet):
    """Classes that are read from a column other than the label columns, without aliases.

    Attributes:
        column: The header of the column.
    """

    column: str

    @classmethod
    def from_column(cls, rows: pd.DataFrame, column: str, values: Sequence[str] = ()) -> Self:
        """Define the classes, which are mutually exclusive unless a row has several.

        Args:
            rows: Manifest rows.
            column: The header of the column, in any letter case.
            values: The classes. If empty, every value in `rows`: numbers in ascending order, then
                the others alphabetically.

        Raises:
            InputError: If the column does not exist, or there are fewer than two classes.
        """
        found_values = count_labels(pd.DataFrame({"labels": _read_cells(rows, column)}))
        names_by_key: dict[ValueKey, str] = {}
        for value in values or found_values:
            names_by_key.setdefault(parse_value(value), value.strip())
        keys = list(names_by_key)
        if not values:
            keys.sort(key=lambda key: (isinstance(key, str), key))
        if len(keys) < 2:
            raise InputError(
                f"{format_manifest_names(rows)}: a classifier needs two or more values of "
                f"'{column}', got {list(names_by_key.values())}."
            )
        names = [names_by_key[key] for key in keys]
        classes = cls(Pack(), names, bool(values), single_label=True, column=column)
        has_several = classes.infer_image_classes(rows)["labels"].str.contains(";", regex=False)
        return replace(classes, single_label=not has_several.any())

    def infer_image_classes(self, rows: pd.DataFrame) -> pd.DataFrame:
        """Return the `rows` that have a value in the column, with their classes as `labels`."""
        cells = _read_cells(rows, self.column)
        rows = rows.assign(labels=cells, negative="", uncertain="")[cells != ""]
        names_by_key = {parse_value(name): name for name in self.labels}
        names_by_value = {
            value: names_by_key[key]
            for value in count_labels(rows)
            if (key := parse_value(value)) in names_by_key
        }
        return merge_labels_per_image(rename_labels(rows, names_by_value))


def build_classifier_classes(classifier: Classifier) -> ClassSet:
    """Return the classes of `classifier`, which select the rows that it can be scored on."""
    config = classifier.config
    task_fields = {"single_label": classifier.single_label, "ordinal": classifier.ordinal}
    if config.target is not None:
        return TargetClassSet(Pack(), classifier.classes, True, column=config.target, **task_fields)
    labels = classifier.classes[:1] if config.is_one_vs_rest else classifier.classes
    return ClassSet(get_current_pack(classifier.pack), labels, True, **task_fields)


def find_negative_class(pack: Pack, names: Sequence[str]) -> str | None:
    """Return the only one of the class `names` that states the absence of a finding, or None.

    That is a class such as "normal", "0" or "no X". Otherwise it is "non-X" or "not X", if X is a
    class too. A label of `pack`, such as "non-proliferative retinopathy", is not such a negation.
    """
    healthy_names = [
        name
        for name in names
        if parse_value(name) in _NEGATIVE_KEYS or is_healthy_label(pack, pack.find(name) or name)
    ]
    # In "normal" and "no normal", the second is the finding.
    negative_names = [name for name in healthy_names if not _is_negation(name, healthy_names)] or [
        name for name in names if _is_negation(name, names) and not pack.find(name)
    ]
    return negative_names[0] if len(negative_names) == 1 else None


def parse_value(value: str) -> ValueKey:
    """Return a key that is equal for all spellings of a cell's `value`.

    "2", "2.0" and "2,0" are one number, and yes/no and true/false are 1 and 0. Other text is
    compared without its letter case and repeated whitespace. Symbols count: "+" is not "++".
    """
    text = " ".join(unicodedata.normalize("NFKC", value).casefold().split())
    if _NUMBER_PATTERN.fullmatch(text):
        return Decimal(text.replace(",", "."))
    return Decimal(_NUMBER_BY_WORD[text]) if text in _NUMBER_BY_WORD else text


def _read_cells(rows: pd.DataFrame, column: str) -> pd.Series:
    """Return the values of `column` in the format of a label column, with "" for a missing one."""
    key = normalize_key(column)
    headers = [header for header in rows.columns if normalize_key(header) == key]
    if headers:
        # Manifests that spell the header differently fill one of these columns each.
        cells = rows[headers[0]].astype("str")
        for header in headers[1:]:
            cells = cells.where(cells != "", rows[header].astype("str"))
        with add_error_source(format_manifest_names(rows)):
            return map_unique_values(cells, _normalize_cell)

    # `read_manifest` converts a column of zeros and ones to a finding in the label columns.
    findings = {name for name in count_labels(rows, LABEL_COLUMNS) if normalize_key(name) == key}
    if not findings:
        raise InputError(
            f"There is no column '{column}' in {format_manifest_names(rows)}."
            f"{format_suggestion(column, rows.columns)}"
        )
    cells = pd.Series("", rows.index, dtype="str")
    for label_column, value in (("negative", "0"), ("labels", "1")):
        lacks_finding = map_unique_values(
            rows[label_column], lambda cell: findings.isdisjoint(split_labels(cell)), bool
        )
        cells = cells.where(lacks_finding, value)
    return cells


def _normalize_cell(cell: str) -> str:
    key = normalize_key(cell)
    return "" if key and key in MISSING_VALUE_KEYS else normalize_label_cell(cell)


def _is_negation(name: str, names: Sequence[str]) -> bool:
    """Return whether `name` is one of `names` with the prefix "no", "non" or "not"."""
    match = _NEGATION_PATTERN.match(name)
    return match is not None and parse_value(name[match.end() :]) in map(parse_value, names)
