"""A compiler's expression together with the tensors that it reads.

An expression must mean what the user's code meant when it ran. So indices, tables and parameters are copied. An array
with a row for each edge is too large for that: it is borrowed, and copied only when something is about to write to it.
"""

from __future__ import annotations

import functools
import itertools
import math
import threading
import weakref
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import torch
from torch import Tensor

from gnnops._compiler.expr import operations as ops
from gnnops._compiler.expr.leaves import PLACE, REAL, constant, lookup, read
from gnnops._compiler.expr.nodes import TABLE, Expr, Shape, substitute, walk
from gnnops._compiler.expr.products import store
from gnnops._compiler.rewrite.linear_maps import as_lookup
from gnnops._compiler.schedule.steps import Context, LibraryCall
from gnnops._operators.declarations import EDGE, ONE

from .. import _modes
from .._edges import contents
from .._library import library_of
from . import _context
from ._index import End
from ._state import current

ROUNDINGS = {getattr(torch, name): rounding for name, rounding in ops.ROUNDINGS.items()}


class Leaf:
    """What fills one input of an expression: a tensor, a number or an `End`."""

    #: For a table: whether each of its rows holds values that some edge reads.
    is_all_read = False
    #: For a borrowed tensor: its count of writes when it was read.
    version: int | None = None
    #: Whether the user's own operation would have kept it for backward.
    is_kept_by_pytorch = False
    #: Whether a kernel made it, and no user has it yet. After it is saved for backward, users get copies.
    is_private = is_saved = False

    def __init__(self, data: Any) -> None:
        self.data = data

    def current(self) -> Any:
        """The data, as they were when the user's code read them."""
        if self.version is not None and _context.version(self.data) != self.version:
            raise RuntimeError(
                f"a tensor of shape {list(self.data.shape)} was changed in place, by code that gnnops cannot watch, "
                "while a fused message still needed it; expected the change to be made on a clone()"
            )
        return self.data


class Term(NamedTuple):
    """One edge's value."""

    expr: Expr
    leaves: Mapping[Expr, Leaf]
    has_gradient: bool = False
    #: About how many statements a kernel would take for it.
    length: int = 1

    def tensors(self) -> list[Leaf]:
        return [leaf for leaf in self.leaves.values() if isinstance(leaf.data, Tensor)]

    def is_double(self) -> bool:
        """Whether a kernel computes it in float64."""
        return any(leaf.data.dtype is torch.float64 for leaf in self.tensors())

    def with_expr(self, expr: Expr, new: Mapping[Expr, Leaf] = {}) -> Term:
        """The same for an expression that reads some of its leaves, and perhaps `new` ones."""
        leaves = {**self.leaves, **new}
        return self._replace(expr=expr, leaves={node: leaves[node] for node in walk([expr]) if node.op is read})


class _State(threading.local):
    def __init__(self) -> None:
        self.slots = itertools.count()
        self.borrowed: weakref.WeakSet[Leaf] = weakref.WeakSet()


_state = _State()


def restart_slots() -> None:
    """To be called when no term is in use. Equal code then builds equal expressions, whose plans are kept."""
    _state.slots = itertools.count()


def of_leaf(leaf: Leaf, rows: int, shape: Shape, kind: int = REAL) -> Term:
    has_gradient = getattr(leaf.data, "requires_grad", False)
    if _is_traced():  # an outer transform, or a later use of an exported program, may ask for any derivative
        shape, has_gradient = tuple(map(int, shape)), isinstance(leaf.data, Tensor) and leaf.data.is_floating_point()
    node = read(next(_state.slots), rows, kind, tuple(shape))
    return Term(node, {node: leaf}, has_gradient)


def _is_traced() -> bool:
    return current.scope is not None and current.scope.is_traced


def combined(build: Callable[..., Expr], *terms: Term, length: int = 1) -> Term:
    """`build` of the terms' expressions."""
    expr = build(*[term.expr for term in terms])
    leaves: dict[Expr, Leaf] = {}
    has_gradient = False
    for term in terms:
        leaves |= term.leaves
        has_gradient |= term.has_gradient
        length += term.length
    return Term(expr, leaves, has_gradient and not getattr(expr.op, "is_test", False), length)


def detached(term: Term) -> Term:
    return combined(ops.stop_gradient, term)._replace(has_gradient=False) if term.has_gradient else term


@functools.lru_cache(maxsize=4096)
def cut_off(exprs: tuple[Expr, ...]) -> frozenset[Expr]:
    """The nodes that are read only through a `detach` or a comparison.

    Autograd must not link a result to them: backward would visit their history, and free what it saved.
    """
    reached = walk(exprs, lambda node: node.op is not ops.stop_gradient and not getattr(node.op, "is_test", False))
    return frozenset(walk(exprs)).difference(reached)


def rounded(term: Term, dtype: torch.dtype) -> Term:
    """Kernels compute in float32. Rounding where PyTorch would gives all readers of a half the same bits."""
    return combined(ROUNDINGS[dtype], term) if dtype in ROUNDINGS else term


