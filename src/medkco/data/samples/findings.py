"""Tables with one column per finding: 1 present, 0 absent, -1 uncertain, empty not mentioned."""

import re
import unicodedata
from functools import partial
from itertools import compress

import numpy as np
import pandas as pd

from medkco.data.samples.labels import normalize_label_cell
from medkco.data.samples.split_columns import is_flag_header
from medkco.data.tables.cells import is_missing_value, map_unique_values, normalize_key
from medkco.errors import InputError

_NOT_MENTIONED = 2
STATE_BY_LABEL_COLUMN = {"labels": 1, "negative": 0, "uncertain": -1}
_STATE_BY_KEY = {
    **dict.fromkeys(["true", "yes", "y", "positive", "pos", "present"], 1),
    **dict.fromkeys(["false", "no", "n", "negative", "neg", "absent"], 0),
    **dict.fromkeys(["uncertain", "equivocal"], -1),
}
# These symbols have other meanings too, so they are states only in a column that has the key and
# another value.
_STATES_BY_POSITIVE_SYMBOL = {
    "+": {"+": "1", "-": "0", "\N{MINUS SIGN}": "0"},
    "t": {"t": "1", "f": "0"},
    "x": {"x": "1"},
    "\N{CHECK MARK}": {"\N{CHECK MARK}": "1"},
}
_NUMERIC_STATE_PATTERN = re.compile(r"(0|1|-1)(?:[.,]0+)?(?:[Ee]\+?0+)?")
_METADATA_HEADER_PATTERN = re.compile(
    r"(unnamed|column|level)\d+|id|index|row|fold|sex|gender|(is)?(fe)?male|age|eye|laterality|view"
)
_MAX_INSPECTED_VALUE_COUNT = 100
_MAX_UNIQUE_INVALID_VALUE_COUNT = 2


def detect_finding_columns(table: pd.DataFrame) -> list[str]:
    """Detect the columns that contain finding states.

    A column with a few invalid values is included, so that `read_findings` reports them.
    Skipping the column would silently drop a finding.

    Args:
        table: String columns.

    Returns:
        The headers of the fully valid columns, then those of the mostly valid columns. Empty if
        no column is fully valid.
    """
    valid_headers, mostly_valid_headers = [], []
    for header, column in table.items():
        if _METADATA_HEADER_PATTERN.fullmatch(normalize_key(header)) or is_flag_header(header):
            continue
        value_counts = _replace_symbols(column).value_counts()
        value_counts = value_counts.head(_MAX_INSPECTED_VALUE_COUNT).to_dict()
        state_counts = [(_parse_state(cell), count) for cell, count in value_counts.items()]
        invalid_counts = [count for state, count in state_counts if state is None]
        mention_count = sum(
            count for state, count in state_counts if state in STATE_BY_LABEL_COLUMN.values()
        )
        if mention_count and not invalid_counts:
            valid_headers.append(header)
        elif (
            mention_count > sum(invalid_counts)
            and len(invalid_counts) <= _MAX_UNIQUE_INVALID_VALUE_COUNT
        ):
            mostly_valid_headers.append(header)
    return valid_headers + mostly_valid_headers if valid_headers else []


def read_findings(findings: pd.DataFrame) -> pd.DataFrame:
    """Convert one column per finding to the label columns of a manifest.

    Args:
        findings: String columns of finding states. Each header is used as a label.

    Returns:
        The columns `labels`, `negative` and `uncertain`, with the index of `findings`.

    Raises:
        RowError: If a cell is not a valid finding state.
    """
    states = pd.DataFrame(
        {
            header: map_unique_values(
                _replace_symbols(column), partial(require_state, header), np.int8
            )
            for header, column in findings.items()
        }
    )
    return pd.DataFrame(
        {
            label_column: _join_selected_headers(states == state)
            for label_column, state in STATE_BY_LABEL_COLUMN.items()
        }
    )


def _join_selected_headers(mask: pd.DataFrame) -> pd.Series:
    """Join, for each row, the headers of the columns in which `mask` is True."""
    labels = [normalize_label_cell(header) for header in mask.columns]
    group_indices = mask.groupby(list(mask.columns), sort=False).ngroup()
    unique_masks = mask[~group_indices.duplicated()].to_numpy().tolist()
    return map_unique_values(
        group_indices, lambda index: ";".join(compress(labels, unique_masks[index]))
    )


def _replace_symbols(column: pd.Series) -> pd.Series:
    """Replace the symbols of a column such as +/- or T/F with 1 and 0."""
    is_symbol = column.str.len() == 1
    symbols = {symbol.lower() for symbol in column[is_symbol].unique()}
    for positive_symbol, states in _STATES_BY_POSITIVE_SYMBOL.items():
        if positive_symbol in symbols and column.nunique() > 1:
            return column.mask(is_symbol, column.str.lower().replace(states))
    return column


def _parse_state(cell: str) -> int | None:
    """Return 1, 0, -1 or `_NOT_MENTIONED`, or None if `cell` is invalid."""
    text = unicodedata.normalize("NFKC", cell).replace("\N{MINUS SIGN}", "-")
    if match := _NUMERIC_STATE_PATTERN.fullmatch(text):
        return int(match[1])
    return _NOT_MENTIONED if is_missing_value(cell) else _STATE_BY_KEY.get(normalize_key(cell))


def require_state(header: str, cell: str) -> int:
    """Parse the state of the finding `header`.

    Returns:
        A value of `STATE_BY_LABEL_COLUMN`, or another integer if the finding is not mentioned.

    Raises:
        InputError: If `cell` is not a finding state.
    """
    state = _parse_state(cell)
    if state is None:
        raise InputError(
            f"the finding '{header}' is '{cell}', but must be 1, 0, -1 or empty. If the column is "
            "not a finding, list the finding columns, as in --column 'findings=Edema;Fracture'."
        )
    return state
