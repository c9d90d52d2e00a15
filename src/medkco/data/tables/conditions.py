"""Parsing and evaluation of conditions such as `view == PA`. They are never run as code."""

import operator
import re
import unicodedata
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import date
from functools import cached_property
from typing import Any, Self

from medkco.data.tables.cells import is_missing_value
from medkco.errors import InputError

_ORDER_OPERATORS: dict[str, Callable[[Any, Any], bool]] = {
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
}
_EQUALITY_OPERATORS = {"==": "in", "=": "in", "!=": "not in"}
_MAX_EXPRESSION_LENGTH = 100_000
# A quotation mark opens a literal only at the start of a token, so `Crohn's` needs no quotes.
_TOKEN_PATTERN = re.compile(r"""'[^']*'|"[^"]*"|`[^`]*`|[=!<>]+|[,\[\]]|[^\s,\[\]=!<>]+""")
_SYNTAX_HELP = (
    "Use COLUMN OPERATOR VALUE, as in 'view == PA' or 'site in north,south', with one of the "
    "operators ==, !=, <, <=, >, >=, in, not in, contains and not contains. Enclose a value in "
    'quotation marks if it is empty ("") or contains an operator or a comma.'
)


@dataclass(frozen=True)
class Condition:
    """A comparison of one column with constants.

    Attributes:
        column: The column name, as the user wrote it.
        operator: "in", "not in", "contains", "not contains", "<", "<=", ">" or ">=".
        values: The constants. Only "in" and "not in" have more than one.
    """

    column: str
    operator: str
    values: tuple[str, ...]

    def evaluate(self, items: Sequence[str]) -> bool:
        """Test one cell.

        Args:
            items: The items of the cell, such as its labels. A positive operator needs one
                matching item, and a negated operator none.

        Raises:
            InputError: If an order comparison gets an item of another type than its constant.
        """
        return any(map(self._match_item, items)) != self.operator.startswith("not ")

    def find_absent_values(self, items: Iterable[str]) -> list[str]:
        """Return the non-empty constants of an "in" or "not in" condition that no item equals."""
        if not self.operator.endswith("in"):
            return []
        keys = {"", *map(_normalize_value, items)}
        return [value for value in self.values if _normalize_value(value) not in keys]

    def map_values(self, convert_value: Callable[[str], str]) -> Self:
        """Return the condition with `convert_value` applied to its constants."""
        return replace(self, values=tuple(map(convert_value, self.values)))

    @cached_property
    def _keys(self) -> frozenset[str]:
        return frozenset(map(_normalize_value, self.values))

    @cached_property
    def _bound(self) -> float | date | None:
        return _parse_number(self.values[0]) if self._is_numeric else _parse_date(self.values[0])

    @cached_property
    def _is_numeric(self) -> bool:
        return _parse_number(self.values[0]) is not None

    def _match_item(self, item: str) -> bool:
        if self.operator.endswith("in"):
            return _normalize_value(item) in self._keys
        if self.operator.endswith("contains"):
            return _fold_text(self.values[0]) in _fold_text(item)
        if is_missing_value(item):
            return False
        value = _parse_number(item) if self._is_numeric else _parse_date(item)
        if value is None:
            expected_type = "a number" if self._is_numeric else "a date in the form 2024-01-31"
            raise InputError(
                f"--where cannot compare '{item}' in '{self.column}' with {self.values[0]}: "
                f"it is not {expected_type}."
            )
        return _ORDER_OPERATORS[self.operator](value, self._bound)


def parse_conditions(expressions: str | Sequence[str] | None) -> list[Condition]:
    """Parse expressions, each of one condition or of several that are joined by `and`.

    Args:
        expressions: One or more expressions, or None.

    Returns:
        The conditions, all of which a row must satisfy.

    Raises:
        InputError: If an expression is invalid.
    """
    conditions = []
    for expression in [expressions] if isinstance(expressions, str) else expressions or []:
        try:
            conditions += _parse_expression(expression)
        except InputError as error:
            raise InputError(f"Invalid --where '{expression[:200]}': {error}") from None
    return conditions


def _parse_expression(expression: str) -> list[Condition]:
    if len(expression) > _MAX_EXPRESSION_LENGTH:
        raise InputError(f"it is longer than {_MAX_EXPRESSION_LENGTH:,} characters.")
    clauses: list[list[re.Match[str]]] = [[]]
    for token in _TOKEN_PATTERN.finditer(expression):
        if token[0].lower() in ("or", "|", "||"):
            raise InputError(
                "`or` is not supported. List alternatives as in 'view in PA,AP', or enclose a "
                "value that contains the word in quotation marks."
            )
        if token[0].lower() in ("and", "&", "&&"):
            clauses.append([])
        else:
            clauses[-1].append(token)
    return [_parse_clause(tokens) for tokens in clauses]


