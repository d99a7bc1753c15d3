"""Functions that need no `Graph`: reductions by an index or by runs, and dropout."""

from __future__ import annotations

import math
from typing import Any

from gnnops._arrays.arrays import Array
from gnnops._graph.constructors import rows_of
from gnnops._graph.reductions import REDUCTIONS, one_head, reduced, reduction
from gnnops._operators.base import Library
from gnnops._operators.dropout import Dropout
from gnnops._operators.reduce import Reduce
from gnnops._operators.softmax import Softmax
from gnnops._runtime import checks
from gnnops._runtime.entry import entry
from gnnops._structure.structure import Structure
from gnnops._structure.topology import IndexRangeError, Topology


def _arguments(
    values: Array, name: str, index: Array, reduce: str, return_arg: bool, initial: float | None, validate: bool
) -> tuple[Library, Array, Array, Reduce | Softmax]:
    checks.choice("reduce", reduce, (*REDUCTIONS, "logsumexp"))
    checks.flags(validate=validate)
    checks.given(values=values, **{name: index})
    xp, (values, index) = checks.arrays(None, {"values": values, name: checks.listed_beside(index, "values", values)})
    dtype, _ = checks.features(xp, {"values": values}, reduce)
    checks.shape("values", values, "[rows, ...]", None, ...)
    op = reduction(reduce, return_arg, initial, dtype)  # refuses both options beside a log-sum-exp
    return xp, values, index, Softmax(log=True) if reduce == "logsumexp" else op


def _reduce(xp: Library, op: Reduce | Softmax, groups: Structure, values: Array) -> Array:
    tail = tuple(values.shape[1:])
    if isinstance(op, Softmax):
        return xp.reshape(op(xp, groups, scores=one_head(xp, values)), (groups.num_dst, *tail))
    return reduced(xp, op, groups, tail, None, None, one_head(xp, values), None)


@entry
def scatter(
    values: Array,
    index: Array,
    size: int | None = None,
    *,
    reduce: str = "sum",
    return_arg: bool = False,
    strategy: str = "gar",
    validate: bool = True,
    initial: float | None = None,
) -> Array:
    """`out[i] = reduce(values[e])` over the rows `e` with `index[e] == i`, in any order.

    Args:
        values: `[E, ...]`. Sum, max and min also take int32 and int64, exactly.
        size: the number of groups. By default the largest index plus 1.
        reduce: "sum", "mean", "max", "min" (0 for an empty group) or "logsumexp" (-inf for one).
        return_arg: also return the winning row of a max or min: the earliest on a tie, -1 in an empty group.
        initial: as in `spmm`.
        strategy, validate: as in `Graph`.
    """
    xp, values, index, op = _arguments(values, "index", index, reduce, return_arg, initial, validate)
    checks.choice("strategy", strategy, ("gar", "gas"))
    checks.indices(xp, "index", index)
    checks.shape("index", index, "[rows of values]", values.shape[0])
    size = None if size is None else checks.count("size", size)
    try:
        groups = xp.structure(None, index, 1, size, strategy == "gas", bool(validate))
    except IndexRangeError as error:
        raise IndexRangeError("index", error.found, error.count) from None
    return _reduce(xp, op, groups, values)


@entry
def segment_reduce(
    values: Array,
    indptr: Array,
    *,
    reduce: str = "sum",
    return_arg: bool = False,
    validate: bool = True,
    initial: float | None = None,
) -> Array:
    """`out[i] = reduce(values[indptr[i]:indptr[i + 1]])`: pooling, with a batch's `node_ptr`.

    Args:
        indptr: starts at 0, never decreases, and ends at `len(values)`.
        reduce, return_arg, initial: as in `scatter`.
        validate: False skips the check of `indptr` and its wait for the device. Rows outside it are dropped.
    """
    xp, values, indptr, op = _arguments(values, "indptr", indptr, reduce, return_arg, initial, validate)
    index = rows_of(xp.base, indptr, values.shape[0], validate)
    groups = xp.structure(None, index, 1, indptr.shape[0] - 1, False, False)
    if validate and isinstance(groups, Topology):
        groups.edges.is_in_order = True
    return _reduce(xp, op, groups, values)


@entry
def dropout(x: Array, p: float, *, seed: Any = None) -> tuple[Array, Array]:
    """`(result, mask)`: each entry is zeroed with probability `p`, and the others are divided by `1 - p`.

    `mask` is True where an entry is kept. It is a pure function of the seed and the entry's position.

    Args:
        seed: an int, a one-element array or a JAX key. By default it comes from the array library's generator.
    """
    xp, (x,) = checks.arrays(None, {"x": x})
    checks.features(xp, {"x": x})
    p, shape = checks.number("p", p, 0, 1), tuple(x.shape)
    seed = checks.seed(xp, 0 if seed is None and p == 0 else seed)
    out, mask = xp.apply(Dropout(p, mask=True), None, xp.reshape(x, (math.prod(shape), 1)), seed)
    return xp.reshape(out, shape), xp.base.reshape(mask, shape)
