"""The layers' linear maps, with PyG's initial distributions and lazy input size."""

import math

import torch
from torch import Tensor
from torch.nn import Module, Parameter, UninitializedParameter
from torch.nn.modules.lazy import LazyModuleMixin
from torch.nn.parameter import is_lazy

from gnnops._migrations.names import stored

from .. import _internals
from .._pyg import private

#: The modules whose `Linear` is only a product. Ours has two names.
_PLAIN = {__name__, "gnnops.stored", "torch.nn.modules.linear", "torch_geometric.nn.dense.linear"}


def glorot_(tensor: Tensor) -> None:
    """Fills `tensor` uniformly, with Glorot's bound for its last two axes."""
    bound = math.sqrt(6 / (tensor.shape[-2] + tensor.shape[-1]))
    torch.nn.init.uniform_(tensor, -bound, bound)


@stored
class Linear(Module):
    """`x @ weight.T + bias`, for dense or sparse `x`."""

    def __init__(self, in_channels: int, out_channels: int, bias: bool, glorot: bool) -> None:
        super().__init__()
        self.out_channels = out_channels
        self.glorot = glorot
        known = in_channels > 0
        self.weight = Parameter(torch.empty(out_channels, in_channels)) if known else UninitializedParameter()
        self.bias = Parameter(torch.zeros(out_channels)) if bias else None
        self.reset_parameters()

    @property
    def in_channels(self) -> int:
        return -1 if is_lazy(self.weight) else self.weight.shape[1]

    def reset_parameters(self) -> None:
        if is_lazy(self.weight):
            return
        bound = self.in_channels**-0.5
        if self.glorot:
            glorot_(self.weight)
        else:
            torch.nn.init.uniform_(self.weight, -bound, bound)
        if self.bias is not None:
            torch.nn.init.uniform_(self.bias, -bound, bound)

    def forward(self, x: Tensor) -> Tensor:
        weight = self.weight
        check_width(x, weight)
        return torch.nn.functional.linear(x, weight, self.bias)

    def extra_repr(self) -> str:
        return f"{self.in_channels}, {self.out_channels}, bias={self.bias is not None}"


@stored
class LazyLinear(LazyModuleMixin, Linear):  # type: ignore[misc]
    """Becomes a `Linear` at its first call."""

    cls_to_become = Linear  # type: ignore[assignment]

    def initialize_parameters(self, x: Tensor) -> None:  # type: ignore[override]
        if is_lazy(self.weight):
            # A first call in inference mode must still leave a weight that can be trained.
            with torch.inference_mode(False):
                self.weight.materialize((self.out_channels, int(x.shape[-1])))  # type: ignore[attr-defined]
                self.reset_parameters()


def linear(in_channels: int, out_channels: int, *, bias: bool, glorot: bool = False) -> Linear:
    """A linear map; `in_channels=-1` takes the size from the first input."""
    return (Linear if in_channels > 0 else LazyLinear)(in_channels, out_channels, bias, glorot)


def check_width(x: Tensor, weight: Tensor) -> None:
    """Refuses features that `weight` cannot multiply."""
    if x.shape[-1] != weight.shape[1]:
        raise ValueError(
            f"x or edge_attr has shape {list(x.shape)}; expected {weight.shape[1]} features in its last axis"
        )


def is_bare(lin: Module) -> bool:
    """Whether `lin` is only a product, so that going round it cannot be noticed.

    Hooks, pruning, quantisation and low-rank adapters all need the module itself to be called.
    """
    cls = type(lin)
    if cls.__module__ not in _PLAIN or not cls.__name__.endswith("Linear") or "forward" in lin.__dict__:
        return False
    is_replaced = getattr(cls.forward, "__module__", "") not in _PLAIN or hasattr(cls.forward, "__wrapped__")
    return not (is_replaced or _internals.has_hooks(lin) or _internals.has_global_hooks())


def bare_weight(lin: Module, x: Tensor) -> Tensor | None:
    """The weight that `lin` would multiply `x` by, or None unless it `is_bare`."""
    if _internals.has_hooks(lin) and (isinstance(lin, LazyLinear) or private.is_unsized(lin)):
        # A lazy map, ours or PyG's. Sizing it now makes the first call compute as the later ones do.
        lin(torch.empty(0, x.shape[-1], dtype=x.dtype, device=x.device))
    if not is_bare(lin):
        return None
    weight: Tensor = lin.weight  # type: ignore[assignment]
    check_width(x, weight)
    return weight
