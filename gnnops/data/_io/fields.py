"""What one field can mean: a number in any usual spelling, or a gap."""

import math
import re
from decimal import Decimal

# The number of rows that guesses are made from.
SAMPLE = 100
MISSING = frozenset(["", "na", "n/a", "#n/a", "nan", "null", "none", "<na>", "\\n", "?", "-"])
# Among words, only these spellings are gaps. Na is sodium, and None can be the lowest of several grades.
MISSING_WORDS = frozenset(["", "NA", "N/A", "n/a", "#N/A", "NaN", "nan", "NULL", "null", "<NA>", "\\N", "?"])
_TRUTH = {"true": 1.0, "false": 0.0}
_MINUS = "\u2212"
_SPACES = " \u00a0\u202f\u2009'\u2019"


def _grammar(mark: str, group: str) -> re.Pattern[str]:
    whole = rf"\d+|[1-9]\d{{0,2}}(?:[{group}{_SPACES}]\d{{3}})+"
    return re.compile(rf"[-+{_MINUS}]?(?:(?:{whole})(?:[{mark}]\d*)?|[{mark}]\d+)(?:[eE][+-]?\d{{1,3}})?", re.ASCII)


NUMBER = {".": _grammar(".", ","), ",": _grammar(",", ".")}
_PLAIN = {
    ".": str.maketrans(_MINUS, "-", "," + _SPACES),
    ",": str.maketrans(_MINUS + ",", "-.", "." + _SPACES),
}

# float64 holds every integer up to here, so a float from about here on, as 1.2e+18, can stand for several.
EXACT = 2**53
INEXACT = r"-?(9[.,]\d+[eE]\+?15|\d([.,]\d+)?[eE]\+?1[678]|(9\d{15}|\d{17,})[.,]0+)"
# What a spreadsheet, in any language, leaves in a broken cell, such as #DIV/0! or #WERT!. It is no comment.
CELL_ERROR = re.compile(r"#(N/A|NV|[¡¿]?[A-Z/0]{3,9}[!?])")


def is_missing(field: str) -> bool:
    return field.lower() in MISSING


def marks(field: str) -> list[str]:
    """The decimal marks under which the field is a number. 12 and 1,234 are numbers under both."""
    return [mark for mark, grammar in NUMBER.items() if grammar.fullmatch(field)]


def is_number(field: str) -> bool:
    return (field.isascii() and field.isdigit()) or bool(marks(field))


def to_float(field: str, mark: str) -> float | None:
    """The field's value, or None if it is not a finite number."""
    if not NUMBER[mark].fullmatch(field):
        return _TRUTH.get(field.lower())
    value = float(field.translate(_PLAIN[mark]))
    return value if math.isfinite(value) else None


def to_integer(field: str) -> int | None:
    """The exact value of a whole number such as 7, 7.0, 7e0 or 7,000, if it is one and fits int64."""
    if len(field) < 19 and field.isascii() and field.isdigit():
        return int(field)
    possible = marks(field)
    if not possible or len(field) > 40:
        return None
    value = Decimal(field.translate(_PLAIN[possible[0]]))
    return int(value) if abs(value) < 2**63 and value == int(value) else None


def counts_rows(fields: list[str]) -> bool:
    """Whether the fields are 0, 1, 2 and so on, or 1, 2, 3."""
    return bool(fields) and all(to_integer(f) == n for n, f in enumerate(fields, int(to_integer(fields[0]) == 1)))
