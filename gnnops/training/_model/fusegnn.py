"""Training as fuseGNN does it: its models, in one of its four modes, with its settings."""

from types import SimpleNamespace
from typing import Any

import numpy as np
import torch

from gnnops.data import Dataset


def defaults(model: str, data_name: str, layers: int | None) -> dict[str, Any]:
    """fuseGNN's settings for a data set; those for Cora if it has none."""
    from gnnops.adapters.torch import fusegnn

    if model not in ("gcn", "gat"):
        raise ValueError(f"model must be gcn or gat when a mode is given, found {model!r}")
    if layers not in (None, 2):
        raise ValueError(f"layers must be 2 when a mode is given, found {layers}")
    table = {name.lower(): row for name, row in getattr(fusegnn, f"{model}_config").items()}
    row = table.get(data_name.lower().removeprefix("ind."), table["cora"])
    found = {
        "hidden": row["hidden"],
        "dropout": row["drop_rate"],
        "lr": row["lr"],
        "weight_decay": row["weight_decay"],
    }
    return found | ({"heads": 1} if model == "gat" else {})


def build_model(settings: Any, num_features: int, num_classes: int) -> torch.nn.Module:
    from gnnops.adapters.torch import fusegnn

    options = {"drop_rate": settings.dropout, "mode": settings.mode, "flow": settings.flow}
    if settings.model == "gcn":
        return fusegnn.GCN(num_features, settings.hidden, num_classes, **options)
    return fusegnn.GAT(num_features, settings.hidden, settings.heads, num_classes, **options)


def data_object(dataset: Dataset, x: torch.Tensor) -> SimpleNamespace:
    """The models' one argument."""
    edge_index = torch.tensor(np.stack([dataset.src, dataset.dst]), dtype=torch.int64, device=x.device)
    weight = None if dataset.weight is None else torch.tensor(dataset.weight, dtype=x.dtype, device=x.device)
    return SimpleNamespace(x=x, edge_index=edge_index, edge_attr=weight)
