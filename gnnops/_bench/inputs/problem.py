"""The inputs of one operator on one graph, shared by all contenders, and the check of their results."""

import math
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from gnnops._arrays.dtypes import ITEMSIZE
from gnnops._bench.cases import HALVES, Case, Entry, WrongResult
from gnnops._bench.inputs import oracle
from gnnops._bench.inputs.arrays import Plain, library
from gnnops._bench.inputs.edges import Csr, Edges

#: Each input's name, what its rows stand for, and its other axes: heads and width.
_INPUTS = {
    "spmm": [("x", "sources", "W")],
    "sum": [("x", "sources", "W")],
    "max": [("x", "sources", "W")],
    "sddmm": [("src_x", "sources", "W"), ("dst_x", "targets", "W")],
    "gat": [("x", "sources", "HW"), ("src_score", "sources", "H"), ("dst_score", "targets", "H")],
    "gatv2": [("src_x", "sources", "HW"), ("dst_x", "targets", "HW"), ("att", "", "HW")],
    "dot_attention": [("q", "targets", "HW"), ("k", "sources", "HW"), ("v", "sources", "HW")],
}


class Problem:
    """A contender is a function from the result's gradient (None for forward alone) to a tuple of arrays.

    Its check uses a gradient that is 0 outside the sampled rows. The sample's edges then decide every
    gradient, so float64 is affordable on a graph of any size.
    """

    def __init__(self, case: Case, edges: Edges) -> None:
        self.case, self.edges, self.xp = case, edges, edges.xp
        self.names = [name for name, _, _ in _INPUTS[case.work]]
        self._rng = np.random.default_rng(edges.seed)
        self._placed: dict[tuple[str, str], Any] = {}
        sizes = {"H": case.heads, "W": case.width}
        self._shapes: dict[str, Any] = {}
        self._rows = {}
        for name, rows, axes in _INPUTS[case.work]:
            self._shapes[name] = (edges.num_nodes,) * bool(rows) + tuple(sizes[axis] for axis in axes)
            self._rows[name] = getattr(edges.sample, rows) if rows else None
        per_edge = case.work == "sddmm"
        self._shapes["out"] = (edges.num_edges,) if per_edge else self._shapes[self.names[0]]
        self._rows["out"] = edges.sample.edges if per_edge else edges.sample.targets

    def _normal(self, shape: tuple[int, ...], scale: float = 1.0) -> Any:
        if self.xp is np:
            values = self._rng.standard_normal(shape, np.float32)
        else:
            self.xp.random.seed(int(self._rng.integers(2**31)))
            values = self.xp.random.standard_normal(shape, dtype="float32")
        values *= scale
        if self.case.dtype in HALVES or self.case.compare == "halves":  # exact in both half types
            return (values * 32).astype("int16").astype("float32") / 32
        return values

    @cached_property
    def _arrays(self) -> dict[str, Any]:
        scales = {"att": (self.case.width or 1) ** -0.5}
        arrays = {name: self._normal(self._shapes[name], scales.get(name, 1.0)) for name in self.names}
        if self.case.work == "spmm":
            steps = self._rng.integers(1, 65, self.edges.num_edges, np.uint8)
            arrays["weight"] = self.xp.asarray(steps).astype("float32") / 64
        if self.case.backward:
            arrays["g"] = g = self._normal(self._shapes["out"])
            rows = self.xp.asarray(self._rows["out"])
            arrays["masked"] = self.xp.zeros_like(g)
            arrays["masked"][rows] = g[rows]
        return arrays

    @cached_property
    def _answers(self) -> dict[str, np.ndarray]:
        take, sample, arrays = Plain(self.xp).take, self.edges.sample, self._arrays
        inputs = [take(arrays[name], self._rows[name]) for name in self.names]
        inputs = [x[None] if name == "att" else x for name, x in zip(self.names, inputs)]
        weight = [take(arrays["weight"], sample.edges)] if "weight" in arrays else []
        out, pull = oracle.ANSWERS[self.case.work](sample, *inputs, *weight)
        gradients = pull(take(arrays["g"], self._rows["out"])) if self.case.backward else []
        return {"out": out} | {n: d[0] if n == "att" else d for n, d in zip(self.names, gradients)}

    def prepared(self) -> "Problem":
        """Draws the inputs and works out the answer now, so that no contender is charged for it."""
        self._answers  # noqa: B018
        return self

    @property
    def weight(self) -> Any:
        """SpMM's constant float32 weights, or None."""
        return self._arrays.get("weight")

    def values(self, csr: Csr) -> Any:
        """The entries of a sparse matrix for SpMM: the weights in its order, or ones."""
        return self.xp.ones(self.edges.num_edges, "float32") if self.weight is None else self.weight[csr.order]

    def gathered(self) -> list[tuple[str, Csr]]:
        """The features that are read for each edge, and the order. Backward reads the targets' side too."""
        features = [(name, rows) for name, rows, axes in _INPUTS[self.case.work] if "W" in axes]
        found = [(name, self.edges.csr) for name, rows in features if rows == "sources"]
        if self.case.backward:
            names = [name for name, rows in features if rows == "targets"] + ["g"] * (self.case.work != "sddmm")
            found += [(name, self.edges.transposed) for name in names]
        return found

    def array(self, name: str, arrays: str, dtype: str | None = None) -> Any:
        """An input in a library. Contenders in one library read the same memory."""
        dtype = dtype or self.case.dtype
        key = f"{arrays} {dtype}", name
        if key not in self._placed:
            array = library(arrays, self.xp).put(self._arrays[name], dtype)
            if arrays == "torch" and name in self.names:
                array.requires_grad_(self.case.backward)
            self._placed[key] = array
        return self._placed[key]

    def inputs(self, arrays: str, dtype: str | None = None) -> list[Any]:
        return [self.array(name, arrays, dtype) for name in self.names]

    def entry(self, arrays: str, call: Callable[[Any], Sequence[Any]], dtype: str | None = None) -> Entry:
        g, masked = (self.array(n, arrays, dtype) if self.case.backward else None for n in ("g", "masked"))
        take = library(arrays, self.xp).take

        def verify(results: Sequence[Any]) -> None:
            for (name, want), got in zip(self._answers.items(), results, strict=True):
                what = "the result" if name == "out" else f"the gradient of {name}"
                if tuple(got.shape) != self._shapes[name]:
                    raise WrongResult(f"{what} has shape {tuple(got.shape)}; expected {self._shapes[name]}")
                rows, sample = self._rows[name], self.edges.sample
                terms = np.bincount(sample.src, minlength=len(want)) if rows is sample.sources else None
                oracle.compare(what, take(got, rows), want, dtype or self.case.dtype, terms)

        return Entry(lambda: call(g), lambda: call(masked), verify)

    def traffic(self, dtype: str | None = None) -> int:
        """Bytes of every input, result and gradient once, and of the int32 CSR once for each pass."""
        values = sum(map(math.prod, self._shapes.values())) * ITEMSIZE[dtype or self.case.dtype]
        graph = 4 * (self.edges.num_nodes + 1 + self.edges.num_edges * (2 if self.case.work == "spmm" else 1))
        return (values + graph) * (2 if self.case.backward else 1)
