"""Models, batching, a partitioned graph and the loop behind `gnnops train`. Needs the `train` extra."""

import sys as _sys

try:
    import torch as _torch  # noqa: F401
except ImportError as _error:
    raise ImportError("training needs PyTorch: pip install 'gnnops[train]'") from _error

from gnnops._migrations.runs import provide_old_modules as _provide_old_modules
from gnnops.training._feeds.loaders import GraphLoader, NeighborLoader
from gnnops.training._inputs.features import SparseFeatures, half_features
from gnnops.training._inputs.splits import stratified_folds
from gnnops.training._model.graph import GraphClassifier
from gnnops.training._model.node import BatchNorm, NodeClassifier
from gnnops.training._model.partition import PartitionedGraph, partition_nodes
from gnnops.training._run.checkpoint import load_checkpoint
from gnnops.training._run.predict import embed, predict
from gnnops.training._run.predict_links import best_links, score_links
from gnnops.training._run.train import train
from gnnops.training._settings import Settings

__all__ = [
    "BatchNorm",
    "GraphClassifier",
    "GraphLoader",
    "NeighborLoader",
    "NodeClassifier",
    "PartitionedGraph",
    "Settings",
    "SparseFeatures",
    "best_links",
    "embed",
    "half_features",
    "load_checkpoint",
    "partition_nodes",
    "predict",
    "score_links",
    "stratified_folds",
    "train",
]

# A pickle names a class by its module, and only this one is stable.
for _class in (BatchNorm, GraphClassifier, GraphLoader, NeighborLoader, NodeClassifier, Settings, SparseFeatures):
    _class.__module__ = __name__
_provide_old_modules(_sys.modules[__name__])
