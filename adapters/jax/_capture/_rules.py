"""JAX's primitives as the compiler's expressions. An expression is one edge's value, so it lacks the edges' axis."""

from __future__ import annotations

import itertools
import math
import string
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

from gnnops._arrays.dtypes import FLOATS
from gnnops._compiler.expr import axes, functions, shapes
from gnnops._compiler.expr import operations as ops
from gnnops._compiler.expr.leaves import REAL, constant, read
from gnnops._compiler.expr.nodes import Expr
from gnnops._compiler.expr.products import matmul
from gnnops._compiler.schedule.roles import inputs_of
from gnnops._operators.declarations import EDGE, ONE
from gnnops.adapters.jax._capture._steps import JAX_FOLDER, Listing, Step, Value
from gnnops.adapters.jax._internals import source_of_function

#: Any other number is an input of the kernel, so that a new one compiles nothing.
_CONSTANTS = (0, 1, 2, math.inf, -math.inf)


class Declined(Exception):
    """No expression means what this step does."""


def require(condition: object) -> None:
    if not condition:
        raise Declined


class Term(NamedTuple):
    expr: Expr
    #: Of the edges, in the array that it stands for.
    axis: int


class Leaves:
    """The inputs of a program's expressions. Each is a value and the axis of its rows, or an `End`."""

    def __init__(self) -> None:
        self.meanings: dict[Expr, tuple[Value, int | None]] = {}
        self._slots: dict[object, int] = {}

    def slot(self, key: object) -> int:
        return self._slots.setdefault(key, len(self._slots))

    def read_by(self, expr: Expr) -> dict[Expr, tuple[Value, int | None]]:
        return {leaf: self.meanings[leaf] for leaf in inputs_of((expr,))}

    def array(self, value: Value, axis: int | None, rows: int = EDGE) -> Expr:
        """Without an `axis`, all edges share the whole array."""
        leaf = read(self.slot((value, axis, rows)), ONE if axis is None else rows, REAL, without(value.shape, axis))
        self.meanings[leaf] = value, axis
        return leaf

    def operand(self, value: Value, axis: int | None, rows: int = EDGE) -> Expr:
        """The same, but it reads numbers and broadcasts at their own size. An `axis` of length 1 is broadcast."""
        shape = without(value.shape, axis)
        if value.number in _CONSTANTS:
            return shapes.broadcast(constant(value.number or 0), shape)
        if step := value.made_by("broadcast_in_dim"):
            places = list(step.params["broadcast_dimensions"])
            narrow = self.operand(step.inputs[0], places.index(axis) if axis in places else None, rows)
            return _spread(narrow, step, axis)
        if axis is None or not value.shape or value.shape[axis] == 1:
            return shapes.reshape(self.array(value, None), shape)
        return self.array(value, axis, rows)


def without(items: Iterable[int], axis: int | None) -> tuple[int, ...]:
    return tuple(int(item) for at, item in enumerate(items) if at != axis)


def _inner(given: Iterable[int], axis: int) -> list[int]:
    """Axes of an array as those of one edge's value."""
    require(axis not in given)
    return [int(at - (at > axis)) for at in given]


def _spread(x: Expr, step: Step, axis: int | None) -> Expr:
    """`broadcast_in_dim`, where `axis` is the result's."""
    sizes = dict(zip(step.params["broadcast_dimensions"], step.inputs[0].shape))
    shape = step.outputs[0].shape
    padded = shapes.reshape(x, without([sizes.get(at, 1) for at in range(len(shape))], axis))
    return shapes.broadcast(padded, without(shape, axis))


def _largest(x: Expr, inner: Sequence[int]) -> Expr:
    """Ties share the gradient evenly, and NaN wins."""
    top = shapes.LARGEST.build([x], tuple(sorted(inner)))
    wins = ops.where(ops.unequal(x, x), 1, ops.equal(x, top))
    mean = ops.div(shapes.sum_over(ops.where(wins, x, 0), inner), shapes.sum_over(wins, inner))
    return ops.with_gradient_of(ops.where(ops.unequal(mean, mean), mean, top), mean)


