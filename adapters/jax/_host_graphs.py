"""A graph built from NumPy arrays follows JAX arrays to their GPU, as a NumPy array would."""

from __future__ import annotations

import weakref
from typing import Any

import jax

from gnnops._graph.graph import Graph
from gnnops._graph.pickling import from_state, state
from gnnops._runtime.libraries import NUMPY

#: By graph, then by device and by whether JAX has float64.
_COPIES: weakref.WeakKeyDictionary[Graph, dict[tuple[str, bool], Graph]] = weakref.WeakKeyDictionary()


def fetch(value: Any, device: str) -> Any:
    """The copy on `device` of a NumPy graph, made once. Any other value comes back as it is."""
    if device == "cpu" or not isinstance(value, Graph) or value._library is not NUMPY or value._calls is None:
        return value
    copies, key = _COPIES.setdefault(value, {}), (device, jax.enable_x64.value)
    if key not in copies:
        copies[key] = from_state(type(value), {**state(value), "library": "JAX", "device": device})
    return copies[key]
