"""Expressions that give one value for each edge, and their evaluation by PyTorch."""

from __future__ import annotations

import contextlib
import math
import threading
import weakref
from collections.abc import Iterator, Sequence
from typing import Any

import torch
from torch import Tensor

from .. import _maps
from .._edges import contents
from . import _context
from ._functions import FUNCTIONS
from ._index import Index

Shape = tuple[int, ...]


class Node:
    """One edge's value, of `shape`. An operation's operands have as many axes as it has.

    | `op` | Meaning |
    |---|---|
    | gather | row `index[e]` of `data`, which is a private copy |
    | edge | row `e` of `data`, which is the user's tensor or a view of it |
    | shared | all of `data`, a private copy |
    | number | `options[0]` |
    | reshape, slice, concat, sum | within one edge |
    | linear | `args[0] @ args[1]`, plus `args[2]` if there is one |
    | a key of `FUNCTIONS` | elementwise |
    """

    data: Any
    index: Any
    version: int

    def __init__(self, op: str, args: Sequence[Node], shape: Sequence[int], dtype: Any, *options: Any) -> None:
        self.op, self.args, self.shape, self.dtype, self.options = op, tuple(args), tuple(shape), dtype, options
        self.data = self.index = None
        #: How many operations it would take to write out with nothing shared.
        self.size: int = 1 + sum(arg.size for arg in args)
        #: Its value for all edges once that has been computed. `version` tells whether it is still unchanged.
        self.stored: Tensor | None = None
        #: Whether a kernel has computed it.
        self.launched = False

    @property
    def width(self) -> int:
        return math.prod(self.shape)

    def known_value(self) -> Tensor | None:
        """The stored value, unless the user has changed it since."""
        stored = self.stored
        return stored if stored is not None and _context.version(stored) == self.version else None


class _Borrowed(threading.local):
    def __init__(self) -> None:
        self.edges: weakref.WeakSet[Node] = weakref.WeakSet()
        self.stored: weakref.WeakSet[Node] = weakref.WeakSet()


_borrowed = _Borrowed()


def gather(table: Tensor, index: Index, all_rows_named: bool = False) -> Node:
    """`all_rows_named` says that each row of `table` holds values that some edge reads."""
    node = Node("gather", (), table.shape[1:], table.dtype, all_rows_named)
    node.data, node.index = table, index
    return node


def edge(rows: Tensor) -> Node:
    """Copying every edge's row would cost what fusing saves, so `before_write` guards it instead."""
    node = Node("edge", (), rows.shape[1:], rows.dtype)
    node.data, node.version = rows, _context.version(rows)
    _borrowed.edges.add(node)
    return node


def shared(value: Tensor) -> Node:
    node = Node("shared", (), value.shape, value.dtype)
    node.data = value
    return node


def number(value: float) -> Node:
    return Node("number", (), (), None, value)


def with_data(leaf: Node, data: Tensor) -> Node:
    """A leaf of the same kind that holds `data`."""
    if leaf.op == "gather":
        return gather(data, leaf.index, *leaf.options)
    return edge(data) if leaf.op == "edge" else shared(data)


def data_of(leaf: Node) -> Tensor:
    """A leaf's tensor, as it was when the user's code read it."""
    if leaf.op == "edge" and _context.version(leaf.data) != leaf.version:
        raise RuntimeError(
            f"a tensor of shape {list(leaf.data.shape)} was changed in place, by code that gnnops cannot watch, "
            "while a fused message still needed it; expected the change to be made on a clone()"
        )
    return leaf.data


def named_rows(leaf: Node) -> Tensor:
    """A gather's table, fit for a function to be applied to each row ahead of the gather.

    A row that no edge reads may hold anything, and its zero gradient times the function's infinite
    derivative would be NaN. So another row takes its place.
    """
    rows = None if leaf.options[0] else leaf.index.stand_ins(leaf.data.shape[0])
    return leaf.data if rows is None else leaf.data.index_select(0, rows)


