"""Each model's defaults, and the settings that a kind of run cannot use."""

from typing import Any

import numpy as np

from gnnops.data import Dataset
from gnnops.training._inputs.links import METRICS as LINK_METRICS
from gnnops.training._model import fusegnn
from gnnops.training._notes import note
from gnnops.training._task_choice import is_unbalanced, task_of
from gnnops.training._tasks import TASKS

ATTENTION_MODELS = ("gat", "gatv2", "transformer")

# The first model of each table is its default.
_PLAIN = {"layers": 2, "dropout": 0.5, "lr": 0.01, "weight_decay": 5e-4, "epochs": 200}
_ATTENTION = _PLAIN | {"hidden": 8, "heads": 8, "dropout": 0.6, "lr": 0.005}
_NODE: dict[str, dict[str, Any]] = {
    "gcn": _PLAIN | {"hidden": 16},
    "sage": _PLAIN | {"hidden": 64},
    **dict.fromkeys(ATTENTION_MODELS, _ATTENTION),
    "rgcn": _PLAIN | {"hidden": 32},
}
_POOLED = {"layers": 3, "hidden": 64, "dropout": 0.5, "lr": 0.003, "weight_decay": 0.0, "epochs": 50}
_GRAPH: dict[str, dict[str, Any]] = {
    **dict.fromkeys(("gin", "gine", "gcn"), _POOLED),
    **dict.fromkeys(ATTENTION_MODELS, _POOLED | {"hidden": 16, "heads": 4}),
}
_ENCODER = {"layers": 2, "hidden": 64, "dropout": 0.2, "lr": 0.01, "weight_decay": 0.0, "epochs": 100}
_LINK: dict[str, dict[str, Any]] = {
    **dict.fromkeys(("gcn", "sage"), _ENCODER),
    **dict.fromkeys(ATTENTION_MODELS, _ENCODER | {"hidden": 16, "heads": 4}),
    "rgcn": _ENCODER | {"layers": 1, "hidden": 128},
}
_FEW_COLUMNS = 32
_SAMPLING = ("fanouts", "batch_size", "max_nodes", "max_edges")


def defaults_for(settings: Any, dataset: Dataset) -> dict[str, Any]:
    """A value for each field of `settings` that has a default on this data."""
    task = settings.task or task_of(dataset)
    if task == "link":
        found = _for_links(settings, dataset)
    else:
        settings._refuse("only link prediction draws negatives", "negatives")
        found = (_for_nodes if dataset.node_ptr is None else _for_graphs)(settings, dataset, task)
    if "heads" not in found:
        settings._refuse(f"{found['model']} has no attention", "heads")
    if found["model"] == "rgcn":
        if dataset.edge_type is None:
            raise ValueError(f"rgcn needs edges with types, and those of {dataset.name} have none")
        settings._refuse("rgcn has its own residual connections, and no normalisation", "residual", "norm")
    if task in ("regress", "link"):
        settings._refuse(f"{task} has no classes", "class_weights")
    if settings.schedule == "step":
        found |= {"lr_step": 50, "lr_decay": 0.5}
    else:
        settings._refuse("the schedule is constant; choose the step schedule", "lr_step", "lr_decay")
    if settings.half and not (dataset.node_ptr is not None or "fanouts" in found):
        raise ValueError("half stores features for mini-batches of nodes or graphs; give fanouts or batch_size too")
    if settings.flow == "both" and (dataset.node_ptr is not None or settings.mode or found["model"] == "rgcn"):
        raise ValueError("flow cannot be both here: that serves the node models, other than rgcn and fuseGNN's")
    return {"flow": "source_to_target"} | found | {"task": task, "metric": _metric(settings, dataset, task)}


def _metric(settings: Any, dataset: Dataset, task: str) -> str:
    metrics = LINK_METRICS if task == "link" else TASKS[task].metrics
    if settings.metric is not None:
        if settings.metric not in metrics:
            raise ValueError(f"metric must be one of {', '.join(metrics)} for {task}, found {settings.metric!r}")
        return settings.metric
    if task == "link" and dataset.edge_type is not None:
        return "mrr"
    return "roc_auc" if task == "classify" and is_unbalanced(dataset) else metrics[0]


def _model(name: str | None, table: dict[str, dict[str, Any]], job: str) -> dict[str, Any]:
    name = name or next(iter(table))
    if name not in table:
        raise ValueError(f"model must be one of {', '.join(table)} for {job}, found {name!r}")
    return {"model": name} | table[name]