_SAME_NAME = "exp expm1 log log1p sqrt rsqrt sin cos tanh erf erfc sign square"
_ELEMENTWISE: dict[str, Callable[..., Expr]] = {
    **{name: ops.FUNCTIONS[name] for name in _SAME_NAME.split()},
    **{row.name: row for row in (ops.add, ops.sub, ops.mul, ops.div, ops.neg, ops.stop_gradient)},
    **dict.fromkeys(("copy", "copy_p", "name", "pvary"), lambda x: x),
    "add_any": ops.add,
    "logistic": ops.sigmoid,
    "max": ops.maximum,
    "min": ops.minimum,
    "pow": functions.power,
    "abs": lambda x: ops.with_gradient_of(ops.absolute(x), ops.where(ops.less(x, 0), ops.neg(x), x)),  # slope 1 at 0
    "lt": ops.less,
    "le": ops.at_most,
    "gt": lambda a, b: ops.less(b, a),
    "ge": lambda a, b: ops.at_most(b, a),
    "eq": ops.equal,
    "ne": ops.unequal,
    "is_finite": lambda x: ops.less(ops.absolute(x), math.inf),
    "and": lambda a, b: ops.where(a, b, 0),
    "or": lambda a, b: ops.where(a, 1, b),
    "not": lambda x: ops.equal(x, 0),
    "select_n": lambda condition, no, yes: ops.where(condition, yes, no),
    "convert_element_type": lambda x: x,
    # JAX's functions that have a `custom_jvp`, by `name_of`.
    "jax.relu": ops.relu,
    "jax.relu6": lambda x: ops.where(ops.at_most(6, x), 6, ops.relu(x)),
    "jax.softplus": lambda x, zero: ops.softplus(x),
}
_REDUCTIONS: dict[str, Callable[[Expr, Sequence[int]], Expr]] = {
    "reduce_sum": shapes.sum_over,
    "reduce_max": _largest,
    "reduce_min": lambda x, inner: ops.neg(_largest(ops.neg(x), inner)),
}
PRODUCTS = ("dot_general", *_REDUCTIONS)
#: These need no rounding to halves.
_EXACT = {"neg", "stop_gradient", "max", "min", "abs", "select_n", "jax.relu", "jax.relu6", "reduce_max", "reduce_min"}


def name_of(step: Step) -> str:
    """The primitive's name, or that of the function which has a `custom_jvp`."""
    if step.name != "custom_jvp_call":
        return step.name
    name, path = source_of_function(step.params["call_jaxpr"])
    name = "softplus" if name == "logaddexp" and step.inputs[-1].number == 0 else name
    # One of JAX's functions that was given another rule has JAX's own rule inside it.
    is_own = path.startswith(JAX_FOLDER) and all(x.name != step.name for x in Listing(step.params["call_jaxpr"]).steps)
    return f"jax.{name}" if is_own and f"jax.{name}" in _ELEMENTWISE else f"custom_jvp {name}"


def terms_of(step: Step, lead: int, axis: int, leaves: Leaves) -> list[Term]:
    """The step's results, where `axis` of the input at `lead` holds the edges. Raises `Declined`."""
    name, (result, *_) = name_of(step), step.outputs
    require(result.dtype in (*FLOATS, "bool"))
    if name == "dot_general":
        expr, axis = _dot(step, lead, axis, leaves)
    elif name in _MOVES:
        return _MOVES[name](step, axis, *(leaves.operand(x, axis) for x in step.inputs))
    elif name in _REDUCTIONS:
        reduced = _REDUCTIONS[name](leaves.operand(step.inputs[0], axis), _inner(step.params["axes"], axis))
        axis -= sum(at < axis for at in step.params["axes"])
        expr = shapes.reshape(reduced, without(result.shape, axis))
    else:
        expr = _elementwise(step, name, [leaves.operand(x, axis) for x in step.inputs])
    return [Term(expr if name in _EXACT else rounded(expr, result.dtype), int(axis))]


def rounded(x: Expr, dtype: str) -> Expr:
    """Kernels compute in float32. Rounding where JAX would gives all readers of a half the same bits."""
    return ops.ROUNDINGS[dtype](x) if dtype in ops.ROUNDINGS else x


def _elementwise(step: Step, name: str, args: Sequence[Expr]) -> Expr:
    if name == "integer_pow":
        exponent = step.params["y"]
        return functions.power(args[0], exponent if functions.is_written_out(exponent) else constant(exponent))
    if name == "convert_element_type" and step.outputs[0].dtype == "bool":
        return ops.unequal(args[0], 0)
    require(name in _ELEMENTWISE and (name != "select_n" or step.inputs[0].dtype == "bool"))
    require(step.inputs[0].dtype != "bool" or name not in ("add", "sub"))
    return _ELEMENTWISE[name](*args)


