"""fuseGNN's two-layer models, and the settings that it trains them with."""

import importlib
from typing import Any

import torch
from torch import Tensor
from torch.nn import Parameter, functional

from ..nn._base import check_probability
from ._gat import garGATConv, gasGATConv, refGATConv
from ._gcn import garGCNConv, gasGCNConv, refGCNConv

_LAYERS: dict[str, dict[str, type]] = {
    "GCNConv": {"ref": refGCNConv, "gar": garGCNConv, "gas": gasGCNConv},
    "GATConv": {"ref": refGATConv, "gar": garGATConv, "gas": gasGATConv},
}


def _settings(hidden: int, drop_rate: float, weight_decay: float, lr: float, **more: int) -> dict[str, Any]:
    return {"hidden": hidden, "drop_rate": drop_rate, "weight_decay": weight_decay, "lr": lr, **more}


gcn_config = {
    **{name: _settings(16, 0.5, 4e-4, 0.01) for name in ("Cora", "CiteSeer", "PubMed")},
    "Reddit": _settings(128, 0.5, 1e-5, 0.01),
}
gat_config = {
    **{name: _settings(64, 0.6, 5e-4, 0.005, heads=1) for name in ("Cora", "CiteSeer")},
    "PubMed": _settings(64, 0.6, 1e-3, 0.01, heads=1),
    "Reddit": _settings(128, 0.5, 1e-3, 0.01, heads=1),
}


def pyg_layer(name: str) -> Any:
    """PyG's layer class of that name."""
    try:
        return getattr(importlib.import_module("torch_geometric.nn"), name)
    except ModuleNotFoundError as error:
        raise ImportError(
            f"geo{name} and mode='geo' are PyG's layers: pip install torch-geometric, or use mode='gar'"
        ) from error


class _TwoLayers(torch.nn.Module):
    conv1: torch.nn.Module
    conv2: torch.nn.Module

    def __init__(self, drop_rate: float, mode: str) -> None:
        super().__init__()
        if mode not in ("geo", "ref", "gas", "gar"):
            raise ValueError(f"mode is {mode!r}; expected 'geo', 'ref', 'gas' or 'gar'")
        check_probability("drop_rate", drop_rate)
        self.drop_rate = drop_rate
        self.mode = mode

    @property
    def reg_params(self) -> list[Parameter]:
        """The first layer's parameters, which alone get weight decay."""
        return list(self.conv1.parameters())

    @property
    def non_reg_params(self) -> list[Parameter]:
        """The second layer's parameters."""
        return list(self.conv2.parameters())

    def _layer(self, name: str) -> Any:
        return pyg_layer(name) if self.mode == "geo" else _LAYERS[name][self.mode]

    def _drop(self, x: Tensor) -> Tensor:
        return functional.dropout(x, self.drop_rate, self.training)


class GCN(_TwoLayers):
    """Two GCN layers, with a ReLU and dropout between them. `mode` is geo (PyG), ref, gas or gar."""

    def __init__(
        self,
        num_features: int,
        hidden: int,
        num_classes: int,
        cached: bool = True,
        drop_rate: float = 0.5,
        mode: str = "geo",
        flow: str = "source_to_target",
    ) -> None:
        super().__init__(drop_rate, mode)
        layer = self._layer("GCNConv")
        self.conv1 = layer(num_features, hidden, cached=cached, flow=flow)
        self.conv2 = layer(hidden, num_classes, cached=cached, flow=flow)

    def forward(self, data: Any) -> Tensor:
        """Log-probabilities from `data.x`, `data.edge_index` and, if present, weights in `data.edge_attr`."""
        weight = getattr(data, "edge_attr", None)
        if self.mode == "geo" and weight is not None and weight.dim() == 2:
            weight = weight.squeeze(1)
        x = self._drop(self.conv1(data.x, data.edge_index, weight).relu())
        return self.conv2(x, data.edge_index, weight).log_softmax(1)


class GAT(_TwoLayers):
    """Two GAT layers with an ELU between them, and dropout on their inputs and attention."""

    def __init__(
        self,
        num_features: int,
        hidden: int,
        heads: int,
        num_classes: int,
        drop_rate: float = 0.5,
        mode: str = "geo",
        flow: str = "source_to_target",
    ) -> None:
        super().__init__(drop_rate, mode)
        layer = self._layer("GATConv")
        self.conv1 = layer(num_features, hidden, heads=heads, dropout=drop_rate, flow=flow)
        self.conv2 = layer(hidden * heads, num_classes, dropout=drop_rate, flow=flow)

    def forward(self, data: Any) -> Tensor:
        """Log-probabilities from `data.x` and `data.edge_index`."""
        x = functional.elu(self.conv1(self._drop(data.x), data.edge_index))
        return self.conv2(self._drop(x), data.edge_index).log_softmax(1)
