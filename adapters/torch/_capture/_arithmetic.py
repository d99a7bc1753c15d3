"""Rules for elementwise operations on lazy tensors."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from .. import _modes
from . import _algebra, _nodes
from ._functions import COMPARISONS, FUNCTIONS, UNARY
from ._lazy import Lazy, assign, computed, make, pending, read
from ._nodes import Node
from ._rules import Declined, name_of, require, rule

#: Two ends' values of up to this width are combined at once. They are coordinates, whose difference
#: must be taken before any linear map and is often differentiated by name, or a few heads' scores.
_NARROW = 3


def is_pending(value: Any) -> bool:
    return isinstance(value, Lazy) and value.is_pending()


def ordinary(value: Any) -> Tensor:
    """A tensor that is not pending, as kernels can read it. Declines any other value."""
    require(isinstance(value, Tensor) and not is_pending(value))
    tensor = computed(value, "") if isinstance(value, Lazy) else value
    require(_modes.is_direct((tensor,)) and tensor.layout is torch.strided and not tensor.is_complex())
    return tensor


def _operand(value: Any, lead: Lazy, ndim: int, axis: int) -> tuple[Node, Any]:
    """An operand's expression, with `ndim - 1` axes, and its like with no edges."""
    if isinstance(value, int | float):
        return _nodes.number(value), value
    if is_pending(value):
        missing = ndim - value.ndim
        require(value.axis + missing == axis and value.count == lead.count)
        return _algebra.reshape(value.node, (1,) * missing + value.node.shape), value.empty()
    tensor = ordinary(value)
    require(tensor.device == lead.device or not tensor.ndim)
    padded = tensor[(None,) * (ndim - tensor.ndim)] if tensor.ndim < ndim else tensor
    if padded.shape[axis] == 1:
        return _nodes.shared(padded.squeeze(axis).to(lead.device, copy=True)), tensor
    require(padded.shape[axis] == lead.count)
    return _nodes.edge(padded.movedim(axis, 0) if axis else padded), padded.detach().narrow(axis, 0, 0)


def record(op: str, operands: Sequence[Any], *options: Any, target: Any = None) -> Lazy:
    """A function of `FUNCTIONS` as a new lazy tensor, or in place of `target`."""
    lazies = [value for value in operands if is_pending(value)]
    require(lazies and all(lazy.permuted is None for lazy in lazies))
    if target is not None:
        # Views must see the write, and one without gradients leaves the earlier derivative in force.
        require(not (pending(target).viewed or target.origin) and (torch.is_grad_enabled() or target.link is None))
    lead = lazies[0]
    ndim = max(value.ndim for value in operands if isinstance(value, Tensor))
    axis = lead.axis + ndim - lead.ndim
    args, likes = zip(*(_operand(value, lead, ndim, axis) for value in operands))
    try:
        with torch.no_grad():
            like = FUNCTIONS[op].in_torch(*likes, *options)
    except (RuntimeError, TypeError):
        raise Declined from None  # so that the user gets PyTorch's own error
    shape = (*like.shape[:axis], *like.shape[axis + 1 :])
    require(like.is_floating_point() or op in COMPARISONS)
    require(
        all(
            arg.op == "number" or arg.dtype.is_floating_point or arg.dtype is torch.bool or arg.width == 1
            for arg in args
        )
    )
    require(op not in COMPARISONS or all(arg.op == "number" or arg.dtype.is_floating_point for arg in args))
    require(target is None or (shape, like.dtype) == (target.node.shape, target.dtype))
    node = _algebra.elementwise(op, args, shape, like.dtype, *options)
    require(node.op == "gather" or node.width > _NARROW or len({id(lazy) for lazy in lazies}) == 1)
    result = make(node, axis, lead.count, lead.device)
    for lazy in lazies:
        read(lazy)
    return result if target is None else assign(target, result.node)


def _target(func: Any, first: Any, inplace: bool = False) -> Any:
    return first if inplace or name_of(func).endswith("_") else None


def _both(*names: str) -> list[str]:
    return [*names, *(f"{name}_" for name in names)]


def _register(op: str, *names: str, reflected: bool = False) -> None:
    @rule(*names)
    def binary(func: Any, input: Any, other: Any) -> Lazy:
        return record(op, (other, input) if reflected else (input, other), target=_target(func, input))


_register("add", *_both("add"), "radd")
_register("sub", *_both("sub", "subtract"))
_register("mul", *_both("mul", "multiply"), "rmul")
_register("div", *_both("div", "divide", "true_divide", "truediv"))
_register("sub", "rsub", reflected=True)
_register("div", "rdiv", "rtruediv", reflected=True)
for _name in (*COMPARISONS, "maximum", "minimum"):
    _register(_name, _name)


