"""Runs a kernel's expression through the compiler, on graphs that it builds from the program's indices."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp

from gnnops._arrays.arrays import Array
from gnnops._arrays.dtypes import accumulator
from gnnops._compiler.expr.leaves import PLACE, REAL, STORED, kind_of
from gnnops._compiler.expr.nodes import TABLE, Expr
from gnnops._compiler.schedule.roles import plan_with_roles
from gnnops._compiler.schedule.steps import Context
from gnnops._operators.declarations import DST, SRC
from gnnops._structure.structure import Structure
from gnnops.adapters.jax._capture._indices import End, rows_of_edges, with_outer_rows
from gnnops.adapters.jax._capture._kernels import Kernel
from gnnops.adapters.jax._capture._messages import Messages
from gnnops.adapters.jax._capture._steps import Value
from gnnops.adapters.jax._library import Jax
from gnnops.adapters.jax._primitives import vary_alike


class Graphs:
    """Those of one run of a program. Each is sorted once for all layers, and while tracing if its edges are known."""

    def __init__(self, xp: Jax) -> None:
        self.xp = xp
        self._built: dict[tuple[End | None, End | None, bool], Structure] = {}

    def rows(self, end: End, index: Array, drops: bool = False) -> tuple[Array, int]:
        """Each edge's row, and how many rows a table needs."""
        if self.xp.is_traced(index):
            return rows_of_edges(index, end, drops), end.rows + 2 * (not drops and not end.clips)
        with self.xp.untraced():
            rows = rows_of_edges(jnp.asarray(index), end, drops)
            return rows, end.rows + 2 * bool(rows.max() >= end.rows)

    def get(
        self, src: End | None, dst: End, drops: bool, is_square: bool, array_of: Callable[[Value], Array]
    ) -> Structure:
        """No edge is dropped for its source, so without `src` any graph with the same targets will do.

        With `is_square`, a new graph has at least as many targets as sources. The extra targets have no edges.
        """
        for (source, *target), graph in self._built.items():
            if target == [dst, drops] and src in (None, source):
                return graph
        sources, num_src = self.rows(src, array_of(src.ids)) if src else (None, 1)
        targets, num_dst = self.rows(dst, array_of(dst.ids), drops)
        num_dst = max(num_dst, num_src) if is_square else num_dst
        graph = self._built[src, dst, drops] = self.xp.structure(sources, targets, num_src, num_dst, False, False)
        return graph


class Launch:
    """A kernel, with the two indices that are the ends of its graph. Raises `Unsupported` if it cannot run."""

    def __init__(self, kernel: Kernel, result: Value, messages: Messages, on_gpu: bool) -> None:
        self.kernel, self._result, self._messages = kernel, result, messages
        step = result.made_by("scatter-add")
        self._added_to = [step.inputs[0]] if step and step.inputs[0].number != 0 else []
        self._leaves = messages.leaves.read_by(kernel.expr)
        ends = {leaf: self._end_of(leaf) for leaf in self._leaves if kind_of(leaf) == PLACE}
        rest = [end for end in dict.fromkeys(ends.values()) if not (kernel.target and end.is_target_of(kernel.target))]
        rest.sort(key=lambda end: -end.rows)
        self._dst = kernel.target or rest.pop(min(1, len(rest) - 1))
        self._src, self._others = next(iter(rest), None), rest[1:]
        self._roles = {end: role for role, end in zip([SRC, *range(TABLE, TABLE - len(rest), -1)], rest)}
        self.ends = [self._dst, *rest]
        self.inputs = [*(value for value, _ in self._leaves.values()), self._dst.ids, *self._added_to]

        types = {value.dtype for value, _ in self._leaves.values()} | {result.dtype}
        self._dtype = next((name for name in ("float64", "float16", "bfloat16") if name in types), "float32")
        roles = tuple(
            self._roles.get(ends[leaf], DST) if leaf in ends else STORED if value.dtype == self._dtype else REAL
            for leaf, (value, _) in self._leaves.items()
        )
        self._plan = plan_with_roles(((kernel.expr, kernel.rows, result.dtype == self._dtype),), roles, on_gpu)

    def _end_of(self, leaf: Expr) -> End:
        return self._messages.accesses[self._messages.gathers[leaf]].end

    def _shares_table(self) -> bool:
        """Whether it reads one table at both ends. If both get the rows of `with_outer_rows`, XLA stores it once."""
        tables = {leaf: table for leaf, table in self._leaves.items() if leaf.rows == TABLE}
        of_sources = {table for leaf, table in tables.items() if self._end_of(leaf) == self._src}
        of_targets = {table for leaf, table in tables.items() if self._end_of(leaf) not in self._roles}
        return bool(of_sources & of_targets)

    def run(self, graphs: Graphs, array_of: Callable[[Value], Array]) -> Array:
        xp, leaves = graphs.xp, list(self._leaves.items())
        graph = graphs.get(self._src, self._dst, self.kernel.target is not None, self._shares_table(), array_of)
        others = {end: graphs.rows(end, array_of(end.ids)) for end in self._others}
        counts: dict[Any, int] = {self._src: graph.num_src} | {end: count for end, (_, count) in others.items()}

        def operand(slot: int) -> Array:
            if slot >= len(leaves):
                return others[self._others[slot - len(leaves)]][0].reshape(-1, 1, 1)
            leaf, (value, axis) = leaves[slot]
            x = jnp.asarray(array_of(value))
            if leaf.rows == TABLE:
                x = jax.lax.slice(x, *self._messages.accesses[self._messages.gathers[leaf]].bounds)
            x = x[None] if axis is None else jnp.moveaxis(x, axis, 0)
            if leaf.rows == TABLE and counts.get(self._end_of(leaf), graph.num_dst) > len(x):
                x = with_outer_rows(x, self._messages.gathers[leaf])
            if leaf.rows == DST:
                x = jnp.pad(x, [(0, graph.num_dst - len(x))] + [(0, 0)] * (x.ndim - 1))
            x = x if value.dtype == self._dtype else x.astype(accumulator(self._dtype))
            return x.reshape(len(x), 1, leaf.size)

        with jax.default_matmul_precision("highest"):
            (y,) = self._plan.run(Context(xp, graph, self._dtype), {slot: operand(slot) for slot in self._plan.inputs})
        y = y[: self._result.shape[self.kernel.axis]]  # without a square graph's extra targets
        y = jnp.moveaxis(y.reshape(len(y), *self.kernel.expr.shape), 0, self.kernel.axis).astype(self._result.dtype)
        y = sum(map(array_of, self._added_to), y)
        return vary_alike([y], self._result.aval)[0]
