"""Pickles PyTorch's graphs as tensors, so that `torch.load` honours `map_location` and `weights_only`."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
import torch

from gnnops._graph.graph import Graph, restore
from gnnops._migrations.names import OLD_GRAPH_LOADER, stored
from gnnops.adapters.torch import _device


def _convert(value: Any, kind: type, convert: Callable[[Any], Any]) -> Any:
    """`value`, with every array of this kind in it converted."""
    if isinstance(value, dict):
        return {name: _convert(item, kind, convert) for name, item in value.items()}
    if isinstance(value, tuple):
        return tuple(_convert(item, kind, convert) for item in value)
    return convert(value) if isinstance(value, kind) else value


def reduce_graph(saved: dict[str, Any]) -> tuple[Any, ...]:
    """`__reduce__` for a graph's state. The tensors are copies: a DataLoader moves them to shared memory."""
    place = torch.empty(0, device=_device.device_named(saved["device"]))
    return load_graph, (_convert(saved, np.ndarray, lambda x: torch.from_numpy(x.copy())), place)


@stored
def load_graph(saved: dict[str, Any], place: torch.Tensor) -> Graph:
    """Unpickles a graph onto the device that the empty tensor `place` was loaded to."""
    saved = _convert(saved, torch.Tensor, lambda x: x.numpy(force=True))
    return restore({**saved, "library": "PyTorch", "device": _device.name_of(place.device)})


torch.serialization.add_safe_globals([load_graph, (load_graph, OLD_GRAPH_LOADER)])