def gather(table: Tensor, end: End, is_all_read: bool = False) -> Term:
    """`table` must be private."""
    leaf = Leaf(table)
    leaf.is_all_read = is_all_read
    return combined(lookup, of_leaf(leaf, TABLE, table.shape[1:]), of_leaf(Leaf(end), EDGE, (), PLACE), length=-1)


def edge(rows: Tensor) -> Term:
    """NumPy can write to a tensor that shares its memory at any time, unseen, so such a tensor is copied."""
    if _is_traced():
        return of_leaf(Leaf(rows.clone()), EDGE, rows.shape[1:])  # a compiler drops the copy unless it is needed
    leaf = borrowed(rows)
    if not rows.untyped_storage().resizable():
        _give_copy(leaf)
    return of_leaf(leaf, EDGE, rows.shape[1:])


def borrowed(rows: Tensor) -> Leaf:
    leaf = Leaf(rows)
    leaf.version = _context.version(rows)
    _state.borrowed.add(leaf)
    return leaf


def shared(value: Tensor) -> Term:
    """`value` must be private."""
    return of_leaf(Leaf(value), ONE, value.shape)


def number(value: float) -> Term:
    """A number is an input of the kernel, so that a new one compiles nothing."""
    is_plain = isinstance(value, int) and value in (0, 1)
    return Term(constant(float(value)), {}) if is_plain else of_leaf(Leaf(torch.sym_float(value)), ONE, ())


def before_write(target: Tensor) -> None:
    """Gives its own copy to every expression that reads the memory of `target`."""
    contents.before_write(target)
    if (scope := current.scope) and (scope.opaque or scope.origins) and not target.is_floating_point():
        memory = _context.memory(_modes.innermost(target))
        scope.opaque = {key: end for key, end in scope.opaque.items() if key[0][0] is not memory}
        for copy, origin in list(scope.origins.items()):
            if any(_context.memory(_modes.innermost(x)) is memory for x in (copy, origin.source)):
                del scope.origins[copy]
    if _state.borrowed and (memory := _context.memory(target)) is not None:
        for leaf in [leaf for leaf in _state.borrowed if _context.memory(leaf.data) is memory]:
            _give_copy(leaf)


def _give_copy(leaf: Leaf) -> None:
    with _context.recording(leaf.data.requires_grad):
        leaf.data, leaf.version = leaf.current().clone(), None
    _state.borrowed.discard(leaf)


_as_lookup = functools.lru_cache(maxsize=4096)(as_lookup)


def end_of(term: Term) -> End | None:
    """What `term` is gathered by, if it only moves the elements of one gather."""
    row = _as_lookup(term.expr)
    return term.leaves[row.args[1]].data if row else None


def table_of(term: Term, is_guarded: bool = False) -> Tensor:
    """The table of such a term. If `is_guarded`, a function can be applied to all of its rows."""
    view, index = _as_lookup(term.expr).args  # type: ignore[union-attr]
    (leaf,) = (term.leaves[node] for node in walk([view]) if node.op is read)
    table = _rows_in_use(leaf, term.leaves[index].data) if is_guarded else leaf.data
    return table if view.op is read else _by_library(view, lambda _: table)


def _rows_in_use(table: Leaf, end: End) -> Tensor:
    """An edge's row stands in for each unread one, whose gradient of 0 times an infinite or NaN slope would be NaN."""
    return table.data if table.is_all_read or not torch.is_grad_enabled() else end.by.with_stand_ins(table.data)


def with_tables_computed(term: Term) -> Term:
    """Computes the products that the compiler has moved to a table, once for all the launches that will read them."""
    new: dict[Expr, Leaf] = {}
    gathers = {}
    for node in _gathers_of_products(term.expr):
        end = term.leaves[node.args[1]].data

        def data_of(x: Expr, end: End = end) -> Tensor:
            leaf = term.leaves[x]
            return _rows_in_use(leaf, end) if x.rows == TABLE else leaf.data

        table = gather(_by_library(node.args[0], data_of), end, is_all_read=True)
        gathers[node] = table.expr
        new |= table.leaves
    return term.with_expr(substitute([term.expr], gathers)[0], new) if gathers else term


@functools.lru_cache(maxsize=4096)
def _gathers_of_products(expr: Expr) -> list[Expr]:
    nodes = walk([expr], lambda node: node.op is not lookup)
    return [node for node in nodes if node.op is lookup and node.args[0].op is not read]


@functools.lru_cache(maxsize=4096)
def _library_call(table: Expr) -> LibraryCall:
    return LibraryCall(store(table, TABLE))


def _by_library(table: Expr, data_of: Callable[[Expr], Tensor]) -> Tensor:
    """A view of a table, or its product in at least float32."""
    call = _library_call(table)
    arrays = [as_operand(data_of(node), node) for node in call.inputs]
    xp = library_of(arrays[0])
    dtype = "float64" if any(x.dtype is torch.float64 for x in arrays) else "float32"
    with xp.own_precision():
        return call.value(Context(xp, None, dtype), arrays).squeeze(1)  # type: ignore[arg-type]


def as_operand(data: Tensor, node: Expr) -> Tensor:
    """`[rows, 1, size]`, as plans take it."""
    return data.reshape(1 if node.rows == ONE else data.shape[0], 1, math.prod(node.shape))
