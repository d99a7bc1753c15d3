"""What fuseGNN's layers share: the dense map, and the structure that they keep and expose."""

from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor

from gnnops import Graph
from gnnops._migrations.names import stored

from .. import _device
from .._edges.memos import lasting_copy
from ..nn._base import check_flow, check_positive
from ..nn._edges import Edges, resolve
from ._graphs import check_tensors


@stored
@dataclass
class Structure:
    """A layer's latest graph.

    Attributes:
        edges: the graph.
        weight: GCN's normalised weights, in the graph's order.
        self_weight: those of its loops.
        weighted: the graph holding `weight`, where that is constant.
        arrays: the same in fuseGNN's arrays, as given by keyword or once someone has asked for them.
    """

    edges: Edges
    weight: Tensor | None = None
    self_weight: Tensor | None = None
    weighted: Graph | None = None
    arrays: dict[str, Any] = field(default_factory=dict)

    def constant(self, device: torch.device | None = None) -> "Structure":
        """A copy with no autograd history, on `device` if given."""
        edges = self.edges if device is None else Edges(self.edges.graph.to(str(device)), {})
        weights = [w if w is None else w.detach().to(device) for w in (self.weight, self.self_weight)]
        return Structure(edges, weights[0], weights[1])

    def lasting(self) -> "Structure":
        """The same, with weights that outlive inference mode and changes to the caller's tensors."""
        if self.weighted is not None or self.weight is None or self.self_weight is None:
            return self
        return Structure(self.edges, lasting_copy(self.weight), lasting_copy(self.self_weight), None, self.arrays)

    def __reduce__(self) -> tuple[Any, ...]:
        copy = self.constant()  # tensors with a history cannot be deep-copied
        return Structure, (copy.edges, copy.weight, copy.self_weight)


class Exposed:
    """A `cached_NAME` attribute: None before the first call, then made when read. None clears it."""

    def __set_name__(self, owner: type, name: str) -> None:
        self.name = name.removeprefix("cached_")

    def __get__(self, layer: Any, owner: type | None = None) -> Any:
        if layer is None:
            return self
        structure = layer._structure
        if structure is None:
            return None
        if not structure.arrays:
            structure.arrays = layer._arrays(structure)
        return structure.arrays[self.name]

    def __set__(self, layer: Any, value: None) -> None:
        if value is not None:
            raise ValueError(f"cached_{self.name} can only be set to None; pass a prepared structure by keyword")
        layer._structure = None


class Layer(torch.nn.Module):
    """A dense map followed by an aggregation."""

    _strategy = "gar"

    def __init__(self, in_channels: int, out_channels: int, heads: int, cached: bool, bias: bool, flow: str) -> None:
        super().__init__()
        check_flow(flow)
        check_positive(in_channels=in_channels, out_channels=out_channels, heads=heads)
        self.in_channels = in_channels
        self.out_channels = out_channels
        self.cached = cached
        self.flow = flow
        self.dense = torch.nn.Linear(in_channels, heads * out_channels, bias=bias)
        self._structure: Structure | None = None

    def reset_parameters(self) -> None:
        """Draws new parameters and forgets a cached graph."""
        self.dense.reset_parameters()
        self._structure = None

    def _map(self, x: Tensor) -> Tensor:
        check_tensors(x=x)
        if x.dim() != 2 or x.shape[1] != self.in_channels:
            raise ValueError(f"x has shape {list(x.shape)}; expected [nodes, {self.in_channels}]")
        return self.dense(x)

    def _kept(self, h: Tensor) -> Structure | None:
        """With `cached`, the first call's structure, on the device of `h`."""
        kept = self._structure if self.cached else None
        if kept is not None and kept.edges.graph.device != _device.name_of(h.device):
            kept = self._structure = kept.constant(h.device)
        return kept

    def _edges(self, edge_index: Tensor | None, h: Tensor) -> Edges:
        check_tensors(edge_index=edge_index)
        assert edge_index is not None
        if edge_index.layout != torch.strided:
            raise TypeError(f"edge_index has layout {edge_index.layout}; expected a dense [2, E] tensor")
        return resolve(edge_index, h, h.shape[0], self.flow, self._strategy)

    def _unfused_ends(self, edge_index: Tensor, h: Tensor) -> tuple[Tensor, Tensor]:
        """Sources and targets for the `ref` layers. They check the others, so they use no gnnops operator."""
        check_tensors(edge_index=edge_index)
        if edge_index.dim() != 2 or edge_index.shape[0] != 2 or edge_index.is_floating_point():
            raise ValueError(f"edge_index is {edge_index.dtype} {list(edge_index.shape)}; expected [2, E] integers")
        if edge_index.numel() and not 0 <= edge_index.min() <= edge_index.max() < h.shape[0]:
            raise ValueError(
                f"edge_index spans {edge_index.min()} to {edge_index.max()}; expected 0 to {h.shape[0] - 1}"
            )
        first, second = edge_index.long()
        return (first, second) if self.flow == "source_to_target" else (second, first)


def is_prepared(edge_index: Tensor | None, **structure: Tensor | None) -> bool:
    """Whether the call brings a prepared structure, which must then be whole and alone."""
    given = [name for name, array in structure.items() if array is not None]
    if not given:
        return False
    if edge_index is not None:
        raise ValueError(f"got both edge_index and {given[0]}; expected the edges or a prepared structure")
    check_tensors(**structure)
    return True
