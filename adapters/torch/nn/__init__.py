"""Graph layers with PyG's arguments, results and `state_dict` keys. PyG itself is not needed.

Wherever a layer says `edge_index`, it takes a `[2, E]` tensor, a sparse `adj_t` or a `gnnops.Graph`.
"""

from ._gat import GATConv, GATv2Conv
from ._gcn import GCNConv
from ._gin import GINConv, GINEConv
from ._rgcn import FastRGCNConv, RGCNConv
from ._sage import GraphConv, SAGEConv
from ._transformer import TransformerConv

__all__ = [
    "FastRGCNConv",
    "GATConv",
    "GATv2Conv",
    "GCNConv",
    "GINConv",
    "GINEConv",
    "GraphConv",
    "RGCNConv",
    "SAGEConv",
    "TransformerConv",
]

for _name in __all__:
    globals()[_name].__module__ = __name__  # the name that pickles hold
