"""Rules for elementwise operations on lazy tensors."""

import functools
import inspect
import math
import operator
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from gnnops._arrays.dtypes import rounded
from gnnops._compiler.expr import functions, shapes
from gnnops._compiler.expr import operations as ops
from gnnops._compiler.expr.leaves import read as read_array
from gnnops._compiler.expr.nodes import Expr, Shape
from gnnops._operators.declarations import ONE

from ... import _modes
from ..._compile.sizes import NUMBER, is_certain
from .. import _state, _terms
from .._expansions import unexpanded
from .._frame import Frame
from .._index import End, end_by
from .._lazy import Lazy, assign, computed, is_pending, make, pending, read
from .._rules import RULES, Declined, name_of, require, rule
from .._terms import Term
from ._relu import relu

#: An operation on two lazy tensors of up to this width is not fused. Such values are a few heads' scores, or
#: coordinates, whose difference is often passed to `autograd.grad`.
_NARROW = 3
#: A kernel writes a statement for each row of a value that it broadcasts. This many still compile quickly.
_MOST_ROWS = 64
#: The most rows of a table that holds the sums of two small ones.
_MOST_PAIRS = 1024


def ordinary(value: Any) -> Tensor:
    """A tensor that is not pending, as kernels can read it. Declines any other value."""
    require(isinstance(value, Tensor) and not is_pending(value))
    tensor = value
    if isinstance(value, Lazy):
        tensor = computed(value, _state.reason_for("an operation") if value.value is None else "")
    is_readable = _modes.is_plain(tensor) if _state.scope().is_traced else _modes.is_direct((tensor,))
    require(is_readable and tensor.layout is torch.strided and not tensor.is_complex())
    return tensor


def rows_by_position(kept: Sequence[int], frame: Frame, device: torch.device) -> End:
    """For each edge, its place among the edges' axes that are `kept`; the others have length 1 there."""
    known, key = _state.scope().positions, str((tuple(kept), frame.edges, device))
    if key not in known:
        places = torch.arange(math.prod(kept), device=device).view(*kept).expand(frame.edges)
        known[key] = end_by(places.reshape(-1), math.prod(kept))
    return known[key]


def operand(value: Any, frame: Frame, ndim: int, device: torch.device) -> tuple[Term, Any]:
    """A tensor's term when it is broadcast to `ndim` axes, and its like with no edges."""
    if is_pending(value):
        require(value.frame.shifted(ndim - value.ndim) == frame)
        pad = functools.partial(shapes.with_axes, count=ndim - len(frame.edges))
        return _terms.combined(pad, value.term, length=0), value.empty()
    tensor = ordinary(value)
    require(tensor.device == device or not tensor.ndim)
    new_axes = ndim - tensor.ndim
    padded = tensor[(None,) * new_axes] if new_axes else tensor
    sizes = padded.shape[frame.axis : frame.axes.stop]
    require(all(is_certain(size == 1) or size == count for size, count in zip(sizes, frame.edges)))
    like = padded.new_empty(frame.around(frame.inner(padded.shape), [0] * len(frame.edges)))
    is_narrow = math.prod(frame.inner(padded.shape)) <= _NARROW
    rows = padded
    if not (is_narrow and tensor.requires_grad):
        rows = unexpanded(tensor, [axis - new_axes for axis in frame.axes if axis >= new_axes])
        rows = rows[(None,) * new_axes] if new_axes else rows
    kept = tuple(rows.shape[axis] for axis in frame.axes)
    if is_certain(math.prod(kept) == 1):
        return _terms.shared(frame.rows_of(rows)[0].to(device, copy=True)), like if tensor.ndim else tensor
    if kept == frame.edges or is_narrow:
        return _terms.edge(frame.rows_of(rows.expand(frame.around(frame.inner(rows.shape), frame.edges)))), like
    return _terms.gather(frame.rows_of(rows).clone(), rows_by_position(kept, frame, device), True), like


def runs_on_nodes(*terms: Term, dtype: torch.dtype) -> bool:
    """Whether a function of these terms can be applied to their tables, ahead of one gather.

    Not in float16, where a node's summed gradient could overflow before the function shrinks it.
    """
    ends = {_terms.end_of(term) for term in terms if term.expr.rows != ONE}
    return len(ends) == 1 and None not in ends and not (dtype is torch.float16 and any(t.has_gradient for t in terms))


