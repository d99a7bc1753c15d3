"""What one field of a table can mean: a number in any usual spelling, a gap, or a column's name."""

from __future__ import annotations

import functools
import re
from decimal import Decimal
from typing import Any

import numpy as np

_MISSING = frozenset(["", "na", "n/a", "#n/a", "nan", "null", "none", "<na>", "\\n", "?", "-"])
_TRUTH = {"true": 1.0, "false": 0.0}
_SPACES = " \u00a0\u202f\u2009'\u2019"


def _grammar(mark: str, group: str) -> re.Pattern[str]:
    whole = rf"\d+|[1-9]\d{{0,2}}(?:[{group}{_SPACES}]\d{{3}})+"
    return re.compile(rf"[+\-\u2212]?(?:(?:{whole})(?:[{mark}]\d*)?|[{mark}]\d+)(?:[eE][+-]?\d{{1,3}})?", re.ASCII)


_NUMBER = {".": _grammar(".", ","), ",": _grammar(",", ".")}
_PLAIN = {
    ".": str.maketrans("\u2212", "-", "," + _SPACES),
    ",": str.maketrans("\u2212,", "-.", "." + _SPACES),
}

# What a spreadsheet leaves in a broken cell. It starts like a comment, and is not one.
CELL_ERROR = re.compile(r"#(N/A|NV|NULL!|DIV/0!|VALUE!|REF!|NAME\?|NUM!|SPILL!|CALC!|ERROR!)")
SOURCES = re.compile(r"(source|src|from|start|origin|head|sender)(node|vertex|user)?(id|name|index)?|u|i")
TARGETS = re.compile(r"(target|tgt|dst|dest|destination|to|end|tail|receiver)(node|vertex|user)?(id|name|index)?|v|j")
ENDS = re.compile(r"(node|vertex|id|user|nodeid|userid)[012ab]")
WEIGHTS = re.compile(r"(edge)?weights?|w")
IDS = re.compile(r"(node|vertex)?(id|idx|index)|node|vertex|unnamed0")
LABELS = re.compile(r"(node)?(labels?|class|category)|(ml)?target|y")
SPLITS = re.compile(r"split|subset")


def bare_name(name: str) -> str:
    """A column's name without its case, spacing and punctuation."""
    return re.sub(r"[\W_]", "", name.lower())


def is_named(pattern: re.Pattern[str], name: str) -> bool:
    return pattern.fullmatch(bare_name(name)) is not None


def counts_rows(fields: list[str]) -> bool:
    """Whether the fields are 0, 1, 2 and so on, or 1, 2, 3."""
    return bool(fields) and all(to_integer(f) == n for n, f in enumerate(fields, int(to_integer(fields[0]) == 1)))


def is_missing(field: str) -> bool:
    return field.lower() in _MISSING


def marks(field: str) -> list[str]:
    """The decimal marks under which the field is a number: both for 12, and for 1,234."""
    return [mark for mark, grammar in _NUMBER.items() if grammar.fullmatch(field)]


def is_number(field: str) -> bool:
    return bool(marks(field))


@functools.cache
def _largest(dtype: Any) -> float:
    return float(np.finfo(dtype).max)


def to_float(field: str, mark: str, dtype: Any = np.float64) -> float | None:
    """The field's value, or None if it is not a number that the type holds."""
    if not _NUMBER[mark].fullmatch(field):
        return _TRUTH.get(field.lower())
    value = float(field.translate(_PLAIN[mark]))
    return value if abs(value) <= _largest(dtype) else None


def to_integer(field: str) -> int | None:
    """The exact value of a whole number such as 7, 7.0, 7e0 or 7,000, if it is one and fits int64."""
    if len(field) < 19 and field.isascii() and field.isdigit():
        return int(field)
    possible = marks(field)
    if not possible or len(field) > 40:
        return None
    value = Decimal(field.translate(_PLAIN[possible[0]]))
    return int(value) if abs(value) < 2**63 and value == int(value) else None
