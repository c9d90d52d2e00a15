"""Parsing of cells that contain a list or an object, as JSON, Python, NumPy or R write them."""

import ast
import re

from medkco.errors import InputError

# A fast test that matches every cell for which `parse_literal` does not return None.
LITERAL_PREFIX_PATTERN = r"""[\[({]|c\(|b['"]|array\("""

_STRING = r"""[bu]?(?:'(?:[^'\\]|\\.)*+'|"(?:[^"\\]|\\.)*+")"""
_NUMBER = r"-?\d++(?:\.\d*+)?(?:[eE][+-]?\d++)?"
_NULL = r"None|null|NULL|nan|NaN|NA"
_ITEM = rf"(?:{_STRING}|(?:{_NUMBER}|[Tt]rue|[Ff]alse|{_NULL})(?![\w.]))"
# Commas are optional, because NumPy prints arrays without them.
_ITEMS = rf"(?:[\s,]|{_ITEM})*+"
_LIST_PATTERN = re.compile(
    rf"\[{_ITEMS}\]|c\({_ITEMS}\)|\((?=.*,|\)){_ITEMS}\)|\{{(?=\s*['\"}}]){_ITEMS}\}}"
    rf"|(?=b){_STRING}",
    re.DOTALL,
)
_ARRAY_PATTERN = re.compile(r"array\((\[.*\])(?:,\s*dtype=[^\[\]]*)?\)", re.DOTALL)
_OBJECT_PATTERN = re.compile(rf"\{{(?:[\s,]|{_ITEM}\s*:\s*{_ITEM})*+\}}", re.DOTALL)
_NESTED_PATTERN = re.compile(
    rf"(?:\[\s*[\[{{(]\s*(?:{_ITEM}|[\]}}])|\{{\s*{_STRING}\s*:).*[\]}}]", re.DOTALL
)
_ITEM_PATTERN = re.compile(_ITEM, re.DOTALL)


def parse_literal(cell: str) -> list[str] | dict[str, str] | None:
    """Parse a flat collection. Its text is never run as code.

    Args:
        cell: The text of a cell.

    Returns:
        The items of a list, tuple, set or array, or the values of an object by key, as strings. A
        null is "", and a bytes literal is a list of one item. None if `cell` is plain text.

    Raises:
        InputError: If collections are nested, or a string literal is invalid.
    """
    if array := _ARRAY_PATTERN.fullmatch(cell):
        cell = array[1]
    if _LIST_PATTERN.fullmatch(cell):
        return [_parse_item(item) for item in _ITEM_PATTERN.findall(cell)]
    if _OBJECT_PATTERN.fullmatch(cell):
        items = [_parse_item(item) for item in _ITEM_PATTERN.findall(cell)]
        return dict(zip(items[::2], items[1::2], strict=True))
    if _NESTED_PATTERN.fullmatch(cell):
        raise InputError(
            f"{cell[:80]} is a nested list or object, but must be text or a flat list."
        )
    return None


def _parse_item(item: str) -> str:
    if item[-1] not in "'\"":
        return "" if re.fullmatch(_NULL, item) else item
    if item[0] in "'\"" and "\\" not in item:
        return item[1:-1]
    try:
        # `literal_eval` receives only a string literal, to decode its escape sequences.
        value = ast.literal_eval(item.replace("\\/", "/").replace("\n", "\\n"))
        if isinstance(value, bytes):
            return value.decode()
        # JSON writes a character outside the Basic Multilingual Plane as two surrogates.
        return str(value.encode("utf-16", "surrogatepass").decode("utf-16"))
    except (SyntaxError, ValueError):
        raise InputError(f"{item[:80]} is not a valid string of UTF-8 text.") from None
