"""Moves the oracle's arrays to a device and back."""

from __future__ import annotations

import contextlib
from typing import Any

import numpy as np

import gnnops

from .graphs import ExampleGraph


def native(dtype: str) -> Any:
    if dtype == "bfloat16":
        import ml_dtypes

        return ml_dtypes.bfloat16
    return np.dtype(dtype)


class Device:
    """The host with NumPy, or a GPU with CuPy."""

    def __init__(self, xp: Any = np, index: int = 0) -> None:
        self.xp, self.index = xp, index
        self.name = "cpu" if xp is np else f"cuda:{index}"

    def current(self) -> contextlib.AbstractContextManager[Any]:
        return contextlib.nullcontext() if self.xp is np else self.xp.cuda.Device(self.index)

    def put(self, x: Any, dtype: str | None = None) -> Any:
        """A copy on this device."""
        with self.current():
            return self.xp.asarray(np.array(x, dtype and native(dtype)))

    def get(self, x: Any) -> Any:
        """A result as a NumPy array."""
        if not isinstance(x, self.xp.ndarray) or (self.xp is not np and x.device.id != self.index):
            raise TypeError(f"a result is of type {type(x).__name__}; expected an array on {self.name}")
        return x if self.xp is np else x.get()

    def graph(self, edges: ExampleGraph, **options: Any) -> gnnops.Graph:
        weight = None if edges.weight is None else self.put(edges.weight)
        options = {"weight": weight, "validate": edges.complete, **options}
        return gnnops.Graph(self.put(edges.src), self.put(edges.dst), (edges.num_src, edges.num_dst), **options)
