"""What a message's function computes with: a value for one edge, which records what is done to it."""

from __future__ import annotations

import dataclasses
import math
import numbers
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NoReturn

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from gnnops._compiler.expr import functions, shapes
from gnnops._compiler.expr import operations as ops
from gnnops._compiler.expr.nodes import Expr, Shape
from gnnops._compiler.expr.products import matmul
from gnnops._messages.operands import Operand, applied, expr_of, moved
from gnnops._operators.declarations import ONE


def _binary(op: Callable[[Expr, Expr], Expr]) -> tuple[Callable[..., Value], Callable[..., Value]]:
    """The method, and the same with its operands exchanged."""

    def method(self: Value, other: Any) -> Value:
        return Value(applied(op, self, other))

    def reflected(self: Value, other: Any) -> Value:
        return Value(applied(op, other, self))

    return method, reflected


def _matmul(x: Expr, w: Expr) -> Expr:
    if len(w.shape) == 1 and x.shape[-1:] == w.shape:
        return shapes.reshape(shapes.sum_over(ops.mul(x, w), [len(x.shape) - 1]), x.shape[:-1])
    if w.rows != ONE:
        raise TypeError(
            "the right side of @ differs from edge to edge; expected a Shared matrix. For a matrix of the edge's own, "
            "write (m[..., None] * w).sum(-2)"
        )
    return matmul(x, w)


def _condition(x: Any) -> Expr:
    """An operand of `&`, `|` or `~`. On integers, the array libraries' operators would work bit by bit."""
    if (isinstance(x, Operand) and x._integer) or (isinstance(x, numbers.Integral) and x not in (0, 1)):
        raise TypeError("&, | or ~ is applied to an integer; expected a comparison or a boolean, such as m != 0")
    return expr_of(x)


def _truth(x: Expr) -> Expr:
    return x if getattr(x.op, "is_test", False) else ops.unequal(x, 0)


