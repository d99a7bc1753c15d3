"""Tells the core about PyTorch."""

import importlib
import operator

import torch

from gnnops._runtime.adapters import Adapter, Describer, register
from gnnops.adapters.torch._compile import search  # noqa: F401  (registers its operator)
from gnnops.adapters.torch._library import library_of, library_on
from gnnops.adapters.torch._pickles import reduce_graph


def _describer(x: torch.Tensor) -> Describer | None:
    """A subclass may be symbolic, or keep its values elsewhere. `launch_directly` checks the device and layout."""
    ordinary = type(x) in (torch.Tensor, torch.nn.Parameter)
    return operator.attrgetter("shape", "dtype") if ordinary else None


def _load_compiler() -> None:
    importlib.import_module("gnnops.adapters.torch._compile.dynamo")  # imports Dynamo, which takes seconds


register(
    Adapter(
        "PyTorch",
        is_array=lambda x: isinstance(x, torch.Tensor),
        library_of=library_of,
        library_on=library_on,
        describer=_describer,
        reduce_graph=reduce_graph,
        load_compiler=_load_compiler,
    )
)
