"""Parsing of split names, and detection of a split column under a nonstandard header."""

import re

import pandas as pd

from medkco.data.tables.cells import MISSING_VALUE_KEYS, map_unique_values, normalize_key
from medkco.errors import InputError
from medkco.progress import print_notice

_SPLIT_BY_ALIAS = {
    **dict.fromkeys(["train", "training"], "train"),
    **dict.fromkeys(["val", "valid", "validate", "validation", "dev"], "val"),
    **dict.fromkeys(["test", "testing", "holdout", "heldout"], "test"),
}
SPLIT_ALIAS_REGEX = rf"(?:{'|'.join([*_SPLIT_BY_ALIAS, 'eval', 'evaluation'])})(?:[ _-]?set)?"
# A split name as one word of a source name, as in "odir_train" or "OdirTest".
_SPLIT_WORD_PATTERN = re.compile(
    rf"[\W_]*(?:(?<![A-Za-z])|(?<=[a-z])(?=[A-Z]))((?i:{SPLIT_ALIAS_REGEX}))(?![a-z])"
)
_FLAG_BY_KEY = {
    **dict.fromkeys(["1", "true", "t", "yes", "y", "x"], True),
    **dict.fromkeys(["0", "false", "f", "no", "n", *MISSING_VALUE_KEYS], False),
}
_FLAG_HEADER_PATTERN = re.compile(
    rf"(?:is|in|isin|for|used?for|usedin|split)?(?P<alias>{'|'.join(_SPLIT_BY_ALIAS)})"
    r"(?:set|split|data)?(?:flag)?"
)
_SPLIT_HEADER_PATTERN = re.compile(
    r"(?:cv|k|data|official|original|strat|stratified|test|val|new|old|final)?"
    r"(?:set|subset|split|partition|fold)s?(?:id|index|name|number|type|new|old|final|v?\d+)?"
    r"|dataset(?:split|partition)|train(?:or)?(?:val)?test(?:split)?"
)
_FREE_TEXT_HEADER_PATTERN = re.compile(r"(?:note|comment|remark|description)s?")
# Values that may be a code for a split: a number, a letter or an abbreviation.
_SPLIT_CODE_PATTERN = re.compile(r"(?:fold|set|split|part|cv)?(?:\d+|[a-z])|tr|trn|va|te|ts|tst")
_MAX_UNIQUE_VALUE_COUNT = 100
_MAX_SPLIT_NAME_COUNT = 10
_REMEDY = (
    "Select a column of train, val and test with --column split=HEADER, write one with "
    "`medkco split`, or use all rows with --column split=."
)


def find_split_name(alias: str) -> str | None:
    """Return "train", "val" or "test" for an `alias` such as "Training set", or None."""
    return _SPLIT_BY_ALIAS.get(normalize_key(alias).removesuffix("set"))


def parse_split(alias: str) -> str:
    """Return `find_split_name(alias)`, or raise `InputError` if `alias` is not a split."""
    split = find_split_name(alias)
    if split is None:
        description = f"'{alias}'" if alias else "empty"
        raise InputError(f"the split is {description}, but must be train, val or test.")
    return split


def is_flag_header(header: str) -> bool:
    """Return True if `header` denotes membership of a split, as `is_test` does."""
    return bool(_FLAG_HEADER_PATTERN.fullmatch(normalize_key(header)))


def remove_split_names(source: str) -> str:
    """Return `source` without the words that name a split: "odir" for "odir_train"."""
    remainder, removed_count = _SPLIT_WORD_PATTERN.subn("", source)
    return remainder.strip(" _-./()") if removed_count else source


def check_train_only_split(
    header: str, splits: pd.Series, table: pd.DataFrame, source_name: str
) -> None:
    """Check that no column of `table` holds out rows if all `splits` are "train".

    Any other split column takes precedence, because `medkco split` keeps the columns it supersedes.

    Args:
        header: The header of the split column.
        splits: Its parsed values.
        table: The string columns that are not mapped to a manifest column.
        source_name: The name of the table, for error messages.

    Raises:
        InputError: If a column of split names or flags contradicts `splits`.
    """
    if splits.eq("train").all():
        splits_by_header, flag_headers, _ = _classify_columns(table)
        _check_agreement({header: splits} | splits_by_header, table[flag_headers], source_name)


def has_split_column(table: pd.DataFrame) -> bool:
    """Return True if a column of `table` appears to contain splits, whether valid or not."""
    return any(
        _is_flag_column(header, column) or _may_contain_splits(header, column)
        for header, column in table.items()
    )


def drop_split_columns(table: pd.DataFrame) -> pd.DataFrame:
    """Return `table` without the columns whose header denotes a split, such as `split_v2`."""
    return table.drop(
        columns=[name for name in table if _SPLIT_HEADER_PATTERN.fullmatch(normalize_key(name))]
    )


def read_split_column(header: str, column: pd.Series) -> pd.Series:
    """Parse a column of split names, or of flags under a header such as `is_test`.

    Raises:
        RowError: If a value is neither.
    """
    if _is_flag_column(header, column):
        return _combine_flags(column.to_frame(header))
    return map_unique_values(column, parse_split)


