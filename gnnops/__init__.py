"""Fused sparse operators for graph neural networks, on CuPy, NumPy, PyTorch and JAX arrays."""

from gnnops import messages
from gnnops._functions.aggregation import aggregate, edge_softmax, sddmm, spmm
from gnnops._functions.attention import dot_attention, gat, gatv2
from gnnops._functions.derivatives import jvp, vjp
from gnnops._functions.gcn import gcn, gcn_norm
from gnnops._functions.groups import dropout, scatter, segment_reduce
from gnnops._functions.relations import rgcn, segment_matmul
from gnnops._functions.settings import backend, get_num_threads, set_num_threads
from gnnops._graph.graph import Graph
from gnnops._messages import message
from gnnops._search.functions import farthest_points, knn_graph, radius_graph
from gnnops._version import __version__

__all__ = [
    "Graph",
    "__version__",
    "aggregate",
    "backend",
    "dot_attention",
    "dropout",
    "edge_softmax",
    "farthest_points",
    "gat",
    "gatv2",
    "gcn",
    "gcn_norm",
    "get_num_threads",
    "jvp",
    "knn_graph",
    "message",
    "messages",
    "radius_graph",
    "rgcn",
    "scatter",
    "sddmm",
    "segment_matmul",
    "segment_reduce",
    "set_num_threads",
    "spmm",
    "vjp",
]
