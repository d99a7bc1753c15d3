"""An operator as text, for frameworks that carry only plain values. Decoding it runs no code from the text."""

import dataclasses
import functools
import json
from typing import Any

from gnnops._migrations.programs import current_name
from gnnops._operators.base import KINDS, Operator


@functools.lru_cache(maxsize=4096)
def encode(op: Operator) -> str:
    fields = (getattr(op, field.name) for field in dataclasses.fields(op))
    return json.dumps([op.stored_name, *fields])


def decode(text: str) -> Operator:
    name, *fields = _parse(text)
    name = current_name(name)
    if name not in KINDS:
        raise ValueError(
            f"the program holds the operator {name!r}; expected one that is defined. Import the module that "
            "defines it, or upgrade gnnops"
        )
    return KINDS[name](*fields)


@functools.lru_cache(maxsize=4096)
def _parse(text: str) -> tuple[Any, ...]:
    return _with_tuples(json.loads(text))


def _with_tuples(value: Any) -> Any:
    return tuple(map(_with_tuples, value)) if isinstance(value, list) else value
