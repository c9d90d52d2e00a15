"""Detection of fellow eyes from file paths, such as `123_left.jpg` and `123_right.jpg`."""

import re

import pandas as pd

from medkco.data.samples.split_columns import SPLIT_ALIAS_REGEX

_LATERALITY = r"(?:left|right|l|r|od|os|le|re)(?:[ _-]?eye)?"
# Matches a lowercase path whose file name or parent directory has a laterality token.
_PATH_PATTERN = rf"(?:^|[^a-z]){_LATERALITY}(?:[^a-z/][^/]*)?$|/{_LATERALITY}/[^/]*$"
_STEM_PATTERN = re.compile(rf"(.*?)(?<![a-z]){_LATERALITY}(?![a-z])(.*)")
_DIRECTORY_PATTERN = re.compile(rf"/{_LATERALITY}$")
_SUFFIX_PATTERN = re.compile(r"\.[a-z][a-z0-9]*$")
_DIGIT_PATTERN = re.compile(r"\d")
_SEPARATORS = " _-.()"
# A date with an optional time, a resolution or a visit number. None identifies a patient.
_METADATA_PATTERN = re.compile(
    r"(?<!\d)(?:(?:19|20)\d\d[-_.]?(?:0[1-9]|1[0-2])[-_.]?(?:[0-2]\d|3[01])"
    r"|\d\d[-.]\d\d[-.](?:19|20)\d\d)(?:[ _t-]\d\d[-.:]\d\d[-.:]\d\d)?(?!\d)"
    r"|(?<!\d)\d{3,4}x\d{3,4}(?!\d)"
    r"|(?<![a-z])(?:visit|session|week|month|year|day)[ _-]?\d{1,2}(?!\d)"
)
_IMAGE_WORD = r"(?:im|img|image|photo|pic|picture|scan|frame|slice|field|eye)[ _-]*"
# A name without an id: words, or an image counter below 10.
_GENERIC_NAME_PATTERN = re.compile(
    rf"(?:{_IMAGE_WORD}|(?:fundus|retina|macula|disc|color|cfp|oct)[ _-]*)*(?:0*\d)?"
)
_NUMBERED_IMAGE_PATTERN = re.compile(rf"{_IMAGE_WORD}\d+")
_PATIENT_DIRECTORY_PATTERN = re.compile(r"(?:p|pt|pat|patient|sub|subj|subject|case|id)[ _-]?\d+")
_SPLIT_DIRECTORY_PATTERN = re.compile(rf"/{SPLIT_ALIAS_REGEX}(?=/|$)")


def extract_fellow_eye_keys(image_paths: pd.Series) -> pd.Series:
    """Derive a key from each path that is equal for the left and right eye of one patient.

    A key depends only on its own path, so keys from different manifests are comparable.

    Args:
        image_paths: Absolute paths with forward slashes, with a unique index.

    Returns:
        One key per path, with the same index. A path without a laterality token has "".
    """
    paths = image_paths.astype("str").str.lower()
    paths = paths[paths.str.contains(_PATH_PATTERN)]
    keys = pd.Series(map(_extract_key, paths.tolist()), paths.index, dtype="str")
    return keys.reindex(image_paths.index, fill_value="")


def _extract_key(path: str) -> str:
    """Return the id in the file name, or a key that includes the directory if there is none."""
    directory, _, file_name = path.rpartition("/")
    directory = _DIRECTORY_PATTERN.sub("", directory)
    stem = _SUFFIX_PATTERN.sub("", file_name)
    match = _STEM_PATTERN.fullmatch(stem)
    parts = match.groups() if match else (stem, "")
    prefix, suffix = (_METADATA_PATTERN.sub("", part) for part in parts)
    # After a numbered prefix, the suffix is an image counter, as in `123_OD_2`.
    name = (prefix if _DIGIT_PATTERN.search(prefix) else prefix + suffix).strip(_SEPARATORS)
    is_generic = _GENERIC_NAME_PATTERN.fullmatch(name)
    parent_name = directory.rpartition("/")[2]
    if _PATIENT_DIRECTORY_PATTERN.fullmatch(parent_name) and (
        is_generic or _NUMBERED_IMAGE_PATTERN.fullmatch(name)
    ):
        return parent_name
    # A number before the laterality token is an id even if it has one digit, as in `7_OD`.
    if not is_generic or prefix.strip(_SEPARATORS).isdecimal():
        return name
    # The name stays in the key, because the directory may contain the images of all patients.
    name = name or "".join(parts).strip(_SEPARATORS)
    return f"{_SPLIT_DIRECTORY_PATTERN.sub('', directory)}/{name}"