def before_write(target: Tensor) -> None:
    """Gives its own copy to every expression that reads the memory of `target`."""
    contents.before_write(target)
    if not (_borrowed.edges or _borrowed.stored) or (memory := _context.memory(target)) is None:
        return
    for node in list(_borrowed.edges):
        if _context.memory(node.data) is memory:
            with recording(node.data.requires_grad):
                node.data = node.data.clone()
            node.version = _context.version(node.data)
    for node in list(_borrowed.stored):
        if node.stored is not None and _context.memory(node.stored) is memory:
            node.stored = None


def walk(*roots: Node) -> list[Node]:
    """Each node once, after its operands."""
    seen: dict[Node, None] = {}
    for root in roots:
        _visit(root, seen)
    return list(seen)


def _visit(node: Node, seen: dict[Node, None]) -> None:
    if node not in seen:
        for arg in node.args:
            _visit(arg, seen)
        seen[node] = None


def trainable(node: Node) -> list[Node]:
    """The leaves that a gradient flows to."""
    return [leaf for leaf in walk(node) if leaf.data is not None and leaf.data.requires_grad]


def has_gradient(node: Node) -> bool:
    """Whether a gradient reaches any leaf. None passes a comparison."""
    if node.data is not None:
        return node.data.requires_grad
    return node.dtype is not torch.bool and any(map(has_gradient, node.args))


def substitute(root: Node, replacements: dict[Node, Node]) -> Node:
    """`root` with some of its nodes replaced."""
    new = dict(replacements)
    for node in walk(root):
        if node not in new and any(arg in new for arg in node.args):
            new[node] = Node(node.op, [new.get(arg, arg) for arg in node.args], node.shape, node.dtype, *node.options)
    return new.get(root, root)


def detached(node: Node) -> Node:
    return substitute(node, {leaf: with_data(leaf, data_of(leaf).detach()) for leaf in trainable(node)})


@contextlib.contextmanager
def recording(needed: bool) -> Iterator[None]:
    """Records gradients if `needed`, whatever the mode in force: the user's operation ran in another."""
    if needed and not torch.is_grad_enabled():
        with torch.inference_mode(False), torch.enable_grad():
            yield
    else:
        yield


def without_autocast(device: torch.device) -> contextlib.AbstractContextManager[Any]:
    """An expression already has the types that autocast gave to the user's operations."""
    enabled = torch.is_autocast_enabled(device.type)
    return torch.autocast(device.type, enabled=False) if enabled else contextlib.nullcontext()


def store(node: Node, value: Tensor) -> Tensor:
    node.stored, node.version = value, _context.version(value)
    _borrowed.stored.add(node)
    return value


def evaluate(node: Node, done: dict[Node, Any] | None = None) -> Any:
    """The `[E, *shape]` values, by the operations that the user's code would have run."""
    done = {} if done is None else done
    if node not in done:
        known = node.known_value()
        done[node] = _apply(node, [evaluate(arg, done) for arg in node.args]) if known is None else known
    return done[node]


def _apply(node: Node, args: list[Any]) -> Any:
    match node.op:
        case "number":
            return node.options[0]
        case "edge" | "shared":
            return data_of(node)
        case "gather":
            return node.data.index_select(0, node.index.current())
        case "reshape":
            return args[0].reshape(len(args[0]), *node.shape)
        case "slice":
            axis, start = node.options
            return args[0].narrow(axis + 1, start, node.shape[axis])
        case "concat":
            return torch.cat(args, node.options[0] + 1).to(node.dtype)
        case "sum":
            return args[0].sum([axis + 1 for axis in node.options[0]], keepdim=True, dtype=node.dtype)
        case "linear":
            return _maps.linear(args[0].to(node.dtype), args[1].T, *args[2:])
    return FUNCTIONS[node.op].in_torch(*args, *node.options).to(node.dtype)
