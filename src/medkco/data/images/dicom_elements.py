"""Tolerant access to the optional elements of a DICOM dataset."""

import math
from typing import Any

from pydicom import Dataset
from pydicom.multival import MultiValue

from medkco.data.images.limits import DecodeError


def get_optional_value(dataset: Dataset, keyword: str) -> Any:
    """Return the value of the element `keyword`, or None if it is absent or cannot be parsed."""
    try:
        return dataset.get(keyword)
    except Exception:  # pydicom parses an element on access, and raises arbitrary exception types.
        return None


def get_code(dataset: Dataset, keyword: str) -> str:
    """Return the code string in the element `keyword`, in uppercase, or "" if there is none."""
    return str(get_optional_value(dataset, keyword) or "").strip().upper()


def read_numbers(dataset: Dataset, keyword: str, *, strict: bool = False) -> list[float]:
    """Return the finite numbers in the element `keyword`, which may have decimal commas.

    Args:
        dataset: The dataset.
        keyword: The element's keyword.
        strict: Raise an error for an invalid value, instead of treating the element as empty.

    Raises:
        DecodeError: If `strict` is True and a value is not a finite number.
    """
    value = get_optional_value(dataset, keyword)
    items = value if isinstance(value, MultiValue | list) else [value]
    texts = [str(item).strip(" \0") for item in items if item is not None]
    try:
        numbers = [float(text.replace(",", ".")) for text in texts if text]
    except ValueError:
        numbers = [math.nan]
    if all(map(math.isfinite, numbers)):
        return numbers
    if strict:
        raise DecodeError(f"{keyword} must be a number, got '{value}'")
    return []


def get_frame_count(dataset: Dataset) -> int:
    """Return NumberOfFrames, or 1 if it is absent or invalid."""
    return max(1, int(next(iter(read_numbers(dataset, "NumberOfFrames")), 1)))


def get_frame_attributes(dataset: Dataset, frame_index: int, sequence_keyword: str) -> Dataset:
    """Return the per-frame or shared functional group of an enhanced file, else `dataset`."""
    per_frame_groups = dataset.get("PerFrameFunctionalGroupsSequence") or []
    shared_groups = dataset.get("SharedFunctionalGroupsSequence") or []
    for group in [*per_frame_groups[frame_index : frame_index + 1], *shared_groups]:
        if group.get(sequence_keyword):
            return group.get(sequence_keyword)[0]
    return dataset
