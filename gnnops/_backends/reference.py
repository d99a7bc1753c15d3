"""Runs each operator's NumPy formula in float64: slow, and with a message stored for every edge."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from gnnops._arrays.arrays import Array, Arrays, Shape
from gnnops._arrays.dtypes import bfloat16_bits
from gnnops._arrays.streams import Stream
from gnnops._backends.base import GraphAt, HostBackend, Launch, Schedule, host_view
from gnnops._operators.base import Operator
from gnnops._operators.declarations import EDGE, Signature
from gnnops._operators.kept_edges import KeptEdges
from gnnops._structure.edge_list import SortedEdges, SortJob


def _read(address: int, shape: Shape, dtype: str) -> Array:
    x = host_view(address, shape, dtype)
    x = (x.astype(np.uint32) << 16).view(np.float32) if dtype == "bfloat16" else x
    return x.astype(np.float64) if "float" in dtype else x


def _write(address: int, shape: Shape, dtype: str, x: Array) -> None:
    host_view(address, shape, dtype)[...] = bfloat16_bits(x) if dtype == "bfloat16" else x


def _kept_edges(graph: GraphAt | None, rows: Sequence[int]) -> KeptEdges:
    if graph is None:
        src = dst = np.empty(0, np.int32)
    else:
        src, dst = (host_view(end, (rows[EDGE],), "int32") for end in (graph.src, graph.dst))
    ids = np.flatnonzero(dst >= 0)
    return KeptEdges(src[ids], dst[ids], ids, rows)


class ReferenceLaunch(Launch):
    def directions(self, gas: bool) -> frozenset[bool]:
        return frozenset()

    def schedule(self, graph: GraphAt | None, rows: Sequence[int]) -> Schedule:
        @np.errstate(all="ignore")
        def run(addresses: list[int], scratch: int, stream: Stream | None) -> None:
            at = dict(zip(self.positions, addresses))
            inputs = dict.fromkeys(self.op.input_names)
            for operand, entry in zip(self.op.inputs, self.signature):
                if entry:
                    tail, dtype = entry
                    inputs[operand.name] = _read(at[operand.name], (rows[operand.rows], *tail), dtype)
            outputs = self.op.reference(_kept_edges(graph, rows), inputs)
            for name, result in self.outputs.items():  # working space is set to 0
                _write(at[name], (rows[result.rows], *result.tail), result.dtype, outputs.get(name, 0))

        return Schedule(run)


class Reference(HostBackend):
    name = "reference"
    reads_row_order = False

    def bind(self, op: Operator, signature: Signature) -> Launch:
        return ReferenceLaunch(op, signature)

    def sort(self, jobs: Sequence[SortJob], stream: Stream | None) -> None:
        ((layout, src, dst, out, *_),) = jobs
        sources, targets = (host_view(end, (layout.edges,), "int32") for end in (src, dst))
        rows = np.where(targets < 0, layout.rows, targets)
        order = np.lexsort((sources, rows))
        words = host_view(out, (layout.words,), "int32")
        words[: layout.indptr] = 0
        words[layout.indptr : layout.indices] = np.searchsorted(rows[order], np.arange(layout.rows + 1))
        words[layout.indices : layout.edge_ids] = sources[order]
        words[layout.edge_ids :] = order

    def vote(self, xp: Arrays, edges: SortedEdges, labels: Array, round: int) -> Array:
        """This back end has no schedule to improve, so all rows form one community."""
        return np.zeros(edges.layout.rows, np.int32)