def on_nodes(function: Callable[..., Tensor], frame: Frame, *operands: Term | Any) -> tuple[Term, Tensor]:
    """PyTorch's own `function` of the tables, and the gather from it. It has the bits of the user's code."""
    end = next(end for x in operands if isinstance(x, Term) and (end := _terms.end_of(x)))

    def tensor(term: Term) -> Tensor:
        rows = _terms.table_of(term, is_guarded=True) if term.expr.rows != ONE else term.leaves[term.expr].data[None]
        return frame.tensor_of(rows, [rows.shape[0], *[1] * (len(frame.edges) - 1)])

    table = frame.rows_of(function(*[tensor(x) if isinstance(x, Term) else x for x in operands]))
    return _terms.gather(table, end, is_all_read=True), table


def derived(term: Term, dtype: torch.dtype, frame: Frame, *inputs: Lazy) -> Lazy:
    """A new lazy tensor that is computed from `inputs`."""
    result = make(term, dtype, frame, inputs[0].device)
    for lazy in inputs:
        read(lazy)
    return result


def of_each_row(lazy: Any, function: Callable[[Tensor], Tensor]) -> Lazy:
    """Any function of one edge's value, for a tensor that is only a gather. Declines any other."""
    require(_terms.end_of(pending(lazy).term) and lazy.permuted is None)
    term, table = on_nodes(function, lazy.frame, lazy.term)
    return derived(term, table.dtype, lazy.frame, lazy)


def like_result(function: Callable[..., Tensor], *likes: Any) -> Tensor:
    try:
        with torch.no_grad():
            return function(*likes)
    except (RuntimeError, TypeError):
        raise Declined from None  # so that the user gets PyTorch's own error


def rows_written_out(shape: Sequence[int]) -> int:
    """How many statements a kernel takes to broadcast to this shape, or to sum along it. Declines too many."""
    rows = math.prod(shape) // max(*shape, 1, 1)
    require(rows <= _MOST_ROWS)
    return rows


def record(
    function: Callable[..., Tensor], build: Callable[..., Expr], operands: Sequence[Any], target: Any = None
) -> Lazy:
    """An elementwise `function` of PyTorch's, whose expression `build` makes: a new tensor, or in `target`."""
    lazies = [value for value in operands if is_pending(value)]
    require(all(lazy.permuted is None for lazy in lazies))
    require(any(shapes.unshaped(lazy.term.expr).op is not read_array for lazy in lazies))  # stored values gain nothing
    if target is not None:
        # Views must see the write, and one without gradients leaves the earlier derivative in force.
        require(not (pending(target).views or target.origin) and (torch.is_grad_enabled() or target.link is None))
    lead = lazies[0]
    ndim = max(value.ndim for value in operands if isinstance(value, Tensor))
    frame = lead.frame.shifted(ndim - lead.ndim)
    given = [(x, x) if isinstance(x, NUMBER) else operand(x, frame, ndim, lead.device) for x in operands]
    like = like_result(function, *[like for _, like in given])
    shape, terms = frame.inner(like.shape), [x for x, _ in given if isinstance(x, Term)]
    require(like.is_floating_point() or (like.dtype is torch.bool and build in _TESTS))
    require(target is None or (shape, like.dtype) == (target.term.expr.shape, target.dtype))
    # A table that is narrowed to halves would round each node's summed gradient, which may even overflow.
    is_narrowed = like.dtype in _terms.ROUNDINGS and any(x.dtype != like.dtype and x.term.has_gradient for x in lazies)
    if runs_on_nodes(*terms, dtype=lead.dtype) and not is_narrowed:
        term, _ = on_nodes(function, frame, *[x if _has_axes(like) else like for x, like in given])
    elif function is operator.add and (pairs := _sum_of_small_tables(terms)):
        term = pairs
    else:
        require(math.prod(shape) > _NARROW or len({id(lazy) for lazy in lazies}) == 1)
        term = _in_kernel(build, given, lazies, like.dtype, shape)
    result = derived(term, like.dtype, frame, *lazies)
    return result if target is None else assign(target, result.term)


def _has_axes(like: Any) -> bool:
    return isinstance(like, Tensor) and like.ndim > 0


