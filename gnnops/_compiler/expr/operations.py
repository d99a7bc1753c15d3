"""The table of elementwise operations. A row holds the C++, the NumPy and the derivative: a new function is one row.

The C++ is written over cells (`kernels_cu/shared.h`), with the functions of `math.cuh` and `cpu/math.h`. A product is
never fused with a sum, so an expression has the same bits in every kernel that recomputes it.

A derivative takes a tangent `t`, the result `y` and the arguments. It gives the result's tangent as if `t` were that
of each argument in turn. Such a map is its own transpose, so the row serves both modes.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np
import scipy.special

from gnnops._arrays.dtypes import rounded
from gnnops._compiler.expr import shapes
from gnnops._compiler.expr.leaves import constant
from gnnops._compiler.expr.nodes import Expr, Operation, Shape
from gnnops._operators.dropout import uniform_bits


class Elementwise(Operation):
    """An operation with NumPy's broadcasting.

    Attributes:
        numpy: None for some that arise only inside a kernel.
        costly: whether it takes many instructions, and so is better done once for a node than for each of its edges.
        is_test: whether the C++ is a condition. As a value, that is 1 or 0.
        is_word: whether it gives words.
    """

    def __init__(
        self,
        name: str,
        cpp: str,
        numpy: Any,
        derivative: Callable[..., Sequence[Expr | None]] | None = None,
        *,
        costly: bool = False,
        is_test: bool = False,
        is_word: bool = False,
        internal: bool = False,
    ) -> None:
        super().__init__(name, internal)
        self.cpp, self.numpy, self.derivative = cpp, numpy, derivative
        self.costly, self.is_test, self.is_word = costly, is_test, is_word
        self.arity = sum(f"{{{at}}}" in cpp for at in range(4))

    def __call__(self, *args: Expr | float) -> Expr:
        return self._built(*[arg if isinstance(arg, Expr) else constant(arg) for arg in args])

    @functools.lru_cache(maxsize=2**15)  # noqa: B019  (operations live as long as the process)
    def _built(self, *args: Expr) -> Expr:
        return self.build(args, ())

    def shape(self, args: Sequence[Expr], attr: Shape) -> Shape:
        if attr or len(args) != self.arity:
            raise ValueError(f"{self.name} has {len(args)} arguments; expected {self.arity}")
        return np.broadcast_shapes(*(arg.shape for arg in args))

    def gives_words(self, args: Sequence[Expr], attr: Shape) -> bool:
        return self.is_word or (self.name in ("where", "stop_gradient") and any(arg.is_word for arg in args[-2:]))

    def build(self, args: Sequence[Expr], attr: Shape) -> Expr:
        """Computes before it broadcasts, folds constants, and drops a factor of 1."""
        shape = self.shape(args, attr)
        args = [arg.args[0] if arg.op is shapes.BROADCAST else arg for arg in args]
        numbers = [shapes.filled_with(arg) for arg in args]
        if args and None not in numbers and not self.is_word:
            with np.errstate(all="ignore"):
                result = constant(float(self.numpy(*map(np.float64, numbers))))
        elif self.name == "mul" and 1 in numbers:
            result = args[1 - numbers.index(1)]
        else:
            result = self.node(args)
        return shapes.broadcast(result, shape)

    def evaluate(self, node: Expr, edges: Any, *values: Any) -> Any:
        aligned = (shapes.BROADCAST.numpy(node.shape, x) for x in edges.aligned(node, values))
        return np.atleast_1d(np.asarray(self.numpy(*aligned), np.float64))

    def push(self, node: Expr, tangents: Sequence[Expr | None]) -> Expr | None:
        moved = total(t and self.pull_unsummed(node, t)[at] for at, t in enumerate(tangents))
        return moved and shapes.broadcast(moved, node.shape)

    def pull(self, node: Expr, gradient: Expr) -> Sequence[Expr | None]:
        return summed_to_arguments(node, self.pull_unsummed(node, gradient))

    def pull_unsummed(self, node: Expr, t: Expr) -> Sequence[Expr | None]:
        return self.derivative(t, node, *node.args) if self.derivative else [None] * self.arity


def added(terms: Iterable[Expr]) -> Expr:
    return functools.reduce(add, terms)


def total(terms: Iterable[Expr | None]) -> Expr | None:
    """The sum of the terms that are not None, or None."""
    present = [term for term in terms if term is not None]
    return added(present) if present else None


def factors(x: Expr) -> list[Expr]:
    """What `x` is a product of. Only a few levels are opened, since repeated squaring would double the list."""
    found = [x]
    for _ in range(4):
        found = [part for factor in found for part in _opened(factor)]
    return found


def _opened(x: Expr) -> Sequence[Expr]:
    return x.args if x.op is mul else (constant(-1), x.args[0]) if x.op is neg else (x,)


def product(parts: Iterable[Expr]) -> Expr:
    """Narrow factors are multiplied first. That changes only the rounding, unless their product is out of range."""
    return functools.reduce(mul, sorted(parts, key=lambda x: x.size), constant(1))


def summed_to_arguments(node: Expr, gradients: Sequence[Expr | None]) -> list[Expr | None]:
    """Undoes the broadcasting of each argument. A factor that is the same all along a sum is taken out of it."""

    def summed(g: Expr, shape: Shape) -> Expr:
        axes = set(shapes.broadcast_axes(shape, node.shape))
        outside = [x for x in factors(g) if axes <= set(shapes.broadcast_axes(x.shape, node.shape))]
        if not axes or not outside:
            return shapes.sum_to(shapes.broadcast(g, node.shape), shape)
        inside = product(x for x in factors(g) if x not in outside)
        return shapes.reshape(mul(product(outside), shapes.sum_over(shapes.broadcast(inside, node.shape), axes)), shape)

    return [g and summed(g, arg.shape) for g, arg in zip(gradients, node.args)]


def _tie_split(t: Expr, a: Expr, b: Expr) -> Expr:
    """The gradient of `a` in `maximum(a, b)`: half of it on a tie, as in PyTorch and JAX."""
    return where(less(a, b), 0, where(equal(a, b), mul(t, 0.5), t))


def _power_slopes(t: Expr, y: Expr, a: Expr, b: Expr) -> tuple[Expr, Expr]:
    by_base = where(equal(b, 0), 0, mul(t, mul(b, y.op.build([a, sub(b, 1)], ()))))
    return by_base, mul(t, mul(y, log(where(equal(a, 0), 1, a))))


def scaled(t: Expr, factor: Expr) -> Expr:
    """`t * factor`. If both that and a factor of `t` are narrower than `t`, they meet first."""
    narrow = [x for x in factors(t) if x.size < t.size]
    return product([*factors(t), factor]) if narrow and factor.size < t.size else mul(t, factor)


#: What front ends offer, by name. `functions.py` has the rest.
FUNCTIONS: dict[str, Callable[..., Expr]] = {}


def _function(name: str, numpy: Callable[..., Any], slope: Callable[[Expr, Expr], Expr]) -> Elementwise:
    """A costly function of one argument, which front ends offer. `slope` takes the result and the argument."""
    row = Elementwise(name, f"math::{name}({{0}})", numpy, lambda t, y, x: [mul(t, slope(y, x))], costly=True)
    FUNCTIONS[name] = row
    return row


def _test(name: str, cpp: str, numpy: Callable[..., Any]) -> Elementwise:
    return Elementwise(name, cpp, numpy, is_test=True)


add: Elementwise = Elementwise("add", "{0} + {1}", np.add, lambda t, y, a, b: (t, t))
#: The sum of two parts of one matrix product. Rewrites may take it apart, as they may not a sum of the user's.
add_parts = Elementwise("add_parts", add.cpp, np.add, add.derivative)
sub: Elementwise = Elementwise("sub", "{0} - {1}", np.subtract, lambda t, y, a, b: (t, neg(t)))
neg: Elementwise = Elementwise("neg", "-{0}", np.negative, lambda t, y, x: [neg(t)])
mul: Elementwise = Elementwise("mul", "product({0}, {1})", np.multiply, lambda t, y, a, b: (scaled(t, b), scaled(t, a)))
div: Elementwise = Elementwise(
    "div", "{0} / {1}", np.divide, lambda t, y, a, b: (div(t, b), mul(mul(t, y), div(-1, b))), costly=True
)
#: `a / b`, or 0 where `b` is 0: a mean over no edges, or a softmax of nothing but -inf.
ratio: Elementwise = Elementwise(
    "ratio",
    "{1} == splat(0) ? splat(0) : {0} / {1}",
    lambda a, b: np.where(b == 0, 0, a / b),
    lambda t, y, a, b: (mul(t, ratio(1, b)), mul(mul(t, y), neg(ratio(1, b)))),
    costly=True,
)
power: Elementwise = Elementwise("power", "math::power({0}, {1})", np.power, _power_slopes, costly=True)
#: The same with one exponent for all elements, so that the usual exponents can take a short cut.
power_by = Elementwise("power_by", "math::power_by({0}, {1})", np.power, _power_slopes, costly=True)
absolute: Elementwise = Elementwise("absolute", "math::absolute({0})", np.abs, lambda t, y, x: [mul(t, sign(x))])
sign: Elementwise = Elementwise("sign", "{0} > splat(0) ? splat(1) : {0} < splat(0) ? splat(-1) : {0}", np.sign)

exp = _function("exp", np.exp, lambda y, x: y)
expm1 = _function("expm1", np.expm1, lambda y, x: exp(x))
log: Elementwise = Elementwise("log", "math::log({0})", np.log, lambda t, y, x: [div(t, x)], costly=True)
log1p = _function("log1p", np.log1p, lambda y, x: div(1, add(x, 1)))
sqrt = _function("sqrt", np.sqrt, lambda y, x: div(0.5, y))
#: A square root whose gradient at 0 is 0.
root = Elementwise("root", "math::sqrt({0})", np.sqrt, lambda t, y, x: [mul(t, ratio(0.5, y))], costly=True)
rsqrt = _function("rsqrt", lambda x: 1 / np.sqrt(x), lambda y, x: mul(mul(y, y), mul(y, -0.5)))
sin: Elementwise = _function("sin", np.sin, lambda y, x: cos(x))
cos: Elementwise = _function("cos", np.cos, lambda y, x: neg(sin(x)))
tanh = _function("tanh", np.tanh, lambda y, x: sub(1, mul(y, y)))
sigmoid = _function("sigmoid", scipy.special.expit, lambda y, x: mul(y, sub(1, y)))
softplus = _function("softplus", lambda x: np.logaddexp(x, 0), lambda y, x: sigmoid(x))
erf = _function("erf", scipy.special.erf, lambda y, x: mul(exp(neg(mul(x, x))), 2 / math.sqrt(math.pi)))
erfc = _function("erfc", scipy.special.erfc, lambda y, x: mul(exp(neg(mul(x, x))), -2 / math.sqrt(math.pi)))

relu = Elementwise(
    "relu", "{0} < splat(0) ? splat(0) : {0}", lambda x: np.maximum(x, 0), lambda t, y, x: [where(less(0, y), t, 0)]
)
maximum = Elementwise(
    "maximum",
    "({0} > {1}) | ({0} != {0}) ? {0} : {1}",
    np.maximum,
    lambda t, y, a, b: (_tie_split(t, a, b), _tie_split(t, b, a)),
)
minimum = Elementwise(
    "minimum",
    "({0} < {1}) | ({0} != {0}) ? {0} : {1}",
    np.minimum,
    lambda t, y, a, b: (_tie_split(t, b, a), _tie_split(t, a, b)),
)
#: Its first argument is a condition in the C++ too.
where: Elementwise = Elementwise(
    "where", "{0} ? {1} : {2}", np.where, lambda t, y, c, a, b: (None, where(c, t, 0), where(c, 0, t))
)
stop_gradient = Elementwise("stop_gradient", "{0}", lambda x: x)

FUNCTIONS |= {row.name: row for row in (log, relu, sign)}

#: The first argument, with the derivatives of the second.
with_gradient_of = Elementwise("with_gradient_of", "((void){1}, {0})", lambda a, b: a, lambda t, y, a, b: (None, t))

#: Its argument. No rewrite takes its gradient's factors apart, so all that read that gradient get the same bits.
sealed: Elementwise = Elementwise("sealed", "{0}", lambda x: x, lambda t, y, x: [sealed(t)])

#: By the name of a half type: its nearest value. Derivatives pass through unrounded.
ROUNDINGS = {
    name: Elementwise(f"to_{name}", f"to_{name}({{0}})", functools.partial(rounded, dtype=name), lambda t, y, x: [t])
    for name in ("float16", "bfloat16")
}


def unrounded(x: Expr) -> Expr:
    return x.args[0] if x.op in ROUNDINGS.values() else x


less: Elementwise = _test("less", "{0} < {1}", np.less)
at_most = _test("at_most", "{0} <= {1}", np.less_equal)
equal = _test("equal", "{0} == {1}", np.equal)
unequal = _test("unequal", "{0} != {1}", np.not_equal)

# Words travel in cells too. Only these rows, those of `integers.py` and `where` look at them.
same_index = _test("same_index", "as_index({0}) == as_index({1})", np.equal)
#: Dropout's hash of a seed's two words, a row's number and an element's position: an integer below 2^24.
noise = Elementwise("noise", "noise({0}, {1}, {2}, {3})", uniform_bits)
