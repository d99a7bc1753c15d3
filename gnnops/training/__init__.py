"""Models, batching, a partitioned graph and the loop behind `gnnops train`. Needs the `train` extra."""

try:
    import torch as _torch  # noqa: F401
except ImportError as _error:
    raise ImportError("training needs PyTorch: pip install 'gnnops[train]'") from _error

from gnnops.training._checkpoint import load_checkpoint
from gnnops.training._features import SparseFeatures, half_features
from gnnops.training._graph_model import GraphClassifier
from gnnops.training._loaders import GraphLoader, NeighborLoader
from gnnops.training._node_model import NodeClassifier
from gnnops.training._partition import PartitionedGraph, partition_nodes
from gnnops.training._predict import embed, predict
from gnnops.training._predict_links import best_links, score_links
from gnnops.training._settings import Settings
from gnnops.training._splits import stratified_folds
from gnnops.training._train import train

__all__ = [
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
