"""From settings and a description of the data to a model."""

import inspect
from collections.abc import Callable
from typing import Any

import torch

from gnnops.training._defaults import ATTENTION_MODELS
from gnnops.training._model import fusegnn
from gnnops.training._model.graph import GraphClassifier
from gnnops.training._model.link import LinkModel
from gnnops.training._model.node import NodeClassifier
from gnnops.training._model.relational import RelationalModel
from gnnops.training._settings import Settings, filled

MakeModel = Callable[..., torch.nn.Module]

# Each optional feature matrix, and the argument that tells a model its width.
_WIDTH_ARGUMENTS = {"edge_features": "edge_dim", "graph_features": "graph_dim"}


def usable_features(settings: Settings, make_model: MakeModel | None) -> list[str]:
    """The optional feature matrices that the model can read."""
    if make_model is not None:
        arguments = inspect.signature(make_model).parameters
        return [field for field, argument in _WIDTH_ARGUMENTS.items() if argument in arguments]
    reads_edges = settings.model in ("gin", "gine", *ATTENTION_MODELS) and not settings.mode
    return ["graph_features", "edge_features"] if reads_edges else ["graph_features"]


def build_model(
    settings: Settings, data: dict[str, Any], fitted: dict[str, Any], make_model: MakeModel | None = None
) -> torch.nn.Module:
    s, widths = filled(settings), fitted["widths"]
    inputs = widths["features"]
    outputs = s.hidden * (s.heads or 1) if s.task == "link" else len(data["classes"])
    options = {argument: widths[field] for field, argument in _WIDTH_ARGUMENTS.items() if field in widths}
    shape = {"layers": s.layers, "dropout": s.dropout}
    num_types = len(data.get("types") or ())
    model: torch.nn.Module
    if make_model is not None:
        model = make_model(inputs, outputs, **options)
    elif s.mode:
        model = fusegnn.build_model(s, inputs, outputs)
    elif s.model == "rgcn":
        model = RelationalModel(inputs, s.hidden, None if s.task == "link" else outputs, num_types, **shape)
    elif data["task"] == "graph":
        options |= {"graph_size": fitted["graph_size"]} if s.pooling == "scaled" else {"pooling": s.pooling}
        model = GraphClassifier(s.model, inputs, s.hidden, outputs, heads=s.heads or 1, **shape, **options)
    else:
        options |= {"residual": bool(s.residual), "norm": None if s.norm == "none" else s.norm}
        model = NodeClassifier(s.model, inputs, s.hidden, outputs, heads=s.heads or 1, **shape, **options)
    return LinkModel(model, outputs, num_types) if s.task == "link" else model


def decayed_parameters(model: Any) -> list[torch.Tensor]:
    """GCN's paper, and fuseGNN for both its models, apply weight decay to the first layer alone."""
    if hasattr(model, "reg_params"):
        return list(model.reg_params)
    first_only = isinstance(model, NodeClassifier) and model.kind == "gcn" and not hasattr(model, "skips")
    return list((model.convs[0] if first_only else model).parameters())
