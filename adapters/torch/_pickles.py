"""Pickles PyTorch's graphs as tensors, so that `torch.load` honours `map_location` and `weights_only`."""

from __future__ import annotations

from typing import Any

import torch

from gnnops._functions import checks
from gnnops._functions.graph import Graph, restore
from gnnops._runtime.libraries import NUMPY


def _convert(saved: dict[str, Any], convert: Any) -> dict[str, Any]:
    arrays = {
        name: convert(saved[name]) for name in ("src", "dst", "weight", "edge_type") if saved.get(name) is not None
    }
    return {**saved, **arrays, "pointers": saved["pointers"] and tuple(map(convert, saved["pointers"]))}


def reduce_graph(saved: dict[str, Any]) -> tuple[Any, ...]:
    """`__reduce__` for a graph's state. The tensors are copies: a DataLoader moves them to shared memory."""
    place = torch.empty(0, device=saved["device"])
    return load_graph, (_convert(saved, lambda x: torch.from_numpy(x.copy())), place)


def load_graph(saved: dict[str, Any], place: torch.Tensor) -> Graph:
    """Pickles name this function, so it keeps its name and its module. The graph goes where `place` went."""
    saved = _convert(saved, lambda x: x.numpy(force=True))
    # Kernels trust these, and `weights_only` promises that a damaged file does no harm.
    saved["sizes"] = tuple(checks.count("the saved graph's size", size) for size in saved["sizes"])
    for name in ("src", "dst"):
        checks.indices(NUMPY, f"the saved graph's {name}", saved[name])
    checks.shape("the saved graph's dst", saved["dst"], "the shape of src", len(saved["src"]))
    return restore({**saved, "library": "PyTorch", "device": str(place.device)})


torch.serialization.add_safe_globals([load_graph])