def _parse_clause(tokens: list[re.Match[str]]) -> Condition:
    words = [token[0].lower() for token in tokens]
    # A symbol has precedence, because "in" can be part of a header, as in "age in years".
    operator_indices = [index for index, word in enumerate(words) if word[0] in "=!<>"] or [
        index for index, word in enumerate(words) if index and word in ("in", "contains")
    ]
    if not operator_indices:
        raise InputError(f"a condition has no operator. {_SYNTAX_HELP}")
    index = operator_indices[0]
    name, column_tokens, value_tokens = words[index], tokens[:index], tokens[index + 1 :]
    if name.isalpha() and words[index - 1] == "not":
        name, column_tokens = f"not {name}", column_tokens[:-1]
    elif not name.isalpha() and (
        len(operator_indices) > 1 or name not in _ORDER_OPERATORS | _EQUALITY_OPERATORS
    ):
        raise InputError(f"'{words[operator_indices[-1]]}' is unexpected. {_SYNTAX_HELP}")
    values = _parse_list(value_tokens) if name.endswith("in") else [_join_tokens(value_tokens)]
    if name in _EQUALITY_OPERATORS and "," in words[index:]:
        raise InputError(f"'{name}' takes one value. {_SYNTAX_HELP}")
    if name in _ORDER_OPERATORS and _parse_number(values[0]) is None and not _parse_date(values[0]):
        raise InputError(f"'{name}' needs a number, or a date in the form 2024-01-31.")
    return Condition(
        _join_tokens(column_tokens), _EQUALITY_OPERATORS.get(name, name), tuple(values)
    )


def _parse_list(tokens: list[re.Match[str]]) -> list[str]:
    """Parse values that are separated by commas, and optionally enclosed in brackets."""
    if not tokens:
        raise InputError(f"the list of values is empty. {_SYNTAX_HELP}")
    text = tokens[0].string[tokens[0].start() : tokens[-1].end()]
    if text[0] + text[-1] in ("[]", "()", "{}"):
        text = text[1:-1]
    items: list[list[re.Match[str]]] = [[]]
    for token in _TOKEN_PATTERN.finditer(text):
        if token[0] == ",":
            items.append([])
        else:
            items[-1].append(token)
    return [_join_tokens(item) for item in items]


def _join_tokens(tokens: list[re.Match[str]]) -> str:
    """Return the source text of `tokens`, or the content of a single quoted literal."""
    if not tokens:
        raise InputError(f"a column or a value is missing. {_SYNTAX_HELP}")
    text = tokens[0].string[tokens[0].start() : tokens[-1].end()]
    if text[0] not in "'\"`":
        return text
    if len(tokens) > 1 or len(text) < 2 or text[-1] != text[0]:
        raise InputError(f"the quotation marks in {text} must enclose one whole value.")
    return text[1:-1]


def _fold_text(text: str) -> str:
    return " ".join(unicodedata.normalize("NFKC", text).casefold().split())


def _normalize_value(text: str) -> str:
    """Return the key by which values are equal. Leading zeros count, because ids have them."""
    key = _fold_text(text)
    if match := re.fullmatch(r"(-?\d+)(?:\.(\d*[1-9])?0*|,0{1,2})", key):
        return f"{match[1]}.{match[2]}" if match[2] else match[1]
    return key


def _parse_number(text: str) -> float | None:
    """Parse a number with a decimal point or comma. `1,234` is ambiguous, so it is invalid."""
    text = text.replace("\N{MINUS SIGN}", "-")
    is_ambiguous = re.fullmatch(r"[+-]?[1-9]\d{0,2},\d{3}", text)
    if is_ambiguous or not re.fullmatch(r"[+-]?(\d+([.,]\d*)?|\.\d+)([eE][+-]?\d+)?", text):
        return None
    return float(text.replace(",", "."))


def _parse_date(text: str) -> date | None:
    """Parse a date that starts with the year. A time of day after it is ignored."""
    pattern = r"(\d{4})(?:[-/.](\d\d?)[-/.](\d\d?)|(\d\d)(\d\d))(?:[T ].*)?"
    if match := re.fullmatch(pattern, text):
        with suppress(ValueError):
            return date(*(int(group) for group in match.groups() if group))
    return None
