"""Divides large contractions among several passes, each of which fits the registers and compiles quickly.

Each pass is an operator of its own, so its derivatives are divided in the same way. The parts have the same
terms as the whole, so only the order of a sum changes, or the place of a factor that is one number.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence

from gnnops._compiler.expr import operations as ops
from gnnops._compiler.expr import shapes
from gnnops._compiler.expr.contractions import Entry, contraction, contractions_in, entries_of
from gnnops._compiler.expr.leaves import constant
from gnnops._compiler.expr.nodes import Expr, transform
from gnnops._compiler.expr.products import in_array, is_view, store
from gnnops._compiler.expr.reductions import sum_of
from gnnops._compiler.rewrite.linear_maps import slice_first
from gnnops._operators.declarations import DST, EDGE, SRC

#: The entries of one pass. Its second derivative takes some twenty statements for each.
_MOST_ENTRIES = 200
#: On a GPU, the cells of a pass's arguments and results that one lane holds. Compiled, not timed: with this many, a
#: second derivative in float64 does not spill.
_MOST_CELLS = 24
_WARP = 32
#: A tensor product's path has at most this many components, up to degree 4. It is cut between its channels.
_PATH_COMPONENTS = 9


def _share(node: Expr, on_gpu: bool) -> float:
    """How much of a pass a contraction fills."""
    share = len(entries_of(node)) / _MOST_ENTRIES
    cells = sum(math.prod(x.shape[:-1]) * math.ceil(x.shape[-1] / _WARP) for x in {node, *node.args} if x.shape[1:])
    gathers = any(arg.rows in (SRC, DST) for arg in node.args)
    return max(share, cells / _MOST_CELLS) if on_gpu and gathers else share


def _shares(roots: Sequence[Expr], on_gpu: bool) -> float:
    return sum(_share(node, on_gpu) for node in contractions_in(roots))


def first_pass(stores: Sequence[Expr], on_gpu: bool) -> list[Expr]:
    """As many of these `store`s as one pass has room for."""
    taken, filled = [], 0.0
    for node in stores:
        share = _shares([node], on_gpu)
        if not (share and filled) or filled + share <= 1:
            taken.append(node)
            filled += share
    return taken


def in_parts(results: Sequence[Expr], on_gpu: bool) -> Sequence[Expr]:
    """The results, with a `store` for each part of a contraction. `first_pass` shares those out."""
    if not contractions_in(results):
        return results

    def stored_apart(node: Expr) -> Expr:
        if node.op is sum_of:
            return _by_parts(lambda x: store(sum_of(node.rows, x), node.rows), node.args[0], constant(1))
        if node.op is store and node.rows == EDGE and _shares([node], on_gpu) > 1:
            return store(_by_parts(lambda x: store(x, EDGE), node.args[0], constant(1)), *node.attr)
        return node

    if _shares(results, on_gpu) > 1:
        results = transform(transform(results, functools.partial(_cut, on_gpu=on_gpu)), _with_own_columns)
    results = transform(results, _with_own_arrays)
    return transform(results, lambda node: stored_apart(node) if contractions_in([node]) else node)


def _cut(node: Expr, on_gpu: bool) -> Expr:
    """Halves a contraction until each part fits a pass."""
    if node.op is not contraction or _share(node, on_gpu) <= 1:
        return node
    entries, components, last = entries_of(node), node.shape[0], len(node.shape) - 1
    if len(entries) <= _MOST_ENTRIES and components <= _PATH_COMPONENTS and last and node.shape[last] > _WARP:
        middle = math.ceil(node.shape[last] / (2 * _WARP)) * _WARP
        halves = [_channels(node, 0, middle), _channels(node, middle, node.shape[last])]
        return shapes.concat([_cut(half, on_gpu) for half in halves], last)
    if components > 1:
        halves = [_components(node, entries, *ends) for ends in ((0, components // 2), (components // 2, components))]
        return shapes.concat([_cut(half, on_gpu) for half in halves], 0)
    if len(entries) > 1:
        halves = [
            _components(node, some, 0, 1) for some in (entries[: len(entries) // 2], entries[len(entries) // 2 :])
        ]
        return ops.add_parts(*(_cut(half, on_gpu) for half in halves))
    return node


def _channels(node: Expr, start: int, stop: int) -> Expr:
    last = len(node.shape) - 1
    args = [shapes.part(x, last, start, 1, stop - start) if x.shape[last] > 1 else x for x in node.args]
    return contraction.node(args, node.attr)


def _components(node: Expr, entries: Sequence[Entry], start: int, stop: int) -> Expr:
    """What these entries add to a range of the components. It reads only the range of each argument that it needs."""
    entries = [entry for entry in entries if start <= entry.component < stop]
    used = {arg: [i for entry in entries for i, x in zip(entry.factors, node.args) if x is arg] for arg in node.args}
    lows = [min(used[arg], default=0) for arg in node.args]
    args = [shapes.part(arg, 0, low, 1, max(used[arg], default=0) + 1 - low) for arg, low in zip(node.args, lows)]
    shifted = [Entry(k - start, tuple(i - low for i, low in zip(factors, lows)), c) for k, factors, c in entries]
    return contraction(stop - start, shifted, args)


def _with_own_columns(node: Expr) -> Expr:
    """A part that reads some of a product's columns multiplies by those alone."""
    if node.op is shapes.SLICE and node.attr[:3:2] == (0, 1) and len(shapes.unshaped(node.args[0]).shape) == 1:
        length = math.prod(node.shape[1:])
        flat = shapes.part(shapes.unshaped(node.args[0]), 0, node.attr[1] * length, 1, node.size)
        return shapes.reshape(slice_first(flat, math.inf), node.shape)
    return slice_first(node, math.inf)


def _with_own_arrays(node: Expr) -> Expr:
    """The array library cuts out and transposes what a part gathers, so that its gradient has no other columns."""
    if node.op is not contraction:
        return node
    return contraction.node(
        [in_array(x, x.rows) if x.rows in (SRC, DST) and is_view(x) else x for x in node.args], node.attr
    )


def _by_parts(linear: Callable[[Expr], Expr], x: Expr, factor: Expr) -> Expr:
    """`linear(x * factor)`, taken of each part that was joined to make `x`. `factor` is one number."""
    if contractions_in([x]):
        if x.op in (shapes.RESHAPE, shapes.TRANSPOSE, shapes.CONCAT, ops.add_parts):
            return x.op.build([_by_parts(linear, arg, factor) for arg in x.args], x.attr)
        for a, b in (x.args, x.args[::-1]) if x.op is ops.mul else ():
            if b.size == 1:
                return shapes.reshape(_by_parts(linear, a, ops.mul(factor, shapes.reshape(b, ()))), x.shape)
    return linear(ops.mul(x, factor))