def _in_kernel(
    build: Callable[..., Expr], given: Sequence[tuple[Any, Any]], lazies: Sequence[Lazy], dtype: Any, shape: Shape
) -> Term:
    floats = [like.dtype for _, like in given if _has_axes(like) and like.is_floating_point()]
    common = functools.reduce(torch.promote_types, floats or [torch.float32]) if dtype is torch.bool else dtype

    def term_of(x: Any, like: Any) -> Term:
        if isinstance(like, Tensor) and not like.ndim and like.dtype != common:
            return _terms.shared(like.to(lazies[0].device, common))
        if isinstance(x, Term):
            return x
        is_rounded = build in _TESTS and common in _terms.ROUNDINGS  # as PyTorch does before it compares
        return _terms.number(float(rounded(x, str(common).removeprefix("torch."))) if is_rounded else x)

    terms = [term_of(*pair) for pair in given]
    # A kernel has one precision, and a float32 value that it computed in float64 would have other bits.
    is_double = common is torch.float64
    require(is_double or not any(term.is_double() for term in terms))
    require(not is_double or all(lazy.term.is_double() or _terms.end_of(lazy.term) for lazy in lazies))
    if build is ops.mul:
        for term, other in (terms, terms[::-1]):
            if term.expr.op is read_array and other.has_gradient:
                term.leaves[term.expr].is_kept_by_pytorch = True
    is_spread = any(term.expr.size not in (1, math.prod(shape)) for term in terms)
    term = _terms.combined(build, *terms, length=rows_written_out(shape) if is_spread else 1)
    return _terms.rounded(term, dtype)


def _sum_of_small_tables(terms: Sequence[Term]) -> Term | None:
    """Two gathers from small tables, such as a bond's embedded categories, as one from the table of all their sums.

    PyTorch adds the rows, so the bits are the same. Float16 is left out for the reason in `runs_on_nodes`.
    """
    ends = list(map(_terms.end_of, terms))
    if len(ends) != 2 or ends[0] is None or ends[1] is None:
        return None
    first, second, rows = ends[0], ends[1], ends[0].rows * ends[1].rows
    is_small = is_certain(rows <= _MOST_PAIRS) and 8 * int(rows) <= _state.scope().example(first.by.count)
    tables = [_terms.table_of(term) for term in terms] if is_small else ()
    if not tables or any(table.dtype is torch.float16 for table in tables):
        return None
    end = End(first.by.paired_with(second.by, second.rows), int(rows))
    return _terms.gather((tables[0].unsqueeze(1) + tables[1]).flatten(0, 1), end)


def _target(func: Any, first: Any, inplace: bool = False) -> Any:
    return first if inplace or name_of(func).endswith("_") else None


def _both(*names: str) -> list[str]:
    return [*names, *(f"{name}_" for name in names)]


def _binary(function: Any, build: Callable[..., Expr], *names: str, reflected: bool = False) -> None:
    @rule(*names)
    def binary(func: Any, input: Any, other: Any) -> Lazy:
        return record(function, build, (other, input) if reflected else (input, other), _target(func, input))


def _greater(a: Expr, b: Expr) -> Expr:
    return ops.less(b, a)


def _at_least(a: Expr, b: Expr) -> Expr:
    return ops.at_most(b, a)


_TESTS: dict[Any, str] = {
    ops.less: "lt",
    ops.at_most: "le",
    _greater: "gt",
    _at_least: "ge",
    ops.equal: "eq",
    ops.unequal: "ne",
}
for _build, _name in {**_TESTS, ops.maximum: "maximum", ops.minimum: "minimum"}.items():
    _binary(getattr(torch, _name), _build, _name)
_binary(operator.add, ops.add, *_both("add"), "radd")
_binary(operator.sub, ops.sub, *_both("sub", "subtract"))
_binary(operator.mul, ops.mul, *_both("mul", "multiply"), "rmul")
_binary(operator.truediv, ops.div, *_both("div", "divide", "true_divide", "truediv"))
_binary(operator.sub, ops.sub, "rsub", reflected=True)
_binary(operator.truediv, ops.div, "rdiv", "rtruediv", reflected=True)


def _sign(x: Expr) -> Expr:
    """PyTorch's is 0 for NaN. Its gradient is zeros and not None, so `x` stands in a branch that is never taken."""
    return ops.where(ops.less(x, x), x, ops.sub(ops.less(0, x), ops.less(x, 0)))


_UNARY: dict[str, Any] = {**functions.FUNCTIONS, "neg": ops.neg, "abs": ops.absolute, "sign": _sign}


@functools.cache
def _options_of(name: str) -> dict[str, Any]:
    """A function's options and their defaults."""
    parameters = (
        [] if isinstance(_UNARY[name], ops.Elementwise) else inspect.signature(_UNARY[name]).parameters.values()
    )
    return {parameter.name: parameter.default for parameter in list(parameters)[1:]}


