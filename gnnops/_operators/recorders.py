"""Differentiates code that is written against `Library`, by the operators' own rules.

A recorder stands in for a library and passes the work on to it. So recorders nest, and whatever they
compute stays differentiable by the framework underneath.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Collection, Sequence
from typing import Any

from gnnops._arrays.arrays import Array, Shape
from gnnops._operators.base import Library, Named, Operator, total

#: For one argument: the argument, its linear map, that map's transpose, and the arrays that these read.
_Link = tuple[Any, Callable[[Any], Any], Callable[[Any], Any], Sequence[Any]]


class Variable:
    """An array seen through a recorder. `track` is its tangent or its node, and None for a constant."""

    def __init__(self, recorder: Recorder, value: Array, track: Any, origin: str | None = None) -> None:
        self.recorder, self.value, self.track = recorder, value, track
        #: The argument that this is a reshaped view of.
        self.origin = origin
        self.shape, self.ndim = tuple(value.shape), len(value.shape)


def _shrink(xp: Library, shape: Shape, g: Array) -> Array:
    """Undoes broadcasting between arrays of equal rank."""
    for axis in reversed(range(len(shape))):
        if shape[axis] != g.shape[axis]:
            g = xp.sum(g, axis)
    return xp.reshape(g, shape)


def _pad(xp: Library, x: Array, before: int, after: int) -> Array:
    first, last = (xp.full((count, *x.shape[1:]), 0, xp.dtype(x)) for count in (before, after))
    return xp.concat([first, x, last])


class Recorder:
    """A tape keeps the transposes. They must not refer to the recorder, or a cycle would keep their arrays alive."""

    rank = 9

    def __init__(self, inner: Library) -> None:
        self.inner = inner

    def __getattr__(self, name: str) -> Any:
        return getattr(self.inner, name)

    def value(self, x: Array) -> Array:
        return x.value if isinstance(x, Variable) and x.recorder is self else x

    def track(self, x: Array) -> Any:
        return x.track if isinstance(x, Variable) and x.recorder is self else None

    def derive(self, value: Array, *links: _Link) -> Variable:
        raise NotImplementedError

    def accept(self, array: Array, library: Library) -> Array | None:
        return array if library is self.inner else self.inner.accept(array, library)

    def raw(self, x: Array) -> Array:
        return self.inner.raw(self.value(x))

    def dtype(self, x: Array) -> str:
        return self.inner.dtype(self.value(x))

    def _linear(self, x: Array, forward: Callable[[Any], Any], transpose: Callable[[Any], Any]) -> Variable:
        return self.derive(forward(self.value(x)), (x, forward, transpose, ()))

    def reshape(self, x: Array, shape: Shape) -> Variable:
        xp, old = self.inner, tuple(x.shape)
        result = self._linear(x, lambda t: xp.reshape(t, shape), lambda g: xp.reshape(g, old))
        result.origin = getattr(x, "origin", None)
        return result

    def astype(self, x: Array, dtype: str) -> Array:
        xp, old = self.inner, self.dtype(x)
        return x if old == dtype else self._linear(x, lambda t: xp.astype(t, dtype), lambda g: xp.astype(g, old))

    def broadcast_to(self, x: Array, shape: Shape) -> Variable:
        spread = functools.partial(self.inner.broadcast_to, shape=shape)
        return self._linear(x, spread, functools.partial(_shrink, self.inner, tuple(x.shape)))

    def moveaxis(self, x: Array, source: int, destination: int) -> Variable:
        move = self.inner.moveaxis
        return self._linear(x, lambda t: move(t, source, destination), lambda g: move(g, destination, source))

    def matmul(self, a: Array, b: Array) -> Variable:
        xp, left, right = self.inner, self.value(a), self.value(b)

        def transposed(x: Array) -> Array:
            return xp.moveaxis(x, len(x.shape) - 1, len(x.shape) - 2)

        by_left = a, lambda t: xp.matmul(t, right), lambda g: xp.matmul(g, transposed(right)), (b,)
        by_right = b, lambda t: xp.matmul(left, t), lambda g: xp.matmul(transposed(left), g), (a,)
        return self.derive(xp.matmul(left, right), by_left, by_right)

    def sum(self, x: Array, axis: int) -> Variable:
        xp, old = self.inner, tuple(x.shape)
        kept = (*old[:axis], 1, *old[axis + 1 :])
        return self._linear(x, lambda t: xp.sum(t, axis), lambda g: xp.broadcast_to(xp.reshape(g, kept), old))

    def rows(self, x: Array, start: int, stop: int) -> Variable:
        xp, after = self.inner, x.shape[0] - stop
        return self._linear(x, lambda t: xp.rows(t, start, stop), lambda g: _pad(xp, g, start, after))

    def concat(self, arrays: list[Array], axis: int = 0) -> Variable:
        if axis:
            return self.moveaxis(self.concat([self.moveaxis(x, axis, 0) for x in arrays]), 0, axis)
        value, start, links = self.inner.concat([self.value(x) for x in arrays]), 0, []
        for x in arrays:
            stop = start + x.shape[0]
            pad = functools.partial(_pad, self.inner, before=start, after=value.shape[0] - stop)
            links.append((x, pad, functools.partial(self.inner.rows, start=start, stop=stop), ()))
            start = stop
        return self.derive(value, *links)

    def add(self, a: Array, b: Array) -> Variable:
        """Of arrays of one shape."""
        value = self.inner.add(self.value(a), self.value(b))
        return self.derive(value, *((x, _same, _same, ()) for x in (a, b)))

    def mul(self, a: Array, b: Array) -> Variable:
        xp = self.inner

        def link(x: Array, other: Array) -> _Link:
            scale = functools.partial(xp.mul, b=self.value(other))
            shape = getattr(x, "shape", ())
            return x, scale, lambda g: _shrink(xp, shape, scale(g)), (other,)

        return self.derive(xp.mul(self.value(a), self.value(b)), link(a, b), link(b, a))

    def where(self, condition: Array, a: Array, b: Array) -> Variable:
        xp = self.inner

        def first(t: Array) -> Array:
            return xp.where(condition, t, 0)

        def second(t: Array) -> Array:
            return xp.where(~condition, t, 0)

        value = xp.where(condition, self.value(a), self.value(b))
        return self.derive(value, (a, first, first, (condition,)), (b, second, second, (condition,)))

    def rsqrt(self, x: Array) -> Variable:
        xp = self.inner
        value = xp.rsqrt(self.value(x))

        def scale(t: Array) -> Array:
            return xp.mul(xp.mul(xp.mul(t, value), xp.mul(value, value)), -0.5)

        return self.derive(value, (x, scale, scale, (value,)))

    def _run(self, op: Operator, graph: Any, inputs: Sequence[Array]) -> tuple[Operator, Named, Named]:
        """The operator as it ran, all its operands, and the tracks of the inputs that have one."""
        tracks = {n: self.track(x) for n, x in zip(op.input_names, inputs) if n in op.differentiable}
        tracks = {name: track for name, track in tracks.items() if track is not None}
        op = op.for_gradients(tracks) if tracks else op
        values = [self.value(x) for x in inputs]
        outputs = self.inner.apply(op, graph, *values)
        return op, {**dict(zip(op.input_names, values)), **dict(zip(op.output_names, outputs))}, tracks


def _same(x: Array) -> Array:
    return x


class Dual(Recorder):
    """Forward mode: each variable carries its tangent."""

    def derive(self, value: Array, *links: _Link) -> Variable:
        moved = (push(self.track(x)) for x, push, _, _ in links if self.track(x) is not None)
        return Variable(self, value, total(self.inner, moved))

    def apply(self, op: Operator, graph: Any, *inputs: Array) -> tuple[Array, ...]:
        op, values, tangents = self._run(op, graph, inputs)
        moved = op.tangent(self.inner, graph, values, tangents) if tangents else {}
        return tuple(
            values[name] if moved.get(name) is None else Variable(self, values[name], moved[name])
            for name in op.output_names
        )


class Tape(Recorder):
    """Reverse mode: each step leaves a function that moves gradients from its nodes to its inputs' nodes."""

    def __init__(self, inner: Library) -> None:
        super().__init__(inner)
        self._steps: list[tuple[dict[str, object], Callable[[Named], list[tuple[object, Array]]]]] = []
        #: What the steps keep alive, by name.
        self.saved: dict[str, Array] = {}
        #: The names in `saved` that are arguments.
        self.origins: set[str] = set()

    def _keep(self, name: str, x: Array) -> None:
        value, origin = self.value(x), getattr(x, "origin", None)
        if origin:
            self.saved[origin] = value
            self.origins.add(origin)
        elif hasattr(value, "shape") and not any(value is kept for kept in self.saved.values()):
            self.saved[f"{name}_{len(self.saved)}" if name in self.saved else name] = value

    def derive(self, value: Array, *links: _Link) -> Variable:
        live = [link for link in links if self.track(link[0]) is not None]
        if not live:
            return Variable(self, value, None)
        for link in live:
            for x in link[3]:
                self._keep("factor", x)
        node, pulls = object(), [(self.track(x), pull) for x, _, pull, _ in live]
        self._steps.append(({"out": node}, lambda g: [(parent, pull(g["out"])) for parent, pull in pulls]))
        return Variable(self, value, node)

    def apply(self, op: Operator, graph: Any, *inputs: Array) -> tuple[Array, ...]:
        op, values, parents = self._run(op, graph, inputs)
        if not parents:
            return tuple(values[name] for name in op.output_names)
        saved = {name: values[name] for name in op.saves(parents) if values[name] is not None}
        given = dict(zip(op.input_names, inputs))
        for name, value in saved.items():
            self._keep(name, given.get(name, value))
        nodes = {name: object() for name in op.output_names if name in op.differentiable and values[name] is not None}

        xp = self.inner

        def pull(grads: Named) -> list[tuple[object, Array]]:
            return [(parents[name], g) for name, g in op.backward(xp, graph, saved, grads, parents).items()]

        self._steps.append((nodes, pull))
        return tuple(Variable(self, values[n], nodes[n]) if n in nodes else values[n] for n in op.output_names)

    def gradients(self, seeds: Sequence[tuple[object, Array]], leaves: Named) -> Named:
        """For each named leaf node its gradient, or None, given gradients of other nodes."""
        found: dict[object, Array] = {}

        def collect(pairs: Sequence[tuple[object, Array]]) -> None:
            for node, g in pairs:
                if node is not None and g is not None:
                    found[node] = total(self.inner, (found.get(node), g))

        collect(seeds)
        for nodes, pull in reversed(self._steps):
            grads = {name: found.pop(node) for name, node in nodes.items() if node in found}
            if grads:
                collect(pull(grads))
        return {name: found.get(node) for name, node in leaves.items()}


def push_forward(xp: Library, function: Callable[[Any, Named], Named], inputs: Named, tangents: Named) -> Named:
    dual = Dual(xp)
    moving = {name: Variable(dual, inputs[name], tangent) for name, tangent in tangents.items()}
    return {name: dual.track(x) for name, x in function(dual, {**inputs, **moving}).items()}


def pull_back(
    xp: Library, function: Callable[[Any, Named], Named], inputs: Named, needs: Collection[str], grads: Named
) -> Named:
    tape, leaves = Tape(xp), {name: object() for name in needs}
    outputs = function(tape, {**inputs, **{n: Variable(tape, inputs[n], node) for n, node in leaves.items()}})
    return tape.gradients([(tape.track(outputs[name]), g) for name, g in grads.items()], leaves)
