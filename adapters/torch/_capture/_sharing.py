"""Decides what a launch stores of the values that other lazy tensors still read.

Any kernel gives an elementwise value the same bits, so most values are simply computed again. Two kinds are stored: a
wide product, which is costly, and a sum within an edge, whose last bits may differ from kernel to kernel.
"""

from __future__ import annotations

import functools
import threading
import weakref
from collections.abc import Iterable, Sequence
from typing import Any

import torch
from torch import Tensor

from gnnops._compiler.expr import operations as ops
from gnnops._compiler.expr import shapes
from gnnops._compiler.expr.contractions import contraction
from gnnops._compiler.expr.leaves import lookup, read
from gnnops._compiler.expr.nodes import Expr, substitute, transform, walk
from gnnops._compiler.expr.products import matmul
from gnnops._compiler.rewrite import linear_maps
from gnnops._operators.declarations import EDGE

from .. import _device
from . import _context, _launch, _state, _terms
from ._launch import Edges, Goal
from ._terms import Term

#: Up to this many elements, a costly value is stored in case it is read again. A larger one is stored only once it is.
MOST_SPARE_ELEMENTS = 2**25
#: Above this many entries, multiplying by a matrix again in backward takes longer than storing the product.
_LARGEST_REPEATED = 2**16
#: The same for a filter, which training on forces would compute three more times.
_LARGEST_FILTER = 2**13
#: A goal's rows, and the term by which other lazy tensors now read them, if any do.
_Result = tuple[Tensor, Term | None]


class _Pending(threading.local):
    def __init__(self) -> None:
        #: The lazy tensors that have not been computed, by their ids.
        self.lazies: weakref.WeakValueDictionary[int, Any] = weakref.WeakValueDictionary()
        #: The wide products that a kernel has computed for one of them.
        self.launched: set[Expr] = set()


pending = _Pending()


def start_expression() -> None:
    """To be called before the first term of a new lazy tensor is made."""
    if not pending.lazies:
        pending.launched.clear()
        _terms.restart_slots()


def _may_differ(node: Expr, on_gpu: bool) -> bool:
    """A CPU adds up a product in one order wherever it runs. A GPU's library chooses its own."""
    is_product = node.op is matmul and node.rows == EDGE
    return node.op in (shapes.SUM, contraction) or (is_product and (on_gpu or node.shape[-1] == 1))


@functools.lru_cache(maxsize=4096)
def _notable(exprs: tuple[Expr, ...], on_gpu: bool) -> tuple[list[Expr], frozenset[Expr], frozenset[Expr]]:
    """The nodes that a kernel will compute for each edge; and among them the costly ones, and those that may differ."""
    # A contraction's arguments are not looked into. They are far narrower than its result, or cheap to compute.
    nodes = walk(transform(exprs, linear_maps.after_sum), lambda node: node.op is not contraction)
    nodes = [node for node in nodes if node.rows == EDGE]
    costly, differing = (
        frozenset(x for x in nodes if test(x, on_gpu)) for test in (linear_maps.is_costly, _may_differ)
    )
    return nodes, costly, differing


@functools.lru_cache(maxsize=4096)
def _joining(exprs: tuple[Expr, ...]) -> frozenset[Expr]:
    """The nodes in which two stored arrays of their own width first meet, as in a residual for each edge."""
    arrays: dict[Expr, frozenset[Expr]] = {}
    for node in _notable(exprs, False)[0]:
        below = (arrays.get(arg, ()) for arg in node.args if arg.size == node.size and node.op is not matmul)
        arrays[node] = frozenset([node] if node.op is read else ()).union(*below)
    joined = {node for node, found in arrays.items() if len(found) > 1}
    return frozenset(node for node in joined if node.size > linear_maps.NARROW and joined.isdisjoint(node.args))


def is_reproducible(term: Term, edges: Edges) -> bool:
    """Whether every kernel gives `term` the same bits."""
    return not _notable((term.expr,), _device.name_of(edges.device) != "cpu")[2]


def _is_spare(node: Expr, edges: Edges) -> bool:
    count = edges.size if type(edges.size) is int else _state.scope().example(edges.size)
    return node.size * count <= MOST_SPARE_ELEMENTS


def _worth_storing(exprs: tuple[Expr, ...], edges: Edges, shows_bits: bool) -> dict[Expr, list[Any]]:
    """The values that this launch should store, each with the lazy tensors that read it.

    Each costly node is covered by storing the first value, from that node on, that another lazy tensor reads. With
    `shows_bits`, so is each node whose bits may differ.
    """
    nodes, costly, differing = _notable(exprs, _device.name_of(edges.device) != "cpu")
    fitting = {x for x in costly if x in pending.launched or _is_spare(x, edges)}
    # A map of stored edge features is not stored for the sake of a narrower result, such as attention's scores.
    # It is usually read only once more.
    widest = max(x.size for x in exprs)
    fitting -= {x for x in costly - pending.launched if x.size > widest and shapes.unshaped(x.args[0]).op is read}
    fitting |= _joining(exprs) & pending.launched
    uncovered = fitting | differing if shows_bits else fitting
    if not uncovered:
        return {}
    inside, readers = set(nodes), dict[Expr, list[Any]]()
    for lazy in list(pending.lazies.values()):
        for node in walk([lazy.term.expr], lambda node: node not in inside):
            if node in inside:
                readers.setdefault(node, []).append(lazy)
    # If both a map and a sum that contains it are shared, store the sum: later code is likelier to read that.
    for node in nodes:
        if (total := ops.unrounded(node)).op is ops.add and node in readers and not (shows_bits and differing):
            readers = {x: lazies for x, lazies in readers.items() if x not in total.args}
    found = {}
    for node in nodes:
        if node in uncovered or not uncovered.isdisjoint(node.args):
            if node in readers:
                found[node] = readers[node]
                uncovered.discard(node)
            else:
                uncovered.add(node)
    return found


