"""Parsing of dates as report tables and reports spell them."""

import re
from contextlib import suppress
from datetime import date, datetime, timedelta
from functools import lru_cache

DATE_ORDERS = ("dmy", "mdy", "ymd")

_TIME_PATTERN = re.compile(r"(?:[\sT,:]+|^)\d{1,2}:\d\d.*")
# A time such as 10.30, 1030 or 10 AM. It may also be the year, so it must follow a complete date.
_TIME_WITHOUT_COLON_PATTERN = re.compile(
    r"(?:[\s,]+(?:at )?|(?<=\d)[t_])\d\d?(?:[.h]?\d\d){0,2}(?:[.,]\d+)?"
    r"(?: ?[ap]\.?m\.?)?(?: ?(?:[a-z]{1,4}|[+-]\d\d:?\d\d))?$"
)
_IGNORED_WORD_PATTERN = re.compile(r"(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*|st|nd|rd|th|of")
_YEAR_FIRST_PATTERN = re.compile(r"((?:19|20)\d\d)([01]\d)([0-3]\d)(?:[t ]?\d{4,6})?(?:\.\d+)?")
_YEAR_LAST_PATTERN = re.compile(r"(\d\d?)(\d\d)((?:19|20)\d\d)")
_UNAMBIGUOUS_FORMATS = ("%Y %m %d", "%d %b %Y", "%b %d %Y", "%Y %b %d", "%d %b %y", "%b %d %y")
_FORMATS_BY_ORDER = {
    "dmy": ("%d %m %Y", "%d %m %y"),
    "mdy": ("%m %d %Y", "%m %d %y"),
    "ymd": ("%y %m %d",),
}
_SPREADSHEET_EPOCH = date(1899, 12, 30)


def parse_date(text: str) -> tuple[str, ...]:
    """Parse a date. A time of day after it is ignored.

    Args:
        text: A date such as 2024-03-05, 20240305, 5 Mar 2024 or 05/03/24, or the serial number
            of a date in a spreadsheet.

    Returns:
        For each of `DATE_ORDERS`, the ISO date, or "" if `text` is invalid in that order.
    """
    text = _TIME_PATTERN.sub("", text[:100]).lower()
    day = _TIME_WITHOUT_COLON_PATTERN.sub("", text)
    is_complete = re.fullmatch(r"\d{7,8}", day) or len(_tokenize_date(day)) == 3
    return _parse_day(day if is_complete else text)


def _tokenize_date(text: str) -> list[str]:
    return [
        token if token.isdigit() else token[:3]
        for token in re.findall(r"\d+|[a-z]+", text)
        if not _IGNORED_WORD_PATTERN.fullmatch(token)
    ]


@lru_cache(maxsize=65_536)
def _parse_day(text: str) -> tuple[str, ...]:
    if match := re.fullmatch(r"(\d{5})(?:[.,]\d+)?", text):
        day = _SPREADSHEET_EPOCH + timedelta(days=int(match[1]))
        return (day.isoformat(),) * len(DATE_ORDERS)
    if match := _YEAR_FIRST_PATTERN.fullmatch(text) or _YEAR_LAST_PATTERN.fullmatch(text):
        tokens = list(match.groups())
    else:
        tokens = _tokenize_date(text)
    words = " ".join(tokens)
    if iso_date := _try_formats(words, _UNAMBIGUOUS_FORMATS):
        return (iso_date,) * len(DATE_ORDERS)
    return tuple(_try_formats(words, _FORMATS_BY_ORDER[order]) for order in DATE_ORDERS)


def _try_formats(words: str, formats: tuple[str, ...]) -> str:
    for date_format in formats:
        with suppress(ValueError):
            return datetime.strptime(words, date_format).date().isoformat()
    return ""
