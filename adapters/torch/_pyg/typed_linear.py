"""The class that `accelerate` gives to a `HeteroLinear` inside a layer, as in `HGTConv` and `HEATConv`."""

import torch
from torch import Tensor
from torch_geometric.nn import HeteroLinear

from gnnops import segment_matmul
from gnnops._migrations.names import stored

from .. import _capture, _internals, _modes
from .layers import is_pygs_own


@stored
class AcceleratedHeteroLinear(HeteroLinear):
    """Multiplies each type's rows by its matrix, and joins the products.

    PyG writes them into one result in turn, so its backward pass copies all the rows once for each type.
    """

    def forward_naive(self, x: Tensor, type_ptr: Tensor) -> Tensor:
        is_replaced = not is_pygs_own(HeteroLinear.forward_naive, "forward_naive", HeteroLinear)
        is_compiled = torch.compiler.is_compiling()
        can_run = _can_compile(x, self.weight) if is_compiled else not _internals.jit_tracing()
        if is_replaced or x.ndim != 2 or not can_run:
            return HeteroLinear.forward_naive(self, x, type_ptr)
        # With `is_sorted=True` and types that are not sorted, `type_ptr` may decrease, and so give a row two types.
        # PyG keeps the later one. So does the least of each offset and those after it.
        type_ptr = type_ptr.flip(0).cummin(0).values.flip(0)
        if is_compiled:
            # `HGTConv` makes its types on the host, wherever its features are.
            return segment_matmul(x, type_ptr.to(x.device), self.weight, validate=False)
        counts = type_ptr.diff().tolist()
        if sum(counts) != len(x):  # some row's type is out of range
            return HeteroLinear.forward_naive(self, x, type_ptr)
        return torch.cat([rows @ matrix for rows, matrix in zip(x.split(counts), self.weight.unbind())]).to(x.dtype)


def _can_compile(x: Tensor, weight: Tensor) -> bool:
    is_served = x.device.type in ("cpu", "cuda") and x.is_floating_point() and x.dtype == weight.dtype
    return is_served and _modes.is_only_compiled() and not torch.is_autocast_enabled(x.device.type)


for _name, _member in _capture.members_for(HeteroLinear).items():
    setattr(AcceleratedHeteroLinear, _name, _member)
AcceleratedHeteroLinear.__name__ = HeteroLinear.__name__


def accelerate_inside(layer: torch.nn.Module) -> None:
    for module in layer.modules():
        if type(module) is HeteroLinear:
            _capture.set_class(module, AcceleratedHeteroLinear)
