"""Expressions as text, which is how an operator carries them and an exported program stores them."""

from __future__ import annotations

import functools
import json
from collections.abc import Sequence
from typing import NamedTuple

from gnnops._compiler.expr.leaves import read, slot_of
from gnnops._compiler.expr.nodes import OPERATIONS, Expr, substitute, walk
from gnnops._compiler.expr.products import store

#: Changes whenever a name or a setting in the table changes its meaning.
_VERSION = 1


class Program(NamedTuple):
    #: In the order of their slots.
    inputs: tuple[Expr, ...]
    #: Each is a `store`.
    outputs: tuple[Expr, ...]


def write(outputs: Sequence[Expr]) -> tuple[str, list[Expr]]:
    """The text, and the inputs in the order of its slots. Programs that differ only in their slots get one text."""
    inputs = [node for node in walk(outputs) if node.op is read]
    renumbered = {leaf: read.node((), (slot, *leaf.attr[1:])) for slot, leaf in enumerate(inputs)}
    outputs = substitute(outputs, renumbered)
    place = {node: at for at, node in enumerate(walk(outputs))}
    nodes = [[node.op.name, [place[arg] for arg in node.args], node.attr] for node in place]
    return json.dumps([_VERSION, nodes, [place[output] for output in outputs]], separators=(",", ":")), inputs


@functools.lru_cache(maxsize=1024)
def parse(text: str) -> Program:
    """Only names from the table and integers get through, so nothing else can reach a kernel's source."""
    try:
        return _parse(text)
    except (ValueError, TypeError, LookupError) as error:
        raise ValueError(f"the program of a message is not one that this version of gnnops wrote ({error})") from None


def _parse(text: str) -> Program:
    version, rows, places = json.loads(text)
    if version != _VERSION:
        raise ValueError(f"its version is {version!r}; expected {_VERSION}")
    nodes: list[Expr] = []
    for name, args, attr in rows:
        if not all(type(n) is int for n in (*args, *attr)):
            raise ValueError(f"{name} has a setting that is no integer")
        nodes.append(OPERATIONS[name].node([nodes[at] for at in args], attr))
    outputs = tuple(nodes[at] for at in places)
    inputs = tuple(sorted((node for node in walk(outputs) if node.op is read), key=slot_of))
    if list(map(slot_of, inputs)) != list(range(len(inputs))) or any(output.op is not store for output in outputs):
        raise ValueError("its inputs or outputs are not numbered")
    return Program(inputs, outputs)
