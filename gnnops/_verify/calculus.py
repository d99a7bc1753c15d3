"""Just enough automatic differentiation in float64 for the oracle.

Every value and derivative comes with its *mass*: what it would be if no terms cancelled. Rounding errors are
proportional to that, so each element gets a tolerance of its own.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import numpy as np

#: A linear map. With the flag set, it acts as if all its coefficients were their masses.
Linear = Callable[[Any, bool], Any]


class Link(NamedTuple):
    source: Term
    forward: Linear
    backward: Linear


class Term:
    """An array, and how it depends on others."""

    def __init__(self, value: Any, mass: Any = None, *links: Link) -> None:
        self.value = np.asarray(value, np.float64)
        self.mass = np.abs(self.value) if mass is None else mass
        self.links = links
        #: The largest magnitude that entered an exponential, whose rounding becomes a relative error.
        self.exponent: float = max((link.source.exponent for link in links), default=0.0)

    @property
    def shape(self) -> tuple[int, ...]:
        return self.value.shape

    def _linear(self, forward: Callable[[Any], Any], backward: Callable[[Any], Any]) -> Term:
        """A map with no negative coefficient."""
        link = Link(self, lambda t, _: forward(t), lambda g, _: backward(g))
        return Term(forward(self.value), forward(self.mass), link)

    def _times(self, slope: Any, mass: Any) -> Link:
        return Link(
            self,
            lambda t, masses: t * (mass if masses else slope),
            lambda g, masses: _unbroadcast(g * (mass if masses else slope), self.shape),
        )

    def __add__(self, other: Term) -> Term:
        ones = np.ones(np.broadcast_shapes(self.shape, other.shape))
        links = self._times(ones, ones), other._times(ones, ones)
        return Term(self.value + other.value, self.mass + other.mass, *links)

    def __mul__(self, other: Any) -> Term:
        other = other if isinstance(other, Term) else Term(other)
        links = self._times(other.value, other.mass), other._times(self.value, self.mass)
        return Term(self.value * other.value, self.mass * other.mass, *links)

    def leaky(self, slope: float) -> Term:
        return self * np.where(self.value > 0, 1.0, slope)

    def rsqrt(self) -> Term:
        """0 at 0."""
        value = np.where(self.value == 0, 0, self.value**-0.5)
        return Term(value, None, self._times(-0.5 * value**3, 0.5 * value**3))

    def reshape(self, *shape: int) -> Term:
        return self._linear(lambda x: x.reshape(shape), lambda g: g.reshape(self.shape))

    def widen(self, ndim: int) -> Term:
        """With axes of size 1 appended."""
        return self.reshape(*self.shape, *[1] * (ndim - len(self.shape)))

    def keep(self, mask: Any) -> Term:
        """0 outside `mask`, even in place of NaN."""
        return self._linear(lambda x: np.where(mask, x, 0), lambda g: np.where(mask, g, 0))

    def sum_last(self) -> Term:
        return self._linear(lambda x: x.sum(-1), lambda g: np.broadcast_to(g[..., None], self.shape))

    def swap_last(self) -> Term:
        return self._linear(lambda x: x.swapaxes(-1, -2), lambda g: g.swapaxes(-1, -2))

    def take(self, index: Any) -> Term:
        """Rows by index, and zeros for -1."""
        return self._linear(lambda x: take(x, index), lambda g: fold(np.add, g, index, self.shape[0]))

    def sum_by(self, index: Any, size: int) -> Term:
        """Rows added up by index, leaving out -1."""
        return self._linear(lambda x: fold(np.add, x, index, size), lambda g: take(g, index))

    def softmax_by(self, index: Any, size: int) -> tuple[Term, Term]:
        """The softmax within each group, and the groups' log-sum-exp."""
        top = fold(np.maximum, self.value, index, size, -np.inf)
        shifted = self.value - take(np.where(top == -np.inf, 0, top), index)
        powers = np.where(per_row(index >= 0, shifted), np.exp(shifted), 0)
        total = fold(np.add, powers, index, size)
        share = powers * take(np.where(total == 0, 0, 1 / total), index)

        def spread(t: Any, masses: bool) -> Any:
            mean = take(fold(np.add, share * t, index, size), index)
            return share * (t + mean if masses else t - mean)

        log = top + np.log(total)
        gathers = Link(self, lambda t, _: fold(np.add, share * t, index, size), lambda g, _: share * take(g, index))
        results = Term(share, None, Link(self, spread, spread)), Term(log, np.abs(log) + 1, gathers)
        rounded = self.mass if self.links else np.abs(shifted)  # an input is exact until it is shifted
        for result in results:
            result.exponent = float(rounded[share > 1e-37].max(initial=0))
        return results


def per_row(column: Any, like: Any) -> Any:
    return column.reshape(len(column), *[1] * (like.ndim - 1))


def take(x: Any, index: Any) -> Any:
    return np.concatenate([x, np.zeros((1, *x.shape[1:]), x.dtype)])[index]


def fold(function: np.ufunc, x: Any, index: Any, size: int, empty: float = 0) -> Any:
    """`function` over the rows of each group."""
    out = np.full((size, *x.shape[1:]), empty, x.dtype)
    order = np.argsort(index, kind="stable")[np.count_nonzero(index < 0) :]
    if len(order) and out.size:
        groups, starts = np.unique(index[order], return_index=True)
        out[groups] = function.reduceat(x[order], starts)
    return out


def _unbroadcast(g: Any, shape: tuple[int, ...]) -> Any:
    padded = (1,) * (g.ndim - len(shape)) + shape
    return g.sum(tuple(axis for axis, size in enumerate(padded) if size == 1), keepdims=True).reshape(shape)


def _sources_first(results: Iterable[Term]) -> list[Term]:
    seen: dict[Term, None] = {}

    def visit(term: Term) -> None:
        if term not in seen:
            for link in term.links:
                visit(link.source)
            seen[term] = None

    for result in results:
        visit(result)
    return list(seen)


def _with_masses(sweep: Callable[[bool], dict[Term, Any]], wanted: list[Term]) -> list[Term]:
    values, masses = sweep(False), sweep(True)
    return [Term(values[x], masses[x]) if x in values else Term(np.zeros(x.shape)) for x in wanted]


def gradients(seeds: dict[Term, Any], inputs: list[Term]) -> list[Term]:
    """The inputs' gradients, given those of some results."""

    def sweep(masses: bool) -> dict[Term, Any]:
        found = {term: np.abs(g) if masses else g for term, g in seeds.items()}
        for term in reversed(_sources_first(seeds)):
            for link in term.links:
                if link.source.links or link.source in inputs:
                    found[link.source] = found.get(link.source, 0) + link.backward(found[term], masses)
        return found

    return _with_masses(sweep, inputs)


def tangents(seeds: dict[Term, Any], results: list[Term]) -> list[Term]:
    """The results' tangents, given those of some inputs."""

    def sweep(masses: bool) -> dict[Term, Any]:
        found = {term: np.abs(t) if masses else t for term, t in seeds.items()}
        for term in _sources_first(results):
            for link in term.links:
                if link.source in found:
                    found[term] = found.get(term, 0) + link.forward(found[link.source], masses)
        return found

    return _with_masses(sweep, results)