def _for_nodes(settings: Any, dataset: Dataset, task: str) -> dict[str, Any]:
    is_labelled = _labelled_nodes(dataset)
    # GCN divides a message by the root of its sender's degree, which silences a shop with many payments.
    usual = "sage" if not (settings.model or settings.mode) and _are_a_kind_apart(dataset, is_labelled) else None
    found = _model(settings.model or usual, _NODE, "node regression" if task == "regress" else "node classification")
    settings._refuse("only a collection's graphs are pooled", "pooling")
    if settings.mode:
        if task != "classify":
            raise ValueError(f"mode cannot be used here: fuseGNN's models classify, and the task is {task}")
        settings._refuse("fuseGNN's models train on the whole graph", *_SAMPLING)
        settings._refuse("fuseGNN's models have fixed layers", "residual", "norm")
        return found | fusegnn.defaults(found["model"], dataset.name, settings.layers)
    # The published settings above suit bags of words, which survive heavy dropout and averaging over neighbours.
    # A table of few columns does not, and nor do the targets of regress and multilabel.
    if dataset.features is not None and dataset.features.shape[1] < _FEW_COLUMNS:
        found["dropout"] = 0.1
    if task != "classify":
        found["dropout"] = 0.0 if task == "regress" else 0.1
        if found["model"] != "rgcn":
            found |= {"residual": True} | ({"hidden": 64} if found["model"] == "gcn" else {})
    if found["model"] == "rgcn":
        settings._refuse("rgcn trains on the whole graph", *_SAMPLING)
    elif any(getattr(settings, name) for name in _SAMPLING):
        layers = len(settings.fanouts) if settings.fanouts else settings.layers or found["layers"]
        if settings.layers not in (None, layers):
            raise ValueError(f"fanouts must hold one count for each of {settings.layers} layers, found {layers}")
        found |= {"layers": layers, "fanouts": (25,) + (10,) * (layers - 1)} | _batch_size(settings, 1024)
    if settings.flow is None and found["model"] != "rgcn" and _have_unheard_neighbours(dataset, is_labelled):
        cause = f"most labelled nodes of {dataset.name} have neighbours from which no edge leads to a label"
        note(f"{cause}, so messages run both ways; --flow source_to_target turns this off")
        found["flow"] = "both"
    return found


def _labelled_nodes(dataset: Dataset) -> Any:
    labels = np.full(dataset.num_nodes, -1) if dataset.labels is None else dataset.labels
    return (~np.isnan(labels) if labels.dtype.kind == "f" else labels >= 0).reshape(len(labels), -1).any(1)


def _are_a_kind_apart(dataset: Dataset, is_labelled: np.ndarray) -> bool:
    """Whether no edge joins two labelled nodes, where chance would give ten or more."""
    if is_labelled.all() or dataset.num_edges * is_labelled.mean() ** 2 < 10:
        return False
    return not (is_labelled[dataset.src] & is_labelled[dataset.dst] & (dataset.src != dataset.dst)).any()


def _have_unheard_neighbours(dataset: Dataset, is_labelled: np.ndarray) -> bool:
    """Whether most labelled nodes point to a node whose messages reach no labelled one, as payments do to shops."""
    if is_labelled.all():
        return False
    is_heard = is_labelled.copy()
    for _ in range(2):  # as far as the default models see
        is_heard[dataset.src[is_heard[dataset.dst]]] = True
    senders = dataset.src[~is_heard[dataset.dst]]
    return 2 * len(np.unique(senders[is_labelled[senders]])) > int(is_labelled.sum())


def _for_graphs(settings: Any, dataset: Dataset, task: str) -> dict[str, Any]:
    found = _model(settings.model, _GRAPH, "graph regression" if task == "regress" else "graph classification")
    settings._refuse("a collection trains on whole graphs, with gnnops's own models", "fanouts", "mode")
    settings._refuse("the graph models normalise every layer, and pool each one's output", "residual", "norm")
    if found["model"] == "gine" and (dataset.edge_features is None or settings.ignore_edge_features):
        raise ValueError(f"gine needs edge features, and none of {dataset.name} are in use; choose gin")
    if task == "regress":
        found |= {"dropout": 0.0, "epochs": 100}
    found |= {"pooling": "scaled"} | _batch_size(settings, 32)
    return found | ({"folds": 10} if dataset.train is None else {})


def _for_links(settings: Any, dataset: Dataset) -> dict[str, Any]:
    if dataset.node_ptr is not None:
        raise ValueError(f"link prediction needs a single graph, but {dataset.name} is a collection")
    typed = dataset.edge_type is not None
    found = _model(settings.model or ("rgcn" if typed else None), _LINK, "link prediction")
    unused = ("fanouts", "max_nodes", "max_edges", "half", "mode", "pooling")
    settings._refuse("link prediction encodes the whole graph's nodes, with gnnops's own models", *unused)
    if settings.flow not in (None, "source_to_target"):
        raise ValueError("flow cannot be used here: link prediction sends messages both ways")
    if found["model"] != "rgcn":
        found["norm"] = "batch"
    return found | {"negatives": 32 if typed else 1}


def _batch_size(settings: Any, default: int) -> dict[str, int]:
    return {} if settings.max_nodes or settings.max_edges else {"batch_size": default}