@rule(*_both(*UNARY))
def _unary(func: Any, input: Any, inplace: bool = False) -> Lazy:
    return record(name_of(func).removesuffix("_"), (input,), target=_target(func, input, inplace))


def _with_options(op: str, func: Any, input: Any, inplace: bool, *options: Any) -> Lazy:
    require(all(isinstance(option, int | float | str) for option in options))
    return record(op, (input,), *options, target=_target(func, input, inplace))


@rule(*_both("leaky_relu"))
def _leaky_relu(func: Any, input: Any, negative_slope: float = 0.01, inplace: bool = False) -> Lazy:
    return _with_options("leaky_relu", func, input, inplace, negative_slope)


@rule(*_both("elu"))
def _elu(func: Any, input: Any, alpha: float = 1.0, inplace: bool = False) -> Lazy:
    return _with_options("elu", func, input, inplace, alpha)


@rule("softplus")
def _softplus(func: Any, input: Any, beta: float = 1.0, threshold: float = 20.0) -> Lazy:
    return _with_options("softplus", func, input, False, beta, threshold)


@rule("gelu")
def _gelu(func: Any, input: Any, approximate: str = "none") -> Lazy:
    return _with_options("gelu", func, input, False, approximate)


@rule(*_both("pow"))
def _pow(func: Any, input: Any, exponent: Any) -> Lazy:
    if isinstance(exponent, Tensor):
        require(not _target(func, input) and exponent.numel() == 1 and exponent.ndim <= input.ndim)
        return on_nodes(input, lambda rows: func(rows, ordinary(exponent)))
    require(exponent != 0)
    return _with_options("power", func, input, False, exponent)


@rule(*_both("clamp", "clip", "clamp_min"))
def _clamp(func: Any, input: Any, min: Any = None, max: Any = None) -> Lazy:
    require(not isinstance(min, Tensor) and not isinstance(max, Tensor))
    target = _target(func, input)
    if max is None:
        require(min is not None)
        return record("at_least", (input, min), target=target)
    return record("at_most", (input if min is None else record("at_least", (input, min)), max), target=target)


@rule(*_both("clamp_max"))
def _clamp_max(func: Any, input: Any, max: Any) -> Lazy:
    return _clamp(func, input, max=max)


@rule("where")
def _where(func: Any, condition: Any, input: Any, other: Any) -> Lazy:
    if func is not torch.where:  # the method, whose first argument is the value
        condition, input = input, condition
    return record("where", (condition, input, other))


@rule(*_both("masked_fill"))
def _masked_fill(func: Any, input: Any, mask: Any, value: Any) -> Lazy:
    require(isinstance(value, int | float) and pending(input).is_floating_point())
    return record("where", (mask, value, input), target=_target(func, input))


@rule("dropout")
def _dropout(func: Any, input: Any, p: float = 0.5, training: bool = True, inplace: bool = False) -> Lazy:
    require(func is torch.nn.functional.dropout and pending(input).is_floating_point() and 0 <= p <= 1)
    if not training or p == 0:
        return input
    # PyTorch draws the mask, so a seed drops the entries that it dropped before.
    mask = func(torch.ones(input.shape, dtype=input.dtype, device=input.device), p)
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
    # A kernel keeps float32 between operations, so it would skip the rounding of a narrower type.
    require(isinstance(after, Tensor) and after.device == before.device)
    require(torch.promote_types(before.dtype, after.dtype) == after.dtype)
    return record("widen", (input,), after.dtype)


def on_nodes(lazy: Any, function: Callable[[Tensor], Tensor]) -> Lazy:
    """A function of each edge's value alone, applied to the rows of a gather's table. Declines any other tensor."""
    require(pending(lazy).node.op == "gather")
    table = function(_nodes.named_rows(lazy.node).movedim(0, lazy.axis)).movedim(lazy.axis, 0)
    return make(_nodes.gather(table, read(lazy).index, True), lazy.axis, lazy.count, lazy.device)


@rule("selu", "celu", "mish", "hardtanh", "relu6", "hardswish", "log_sigmoid", "softsign", "tan", "atan", "sign")
def _without_kernel(func: Any, input: Any, *args: Any, **kwargs: Any) -> Lazy:
    require(not kwargs.get("inplace") and not any(arg is True for arg in args))
    return on_nodes(input, lambda rows: func(rows, *args, **kwargs))