def _dot(step: Step, lead: int, axis: int, leaves: Leaves) -> Term:
    summed, batched = step.params["dimension_numbers"]
    fresh = iter(string.ascii_letters)
    letters = [list(itertools.islice(fresh, len(x.shape))) for x in step.inputs]
    for left, right in (*zip(*summed), *zip(*batched)):
        letters[1][right] = letters[0][left]
    free = [[letter for letter in letters[side] if letter not in letters[1 - side]] for side in (0, 1)]
    output, edge = "".join([*(letters[0][at] for at in batched[0]), *free[0], *free[1]]), letters[lead][axis]
    require(edge in output and step.outputs[0].dtype != "bool")
    own, theirs = ("".join(letters[side]).replace(edge, "") for side in (lead, 1 - lead))
    x, other, inner = leaves.operand(step.inputs[lead], axis), step.inputs[1 - lead], output.replace(edge, "")
    if batched[0]:
        y = leaves.operand(other, letters[1 - lead].index(edge) if edge in letters[1 - lead] else None)
        return Term(axes.einsum([own, theirs], inner, x, y), output.index(edge))
    # One matrix for all edges, however many axes it has on either side.
    sizes = dict(zip(own + theirs, (*x.shape, *other.shape)))
    common, new = "".join(letter for letter in own if letter in theirs), "".join(free[1 - lead])
    kept, depth = "".join(free[lead]).replace(edge, ""), math.prod(sizes[letter] for letter in common)
    rows = shapes.reshape(axes.einsum([own], kept + common, x), (*map(sizes.__getitem__, kept), depth))
    matrix = axes.einsum([theirs], common + new, leaves.array(other, None))
    product = matmul(rows, shapes.reshape(matrix, (depth, matrix.size // depth)))
    product = shapes.reshape(product, [sizes[letter] for letter in kept + new])
    return Term(axes.einsum([kept + new], inner, product), output.index(edge))


def _broadcast(step: Step, axis: int, x: Expr) -> list[Term]:
    axis = int(step.params["broadcast_dimensions"][axis])
    return [Term(_spread(x, step, axis), axis)]


def _reshape(step: Step, axis: int, *args: Expr) -> list[Term]:
    """The edges must keep an axis of their own."""
    old, new = step.inputs[0].shape, step.outputs[0].shape
    places = [at for at, size in enumerate(new) if (math.prod(new[:at]), size) == (math.prod(old[:axis]), old[axis])]
    require(places and not (step.name == "reshape" and step.params["dimensions"]))
    return [Term(shapes.reshape(args[0], without(new, places[0])), places[0])]


def _transpose(step: Step, axis: int, x: Expr) -> list[Term]:
    order = list(step.params["permutation"])
    return [Term(shapes.transpose(x, _inner([at for at in order if at != axis], axis)), order.index(axis))]


def _slice(step: Step, axis: int, x: Expr) -> list[Term]:
    old, new = step.inputs[0].shape, step.outputs[0].shape
    require(new[axis] == old[axis])
    bounds = step.params["start_indices"], step.params["strides"] or [1] * len(old), new
    for at, (start, stride, count) in enumerate(zip(*(without(bound, axis) for bound in bounds))):
        x = shapes.part(x, at, start, stride, count)
    return [Term(x, axis)]


def _split(step: Step, axis: int, x: Expr) -> list[Term]:
    (inner,), sizes = _inner([step.params["axis"]], axis), list(map(int, step.params["sizes"]))
    starts = itertools.accumulate([0, *sizes])
    return [Term(shapes.part(x, inner, start, 1, size), axis) for start, size in zip(starts, sizes)]


def _concatenate(step: Step, axis: int, *parts: Expr) -> list[Term]:
    return [Term(shapes.concat([x for x in parts if x.size], *_inner([step.params["dimension"]], axis)), axis)]


def _stack(step: Step, axis: int, *parts: Expr) -> list[Term]:
    axis += step.params["axis"] <= axis
    (inner,) = _inner([step.params["axis"]], axis)
    return [
        Term(shapes.concat([shapes.reshape(x, (*x.shape[:inner], 1, *x.shape[inner:])) for x in parts], inner), axis)
    ]


_MOVES: dict[str, Callable[..., list[Term]]] = {
    "broadcast_in_dim": _broadcast,
    "reshape": _reshape,
    "squeeze": _reshape,
    "transpose": _transpose,
    "slice": _slice,
    "split": _split,
    "concatenate": _concatenate,
    "stack": _stack,
}
