"""The names under which models that were pickled whole look for their classes."""

from gnnops.training._graph_model import GraphClassifier
from gnnops.training._node_model import BatchNorm as _BatchNorm
from gnnops.training._node_model import NodeClassifier

__all__ = ["GraphClassifier", "NodeClassifier", "_BatchNorm"]
