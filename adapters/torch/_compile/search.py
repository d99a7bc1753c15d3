"""`torch.ops.gnnops.search`, through which compilers and `vmap` see a neighbour search."""

from __future__ import annotations

import json
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from gnnops._operators.base import Library
from gnnops._runtime.adapters import library_of
from gnnops._search import launch
from gnnops._search.request import TRACERS, Inputs, Request
from gnnops.adapters.torch._compile import batching
from gnnops.adapters.torch._compile.ops import define


def _real(request: str, *inputs: Tensor | None) -> list[Tensor]:
    xp = library_of(inputs[0])
    return list(map(xp.adopt, launch.run(xp.storage, Request(*json.loads(request)), Inputs(*inputs))))


def _fake(request: str, *inputs: Any) -> list[Tensor]:
    shapes = Request(*json.loads(request)).shapes(Inputs(*inputs).cell is not None)
    return [inputs[0].new_empty(shape, dtype=torch.int32) for shape in shapes]


def _vmap(info: Any, axes: Sequence[int | None], *args: Any) -> Any:
    axes = [*axes, *[None] * (len(args) - len(axes))]
    return tuple(map(list, batching.loop(_SEARCH, info.batch_size, axes, args)))


def _trace(xp: Library, request: Request, inputs: Inputs) -> list[Tensor]:
    return _SEARCH(json.dumps(request), *inputs)


_SCHEMA = f"(str request, {', '.join(f'Tensor? {name}' for name in Inputs._fields)}) -> Tensor[]"
_SEARCH = define("search", _SCHEMA, _real, _fake, _vmap)
TRACERS["PyTorch"] = _trace
