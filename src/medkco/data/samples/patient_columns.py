"""Detection of a patient id column under a nonstandard header, such as `MRN`."""

import re

import pandas as pd

from medkco.data.tables.cells import MISSING_VALUE_KEYS, normalize_key
from medkco.errors import InputError

_PREFIX = r"(?:anon(?:ymi[sz]ed|ymous)?|deid(?:entified)?|hashed|pseudo|original|unique|study)?"
_PERSON = r"(?:patient|subject|subj|participant|person|individual)s?"
_ID = r"(?:u?u?ids?|identifier|no|nr|num|number|code|key|index|hash|mrn)"
_SUFFIX = r"(?:anon(?:ymi[sz]ed)?|deid|hash(?:ed)?)?"
# In order of priority. A case may be one visit of a patient, and a name may be shared by several.
_HEADER_PATTERNS = [
    re.compile(f"{_PREFIX}(?:{pattern}){_SUFFIX}")
    for pattern in (
        rf"{_PERSON}{_ID}?|(?:pat|pt|sub){_ID}|id{_PERSON}|(?:pid|mrn|empi){_ID}?|ptid|eid"
        rf"|(?:medicalrecord|nhs){_ID}|hospital(?:no|number)",
        rf"case{_ID}",
        rf"{_PERSON}name",
    )
]
_FLAG_KEYS = {"true", "false", "yes", "no"}
_PLACEHOLDER_PATTERN = (
    r"unknown|unk|none|missing|anon|anonymous|anonymi[sz]ed|removed|redacted|not[ _-]?available"
)
# `subject` may also be the subject of the image.
_TOPIC_PATTERN = re.compile(
    r"(?:abdomen|bone|brain|breast|chest|eye|foot|fundus|hand|head|heart|hip|kidney|knee|liver"
    r"|lung|neck|pelvis|retina|shoulder|skin|spine|thorax|other)s?|[a-z]+ology"
)
_INSPECTED_VALUE_COUNT = 10


def clear_placeholder_ids(patient_ids: pd.Series) -> pd.Series:
    """Replace placeholders such as "unknown" with "", and likewise a column of yes/no flags."""
    is_placeholder = patient_ids.str.fullmatch(_PLACEHOLDER_PATTERN, case=False)
    keys = _get_value_keys(patient_ids[~is_placeholder])
    return patient_ids.mask(is_placeholder | bool(keys and keys <= _FLAG_KEYS), "")


def check_patient_column(patient_ids: pd.Series, table: pd.DataFrame, source_name: str) -> None:
    """Check that no other column identifies patients that the `patient` column does not.

    Args:
        patient_ids: The `patient` column, named by its header, with "" for a missing id.
        table: The string columns that are not mapped to a manifest column.
        source_name: The name of the table, for error messages.

    Raises:
        InputError: If an id column of `table` has a value where `patient_ids` has none, or has
            more than two ids while `patient_ids` is a 0/1 flag.
    """
    for header in list_patient_headers(table):
        if not _HEADER_PATTERNS[0].fullmatch(normalize_key(header)):
            continue
        other_ids = clear_placeholder_ids(table[header])
        is_incomplete = bool(_get_value_keys(other_ids[patient_ids == ""]))
        is_flag = _get_value_keys(patient_ids) <= {"0", "1", "y", "n"} and other_ids.nunique() > 2
        if is_incomplete or is_flag:
            raise InputError(
                f"{source_name}: the column '{header}' appears to contain patient ids that "
                f"'{patient_ids.name}' lacks. Select one with --column patient=HEADER."
            )


def detect_patient_column(table: pd.DataFrame, source_name: str) -> str | None:
    """Find the column of `table` whose header denotes a patient id.

    Args:
        table: The string columns that are not mapped to a manifest column.
        source_name: The name of the table, for error messages.

    Returns:
        The header, or None if there is no such column.

    Raises:
        InputError: If two such columns group the rows differently.
    """
    headers = list_patient_headers(table)
    for header in headers[1:]:
        if (pd.factorize(table[header])[0] != pd.factorize(table[headers[0]])[0]).any():
            raise InputError(
                f"{source_name}: the columns '{headers[0]}' and '{header}' both appear to contain "
                "patient ids, but disagree. Select one with --column patient=HEADER, or ignore "
                "both with --column patient=."
            )
    return headers[0] if headers else None


def list_patient_headers(table: pd.DataFrame) -> list[str]:
    """Return the headers in `table` of the patient id columns that have the highest priority."""
    for pattern in _HEADER_PATTERNS:
        headers = [header for header in table if pattern.fullmatch(normalize_key(header))]
        if headers := [header for header in headers if _contains_ids(header, table[header])]:
            return sorted(headers, key=normalize_key)
    return []


def _contains_ids(header: str, column: pd.Series) -> bool:
    keys = _get_value_keys(clear_placeholder_ids(column))
    if normalize_key(header) in ("subject", "subjects"):
        return sum(bool(_TOPIC_PATTERN.fullmatch(key)) for key in keys) < len(keys) / 2
    return bool(keys)


def _get_value_keys(column: pd.Series) -> set[str]:
    """Return the normalized first unique values of `column`, without missing values."""
    return set(map(normalize_key, column.unique()[:_INSPECTED_VALUE_COUNT])) - MISSING_VALUE_KEYS
