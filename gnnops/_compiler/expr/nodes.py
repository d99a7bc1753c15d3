"""The expression graph: frozen nodes, of which equal ones are one object.

So common subexpressions are shared as they are built, and a node's identity is a key for its whole structure.
"""

from __future__ import annotations

import functools
import math
import threading
import weakref
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, TypeAlias

from gnnops._operators.declarations import EDGE, ONE

Shape: TypeAlias = tuple[int, ...]

#: Beside SRC, DST, EDGE and ONE: the rows of a table, among which an index picks one for each edge.
TABLE = -1


class Unsupported(ValueError):
    """A message that means something, but is past what gnnops compiles."""


class Expr:
    """One value of a message.

    Attributes:
        attr: the operation's settings. They are integers, so no text of a user's is ever part of a message.
        shape: the shape for one row.
        rows: what the value varies with. SRC or DST for one end alone, ONE for nothing, and otherwise EDGE.
        is_word: its type. A word is 32 bits that no rounding touches: an index, or half of an integer. Any other
            value is a float of the kernel's precision.
    """

    __slots__ = ("__weakref__", "args", "attr", "is_word", "op", "rows", "shape", "size")

    def __init__(self, op: Operation, args: tuple[Expr, ...], attr: Shape) -> None:
        self.op, self.args, self.attr = op, args, attr
        self.shape: Shape = op.shape(args, attr)
        self.rows: int = op.rows(args, attr)
        self.is_word: bool = op.gives_words(args, attr)
        self.size: int = math.prod(self.shape)

    def __repr__(self) -> str:
        return f"<{self.op.name} {list(self.shape)}>"


_NODES: weakref.WeakValueDictionary[Any, Expr] = weakref.WeakValueDictionary()
_new_node = threading.RLock()
#: The operations that a program may hold, by name.
OPERATIONS: dict[str, Operation] = {}


class Operation:
    """A kind of node: its shape, its type, its NumPy formula and its derivatives."""

    def __init__(self, name: str, internal: bool = False) -> None:
        """An `internal` operation arises only inside a kernel or between kernels, so no program can name it."""
        self.name = name
        if not internal:
            OPERATIONS[name] = self

    def node(self, args: Sequence[Expr] = (), attr: Sequence[int] = ()) -> Expr:
        """This operation on `args`, exactly as given."""
        return _node(self, tuple(args), tuple(attr))

    def build(self, args: Sequence[Expr], attr: Shape) -> Expr:
        """The same value as `node`, perhaps in a simpler form."""
        return self.node(args, attr)

    def shape(self, args: Sequence[Expr], attr: Shape) -> Shape:
        """The result's shape. Raises `ValueError` if the arguments do not fit."""
        raise NotImplementedError

    def rows(self, args: Sequence[Expr], attr: Shape) -> int:
        kinds = {arg.rows for arg in args} - {ONE}
        return EDGE if len(kinds) > 1 else next(iter(kinds), ONE)

    def gives_words(self, args: Sequence[Expr], attr: Shape) -> bool:
        return False

    def evaluate(self, node: Expr, edges: Any, *values: Any) -> Any:
        """The NumPy form. Each value has a first axis for its rows, and `edges` is a `reference.EdgeValues`."""
        raise NotImplementedError

    def push(self, node: Expr, tangents: Sequence[Expr | None]) -> Expr | None:
        """The node's tangent, from those of its arguments. None is zero."""
        return None

    def pull(self, node: Expr, gradient: Expr) -> Sequence[Expr | None]:
        """The arguments' gradients, from the node's. None is zero."""
        return [None] * len(node.args)


@functools.lru_cache(maxsize=2**15)  # front ends build the same nodes again at every call
def _node(op: Operation, args: tuple[Expr, ...], attr: Shape) -> Expr:
    key = op, args, attr
    with _new_node:
        return _NODES.get(key) or _NODES.setdefault(key, Expr(*key))


def walk(roots: Iterable[Expr], enters: Callable[[Expr], bool] | None = None) -> list[Expr]:
    """Each node once, after its arguments. A node that `enters` refuses is listed without them."""
    if enters is None:
        return list(_all_nodes(tuple(roots)))
    order, seen = [], set()
    pending = [(root, False) for root in reversed(list(roots))]
    while pending:
        node, ready = pending.pop()
        if ready:
            order.append(node)
        elif node not in seen:
            seen.add(node)
            pending.append((node, True))
            if enters(node):
                pending.extend((arg, False) for arg in reversed(node.args))
    return order


@functools.lru_cache(maxsize=4096)  # capture asks about the same expressions at every call
def _all_nodes(roots: tuple[Expr, ...]) -> list[Expr]:
    return walk(roots, lambda node: True)


def rebuilt(node: Expr, args: Sequence[Expr]) -> Expr:
    return node if tuple(args) == node.args else node.op.build(args, node.attr)


def transform(roots: Sequence[Expr], rule: Callable[[Expr], Expr]) -> list[Expr]:
    """The roots with `rule` applied to every node, arguments first."""
    done: dict[Expr, Expr] = {}
    for node in walk(roots):
        done[node] = rule(rebuilt(node, [done[arg] for arg in node.args]))
    return [done[root] for root in roots]


def substitute(roots: Sequence[Expr], replacements: Mapping[Expr, Expr]) -> list[Expr]:
    done = dict(replacements)
    for node in walk(roots, lambda node: node not in replacements):
        if node not in done:
            done[node] = rebuilt(node, [done[arg] for arg in node.args])
    return [done[root] for root in roots]


def containing(roots: Iterable[Expr], test: Callable[[Expr], bool]) -> set[Expr]:
    """The nodes that pass `test`, and all that are computed from one."""
    found: set[Expr] = set()
    for node in walk(roots):
        if test(node) or not found.isdisjoint(node.args):
            found.add(node)
    return found