class Value(Operand):
    """An array for one edge. It has NumPy's operators, broadcasting and basic indexing. A comparison gives 1 or 0."""

    __array_ufunc__ = None  # so that `array * value` comes here, and gets our error

    #: For a Shared argument of integers, which may be a seed: its position.
    _argument: int | None = None

    @property
    def shape(self) -> Shape:
        return self._expr.shape

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return self._expr.size

    def __repr__(self) -> str:
        return f"Value(shape={self.shape})"

    __add__, __radd__ = _binary(ops.add)
    __sub__, __rsub__ = _binary(ops.sub)
    __mul__, __rmul__ = _binary(ops.mul)
    __truediv__, __rtruediv__ = _binary(ops.div)
    __rpow__ = _binary(functions.power)[1]
    __matmul__, __rmatmul__ = _binary(_matmul)
    __lt__, __gt__ = _binary(ops.less)
    __le__, __ge__ = _binary(ops.at_most)
    __eq__, __ne__ = _binary(ops.equal)[0], _binary(ops.unequal)[0]  # type: ignore[assignment]
    __hash__ = None  # type: ignore[assignment]

    def __pow__(self, exponent: Any) -> Value:
        if not functions.is_written_out(exponent):
            exponent = expr_of(exponent)
        return Value(functions.power(expr_of(self), exponent))

    def __and__(self, other: Any) -> Value:
        return Value(ops.where(_condition(self), _truth(_condition(other)), 0), is_flag=True)

    def __or__(self, other: Any) -> Value:
        return Value(ops.where(_condition(self), 1, _truth(_condition(other))), is_flag=True)

    __rand__, __ror__ = __and__, __or__

    def __neg__(self) -> Value:
        return 0 - self if self._integer else Value(ops.neg(expr_of(self)))

    def __pos__(self) -> Value:
        return self

    def __abs__(self) -> Value:
        return Value(applied(ops.maximum, self, -self) if self._integer else ops.absolute(expr_of(self)))

    def __invert__(self) -> Value:
        return Value(ops.equal(_condition(self), 0))

    def sum(self, axis: int | Sequence[int] | None = None, keepdims: bool = False) -> Value:
        """Within one edge."""
        axes = self._axes(axis)
        summed = shapes.sum_over(expr_of(self), axes)
        kept = [size for at, size in enumerate(summed.shape) if keepdims or at not in axes]
        return Value(shapes.reshape(summed, kept))

    def mean(self, axis: int | Sequence[int] | None = None, keepdims: bool = False) -> Value:
        """Within one edge."""
        return self.sum(axis, keepdims) / math.prod(self.shape[at] for at in self._axes(axis))

    def _axes(self, axis: int | Sequence[int] | None) -> tuple[int, ...]:
        return tuple(range(self.ndim)) if axis is None else normalize_axis_tuple(axis, self.ndim)  # type: ignore[arg-type]

    def _like(self) -> Any:
        """An array of this shape that takes no memory, on which NumPy checks and resolves what is asked."""
        return np.empty(self.shape, "V0")

    def _moved(self, function: Callable[[Expr], Expr]) -> Value:
        return Value(moved(function, self), function(expr_of(self)), self._is_flag)

    def reshape(self, *shape: Any) -> Value:
        return self._moved(lambda x: shapes.reshape(x, self._like().reshape(*shape).shape))

    def squeeze(self, axis: int | Sequence[int] | None = None) -> Value:
        return self.reshape(self._like().squeeze(axis).shape)

    def transpose(self, *axes: Any) -> Value:
        self._like().transpose(*axes)
        order = axes[0] if len(axes) == 1 and isinstance(axes[0], Sequence) else axes
        return self._moved(lambda x: shapes.transpose(x, self._axes(order) if order else range(self.ndim)[::-1]))

    @property
    def T(self) -> Value:
        return self.transpose()

    def __getitem__(self, key: Any) -> Value:
        entries = key if isinstance(key, tuple) else (key,)
        for entry in entries:
            if isinstance(entry, bool) or not (
                entry is None or entry is ... or isinstance(entry, slice | numbers.Integral)
            ):
                raise TypeError(f"a value is indexed by {entry!r}; expected integers, slices, None or ...")
        shape = self._like()[entries if ... in entries else (*entries, ...)].shape
        picks = [entry for entry in entries if entry is not None]
        return self._moved(lambda x: shapes.reshape(self._sliced(x, picks), shape))

    def _sliced(self, x: Expr, picks: Sequence[Any]) -> Expr:
        axis = 0
        for entry in picks:
            if entry is ...:
                axis += self.ndim - len(picks) + 1
                continue
            places = range(self.shape[axis])
            places = places[entry] if isinstance(entry, slice) else range(places[entry], places[entry] + 1)
            x = shapes.part(x, axis, places.start if places else 0, places.step if len(places) > 1 else 1, len(places))
            axis += 1
        return x

    def __len__(self) -> int:
        return len(self._like())

    def __iter__(self) -> Iterator[Value]:
        return (self[at] for at in range(len(self)))

    def __bool__(self) -> NoReturn:
        raise TypeError(
            "the message branches on a value, which is not known when it is traced; use gnnops.messages.where"
        )

    def __getattr__(self, name: str) -> NoReturn:
        raise AttributeError(
            f"a message's value has no attribute {name}; expected shape, ndim, size, T, sum, mean, reshape, squeeze or "
            "transpose, or a function of gnnops.messages"
        )

    def _refuse(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise TypeError(
            "a message's value is used as a number or an array, but it is not known when the message is traced; "
            "use the functions of gnnops.messages on it"
        )

    __float__ = __int__ = __index__ = __array__ = _refuse

    @classmethod
    def __torch_function__(cls, function: Any, types: Any, args: Sequence[Any] = (), kwargs: Any = None) -> Any:
        raise TypeError(f"the message calls PyTorch's {function.__name__}; use the functions of gnnops.messages")


class Src(Value):
    """The caller passes `[num_src, ...]`, and the function sees the row of the edge's source."""


class Dst(Value):
    """The caller passes `[num_dst, ...]`, and the function sees the row of the edge's target."""


class Edge(Value):
    """The caller passes `[E, ...]`, and the function sees the edge's row."""


class PerType(Value):
    """The caller passes `[num_types, ...]`, and the function sees the row of the edge's type."""


class Shared(Value):
    """The caller passes any array or a number, and the function sees all of it."""


@dataclasses.dataclass(frozen=True)
class Lookup:
    """A role for `define`: a table whose row is named by the argument at `position`, an integer array `[E]`."""

    position: int