@rule(*_both(*_UNARY))
def _unary(func: Any, input: Any, *args: Any, inplace: bool = False, **kwargs: Any) -> Lazy:
    name = name_of(func).removesuffix("_")
    defaults = _options_of(name)
    function = relu if name == "relu" else getattr(torch, name, None) or getattr(functional, name)
    require(len(args) <= len(defaults) and kwargs.keys() <= defaults.keys())
    options = {key: x for key, x in (*zip(defaults, args), *kwargs.items()) if x != defaults[key]}
    require(all(isinstance(x, int | float | str) for x in options.values()))
    words = {key: x for key, x in options.items() if isinstance(x, str)}
    numbers = {key: x for key, x in options.items() if key not in words}

    def called(function: Callable[..., Any]) -> Callable[..., Any]:
        return lambda x, *values: function(x, **words, **dict(zip(numbers, values)))

    return record(called(function), called(_UNARY[name]), (input, *numbers.values()), _target(func, input, inplace))


@rule(*_both("pow"))
def _pow(func: Any, input: Any, exponent: Any) -> Lazy:
    if functions.is_written_out(exponent):
        build = functools.partial(functions.power, exponent=exponent)
        return record(lambda x: x**exponent, build, (input,), _target(func, input))
    return record(torch.pow, functions.power, (input, exponent), _target(func, input))


def _has_gradient_at_bound() -> bool:
    """Whether `clamp` gives a gradient to a value that equals its bound. PyTorch 2.13 does, and 2.16 does not."""
    with _modes.suspended(), torch.enable_grad():
        clamped: Any = torch.zeros((), device="cpu", requires_grad=True).clamp_min(0)
        return bool(clamped.grad_fn(torch.ones_like(clamped)))  # `backward` would start autograd's threads


_is_below = ops.less if _has_gradient_at_bound() else ops.at_most


@rule(*_both("clamp", "clip", "clamp_min"))
def _clamp(func: Any, input: Any, min: Any = None, max: Any = None) -> Lazy:
    require(not isinstance(min, Tensor) and not isinstance(max, Tensor) and (min, max) != (None, None))
    result = pending(input)
    if min is not None:
        target = _target(func, input) if max is None else None
        result = record(torch.clamp_min, lambda x, low: ops.where(_is_below(x, low), low, x), (result, min), target)
    if max is not None:
        target = _target(func, input)
        result = record(torch.clamp_max, lambda x, top: ops.where(_is_below(top, x), top, x), (result, max), target)
    return result


@rule(*_both("clamp_max"))
def _clamp_max(func: Any, input: Any, max: Any) -> Lazy:
    return _clamp(func, input, max=max)


@rule("where")
def _where(func: Any, condition: Any, input: Any, other: Any) -> Lazy:
    if func is not torch.where:  # the method, whose first argument is the value
        condition, input = input, condition
    return record(torch.where, ops.where, (condition, input, other))


@rule(*_both("masked_fill"))
def _masked_fill(func: Any, input: Any, mask: Any, value: Any) -> Lazy:
    require(isinstance(value, NUMBER) and pending(input).is_floating_point())
    return record(torch.where, ops.where, (mask, value, input), _target(func, input))


#: The names of the rules so far, all of whose tensors are broadcast together.
ELEMENTWISE = tuple(RULES)


@rule("dropout")
def _dropout(func: Any, input: Any, p: float = 0.5, training: bool = True, inplace: bool = False) -> Lazy:
    require(func is functional.dropout and pending(input).is_floating_point() and 0 <= p <= 1)
    if not training or p == 0:
        return input
    require(input.permuted is None)
    # PyTorch draws the mask, so a seed drops the entries that it dropped before.
    if input.is_cpu and input.grad_mode is None and p < 1:
        mask = input.new_empty(input.shape).bernoulli_(1 - p).div_(1 - p)  # its own steps, with one array fewer
    else:
        mask = func(input.new_ones(input.shape), p, True)
    return input.mul_(mask) if inplace else input * mask


@rule("to", "type", "type_as", "float", "double", "half", "bfloat16", "cpu", "cuda")
def _convert(func: Any, input: Any, *args: Any, **kwargs: Any) -> Any:
    args = tuple(arg.empty() if is_pending(arg) else arg for arg in args)
    if not isinstance(input, Lazy):
        require(not any(isinstance(arg, Lazy) for arg in (*args, *kwargs.values())))
        return func(input, *args, **kwargs)
    before = pending(input).empty()
    after = func(before, *args, **kwargs)
    if after is before:
        return input
    require(isinstance(after, Tensor) and after.device == before.device)
    return record(lambda x: x.to(after.dtype, copy=True), lambda x: x, (input,))


@rule("selu", "celu", "mish", "hardtanh", "relu6", "hardswish", "log_sigmoid", "softsign", "tan", "atan")
def _without_kernel(func: Any, input: Any, *args: Any, **kwargs: Any) -> Lazy:
    require(not kwargs.get("inplace") and not any(arg is True for arg in args))
    return of_each_row(input, lambda rows: func(rows, *args, **kwargs))
