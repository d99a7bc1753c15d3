"""The operators written with `jax.ops.segment_sum`, and the jitting that gnnops shares with them."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from gnnops._bench.cases import SUMS, Contender, Entry
from gnnops._bench.inputs.arrays import Jax
from gnnops._bench.inputs.edges import Csr
from gnnops._bench.inputs.oracle import SLOPE
from gnnops._bench.inputs.problem import Problem


def differentiated(function: Callable[..., Any]) -> Callable[..., Any]:
    def call(graph: Any, inputs: list[Any], g: Any) -> tuple[Any, ...]:
        if g is None:
            return (function(graph, *inputs),)
        out, pullback = jax.vjp(partial(function, graph), *inputs)
        return out, *pullback(g)

    return call


def jitted(problem: Problem, function: Callable[..., Any], graph: Any, dtype: str | None = None) -> Entry:
    """Arrays are arguments, since XLA would fold constants while it compiles."""
    inputs, program = problem.inputs("jax", dtype), jax.jit(function)
    entry = problem.entry("jax", lambda g: jax.block_until_ready(program(graph, inputs, g)), dtype)

    def planned_bytes() -> int:
        g = problem.array("g", "jax", dtype) if problem.case.backward else None
        plan: Any = program.lower(graph, inputs, g).compile().memory_analysis()
        return plan.temp_size_in_bytes + plan.output_size_in_bytes

    return entry if problem.xp is np else entry._replace(peak=planned_bytes)


class _Edges(NamedTuple):
    src: Any
    dst: Any
    weight: Any

    def sources(self, x: Any) -> Any:
        return x.at[self.src].get(mode="promise_in_bounds")

    def targets(self, x: Any) -> Any:
        return x.at[self.dst].get(mode="promise_in_bounds", indices_are_sorted=True)

    def reduce(self, values: Any, count: int, how: Any = jax.ops.segment_sum) -> Any:
        return how(values, self.dst, count, indices_are_sorted=True, mode="promise_in_bounds")

    def attend(self, score: Any, values: Any) -> Any:
        count = len(values)
        largest = self.reduce(jax.lax.stop_gradient(score), count, jax.ops.segment_max)
        weight = jnp.exp(score - self.targets(largest))
        weight = weight / self.targets(self.reduce(weight, count))
        return self.reduce(weight[..., None] * self.sources(values), count)


def _spmm(e: _Edges, x: Any) -> Any:
    return e.reduce(e.sources(x) if e.weight is None else e.weight[:, None] * e.sources(x), len(x))


def _max(e: _Edges, x: Any) -> Any:
    out = e.reduce(e.sources(x), len(x), jax.ops.segment_max)
    return jnp.where(out == -jnp.inf, 0, out)


def _sddmm(e: _Edges, src_x: Any, dst_x: Any) -> Any:
    return (e.sources(src_x) * e.targets(dst_x)).sum(-1)


def _gat(e: _Edges, x: Any, src_score: Any, dst_score: Any) -> Any:
    return e.attend(_leaky(e.sources(src_score) + e.targets(dst_score)), x)


def _gatv2(e: _Edges, src_x: Any, dst_x: Any, att: Any) -> Any:
    return e.attend((_leaky(e.sources(src_x) + e.targets(dst_x)) * att).sum(-1), src_x)


def _dot_attention(e: _Edges, q: Any, k: Any, v: Any) -> Any:
    return e.attend(_sddmm(e, k, q) * q.shape[-1] ** -0.5, v)


def _leaky(z: Any) -> Any:
    return jnp.where(z > 0, z, SLOPE * z)  # jax.nn.leaky_relu has the other slope at 0


_FORMULAS: dict[str, Callable[..., Any]] = {
    "spmm": _spmm,
    "sum": _spmm,
    "max": _max,
    "sddmm": _sddmm,
    "gat": _gat,
    "gatv2": _gatv2,
    "dot_attention": _dot_attention,
}


def contenders(problem: Problem) -> Iterator[Contender]:
    case, edges, put = problem.case, problem.edges, Jax(problem.xp).put

    def listed(csr: Csr) -> _Edges:
        weight = None if problem.weight is None else put(problem.weight[csr.order], case.dtype)
        return _Edges(put(csr.indices), put(csr.rows), weight)

    def by_autodiff() -> Entry:
        return jitted(problem, differentiated(_FORMULAS[case.work]), listed(edges.csr))

    def by_transpose() -> Entry:
        both = listed(edges.csr), listed(edges.transposed)
        return jitted(problem, lambda e, inputs, g: (_spmm(e[0], *inputs), _spmm(e[1], g)), both)

    yield Contender("JAX segment_sum", by_autodiff)
    if case.work in SUMS and case.backward:
        yield Contender("JAX segment_sum", by_transpose, "sorted transpose")