def detect_splits(table: pd.DataFrame, sources: pd.Series, source_name: str) -> pd.Series | None:
    """Read the splits of a table without a `split` column, and print where they came from.

    Args:
        table: The string columns that may contain splits.
        sources: The `source` column, named by its header. Its values may include split names.
        source_name: The name of the table, for messages.

    Returns:
        The split of each row, or None if no column divides the rows into splits.

    Raises:
        InputError: If a column appears to contain splits whose meaning is unclear, such as fold
            numbers, or if two columns disagree.
    """
    splits_by_header, flag_headers, unclear_headers = _classify_columns(table)
    source_header, source_splits = str(sources.name), map_unique_values(sources, _find_source_split)
    if source_splits.isin(["train", "val", "test"]).all():
        splits_by_header[source_header] = source_splits
    elif not source_splits.isin(["train", ""]).all():
        unclear_headers.append(source_header)
        table = table.assign(**{source_header: sources})
    _check_agreement(splits_by_header, table[flag_headers], source_name)
    if flag_headers and not splits_by_header:
        splits_by_header["', '".join(flag_headers)] = _combine_flags(table[flag_headers])

    for header, splits in splits_by_header.items():
        print_notice(f"{source_name}: the split is read from '{header}'.")
        return splits
    for header in unclear_headers:
        examples = ", ".join(f"'{value}'" for value in table[header].unique()[:5])
        raise InputError(
            f"{source_name}: the column '{header}' appears to divide the rows into splits, but its "
            f"values ({examples}) are not all train, val or test. {_REMEDY}"
        )
    return None


def _classify_columns(table: pd.DataFrame) -> tuple[dict[str, pd.Series], list[str], list[str]]:
    """Return the parsed splits by header, the flag headers and the headers of unclear splits."""
    splits_by_header, flag_headers, unclear_headers = {}, [], []
    for header, column in table.items():
        if _is_flag_column(header, column):
            # `valid` marks validation rows in some tools, and usable images in others.
            if normalize_key(header) in ("isvalid", "valid"):
                if column.nunique() > 1:
                    unclear_headers.append(header)
            elif column.ne("").any():
                flag_headers.append(header)
        elif _may_contain_splits(header, column):
            if all(map(find_split_name, column.unique())):
                splits_by_header[header] = map_unique_values(column, parse_split)
            else:
                unclear_headers.append(header)
    return splits_by_header, flag_headers, unclear_headers


def _find_source_split(source: str) -> str:
    """Return the split that `source` names, "" if it names none, or "unclear"."""
    splits = {find_split_name(word) or "unclear" for word in _SPLIT_WORD_PATTERN.findall(source)}
    return "unclear" if len(splits) > 1 else "".join(splits)


def _may_contain_splits(header: str, column: pd.Series) -> bool:
    header_key, values = normalize_key(header), column.unique()
    if len(values) > _MAX_UNIQUE_VALUE_COUNT or _FREE_TEXT_HEADER_PATTERN.fullmatch(header_key):
        return False
    values = [value for value in values if normalize_key(value) not in MISSING_VALUE_KEYS]
    mentioned_splits = {split for value in values for split in _list_mentioned_splits(value)}
    if _SPLIT_HEADER_PATTERN.fullmatch(header_key):
        is_coded = all(_SPLIT_CODE_PATTERN.fullmatch(normalize_key(value)) for value in values)
        return bool(mentioned_splits) or (is_coded and column.nunique() > 1 and bool(values))
    # Under another header, "valid" may be a status, and "test" the opposite of "control".
    splits = set(map(find_split_name, values))
    if None not in splits:
        return bool(splits - {"val"})
    is_categorical = len(values) <= _MAX_SPLIT_NAME_COUNT and len(values) < len(column)
    return "train" in (mentioned_splits if is_categorical else splits) and len(mentioned_splits) > 1


def _list_mentioned_splits(value: str) -> list[str]:
    """Return the splits that are words of `value`, as in "external_test". A path has none."""
    words = [] if re.search(r"[/\\.]", value) else [value, *re.findall("[a-z]+", value.casefold())]
    splits = list(filter(None, map(find_split_name, words)))
    # The counterpart of "train" is often "eval", which may mean either of the other splits.
    return splits + ["test"] * (normalize_key(value) in ("eval", "evaluation"))


def _check_agreement(
    splits_by_header: dict[str, pd.Series], flags: pd.DataFrame, source_name: str
) -> None:
    """Check the first column of split names against the other ones and against the flags."""
    if not splits_by_header:
        return
    (first_header, splits), *other_columns = splits_by_header.items()
    conflicts = [header for header, other in other_columns if not other.equals(splits)]
    for header, column in flags.items():
        is_member, split = _parse_flags(column), _get_flag_split(header)
        # `is_test` may also be set for validation rows, and `is_train` too.
        is_comparable = (splits != "val") | (split == "val")
        if ((is_member != (splits == split)) & is_comparable).any():
            conflicts.append(header)
    if conflicts:
        raise InputError(
            f"{source_name}: the columns '{first_header}' and '{conflicts[0]}' both appear to "
            f"contain the split, but disagree. {_REMEDY}"
        )


def _combine_flags(flags: pd.DataFrame) -> pd.Series:
    """Convert flag columns to split names. A held-out flag takes precedence over "train"."""
    splits = pd.Series("train", flags.index, dtype="str")
    for split, new_split in [("train", "test"), ("val", "val"), ("test", "test")]:
        for header, column in flags.items():
            if _get_flag_split(header) == split:
                splits = splits.mask(_parse_flags(column) != (split == "train"), new_split)
    return splits


def _get_flag_split(header: str) -> str:
    match = _FLAG_HEADER_PATTERN.fullmatch(normalize_key(header))
    assert match is not None
    return _SPLIT_BY_ALIAS[match["alias"]]


def _is_flag_column(header: str, column: pd.Series) -> bool:
    return is_flag_header(header) and all(
        _parse_flag(value) is not None for value in column.unique()
    )


def _parse_flags(column: pd.Series) -> pd.Series:
    return map_unique_values(column, _parse_flag, bool)


def _parse_flag(value: str) -> bool | None:
    return _FLAG_BY_KEY.get(normalize_key(re.sub(r"[.,]0+$", "", value)))