def run(goals: Sequence[Goal], term: Term, edges: Edges, shows_bits: bool) -> list[Tensor]:
    """Launches the goals, which read the leaves of `term`, and gives shared values to the other lazy tensors.

    With `shows_bits`, the user will see single values of an edge, and may compare them with what is computed later.
    """
    return [rows for rows, _ in _run(goals, term, edges, shows_bits)]


def _run(goals: Sequence[Goal], term: Term, edges: Edges, shows_bits: bool) -> list[_Result]:
    exprs = tuple(goal.expr for goal in goals)
    for product in _repeated_products(exprs):
        if product.args[1].size > _LARGEST_REPEATED or _is_filter(product, term, edges):
            note_stored("a large linear map follows a function of the whole edge", product.size)
            return _run_after_storing(product, goals, term, edges, shows_bits)
    stored = _worth_storing(exprs, edges, shows_bits)
    # The results of one launch share one node of autograd's graph. A value that the goals detach needs its own.
    for node, readers in stored.items():
        if node in _terms.cut_off(exprs) and any(lazy.has_history() for lazy in readers):
            return _run_after_storing(node, goals, term, edges, shows_bits)
    pending.launched |= _notable(exprs, _device.name_of(edges.device) != "cpu")[1] | _joining(exprs)
    if not stored:
        return [(rows, None) for rows in _launch.run(goals, term.leaves, edges)]
    types = {lazy.term.expr: lazy.dtype for readers in stored.values() for lazy in readers}
    wide = torch.float64 if term.is_double() else torch.float32
    asked = {goal.expr: goal for goal in goals if goal.rows == EDGE}
    extras = {
        x: Goal(x, EDGE, types[x] if types.get(x) in _terms.ROUNDINGS else wide) for x in stored if x not in asked
    }
    is_recorded = torch.is_grad_enabled()
    with _context.recording(any(lazy.has_history() for readers in stored.values() for lazy in readers)):
        made = _launch.run([*goals, *extras.values()], term.leaves, edges)
    values = dict(zip((goal.expr for goal in (*goals, *extras.values())), made))
    terms = _hand_out({node: values[node] for node in stored}, extras.keys())
    return [(x if is_recorded else x.detach(), terms.get(goal.expr)) for goal, x in zip(goals, made)]


@functools.lru_cache(maxsize=4096)
def _repeated_products(exprs: tuple[Expr, ...]) -> list[Expr]:
    """The products by large matrices that backward would have to compute again, in order."""
    nodes = _notable(exprs, False)[0]
    sums = (ops.add, ops.add_parts, shapes.RESHAPE, *ops.ROUNDINGS.values())
    read_again = set(walk([arg for node in nodes if node.op not in sums for arg in node.args]))
    return [x for x in nodes if x.op is matmul and x.args[1].size > _LARGEST_FILTER and x in read_again]


def _is_filter(product: Expr, term: Term, edges: Edges) -> bool:
    """Whether it is a network's map of the edges' own narrow features, which have gradients, as distances do."""
    features = _narrow_features(product.args[0]) if torch.is_grad_enabled() else []
    return any(term.leaves[node].data.requires_grad for node in features) and _is_spare(product, edges)


@functools.lru_cache(maxsize=4096)
def _narrow_features(x: Expr) -> list[Expr]:
    """The arrays for each edge that `x` reads, if it gathers nothing and is at least twice as wide as each."""
    below = walk([x])
    features = [node for node in below if node.op is read and node.rows == EDGE]
    is_narrow = all(2 * node.size <= x.size for node in features)
    return features if is_narrow and not any(node.op is lookup for node in below) else []


def _run_after_storing(node: Expr, goals: Sequence[Goal], term: Term, edges: Edges, shows_bits: bool) -> list[_Result]:
    """`_run`, with a launch for `node` alone ahead of it.

    The goals read it through the same term as the lazy tensors do, so that what follows it is still shared.
    """
    goal = Goal(node, EDGE, torch.float64 if term.is_double() else torch.float32)
    with _context.recording(any(leaf.data.requires_grad for leaf in term.tensors())):
        ((rows, stored),) = _run([goal], term, edges, False)
    stored = stored or _hand_out({node: rows}, ())[node]
    stored.leaves[stored.expr].is_private = True
    exprs = substitute([goal.expr for goal in goals], {node: stored.expr})
    goals = [goal._replace(expr=expr) for goal, expr in zip(goals, exprs)]
    return _run(goals, term._replace(leaves={**term.leaves, **stored.leaves}), edges, shows_bits)


def _hand_out(values: dict[Expr, Tensor], spare: Iterable[Expr]) -> dict[Expr, Term]:
    """Makes the lazy tensors read these values. Nobody else has those in `spare`."""
    terms = {node: _terms.edge(rows) for node, rows in values.items()}
    leaves = {node: leaf for term in terms.values() for node, leaf in term.leaves.items()}
    for node in spare:
        leaves[terms[node].expr].is_private = True
    for lazy in list(pending.lazies.values()):
        (expr,) = substitute([lazy.term.expr], {node: term.expr for node, term in terms.items()})
        if expr is not lazy.term.expr:
            lazy.term = lazy.term.with_expr(expr, leaves)._replace(length=1 if expr.op is read else lazy.term.length)
    return terms


def note_stored(reason: str, width: int) -> None:
    if _state.current.scope:
        _state.current.scope.note_stored(reason, width)
