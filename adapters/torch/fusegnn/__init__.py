"""fuseGNN's PyTorch interface on gnnops. `tar` means target; every node has an implicit loop.

`geoGCNConv` and `geoGATConv` are PyG's layers, imported when first used.
"""

from typing import Any

from ._functional import (
    coo2csr,
    csr2csc,
    dropout,
    fused_gar_agg,
    fused_gas_agg,
    gat_gar_edge_weight,
    gat_gas_edge_weight,
    gcn_gar_edge_weight,
    gcn_gas_edge_weight,
)
from ._gat import garGATConv, gasGATConv, refGATConv
from ._gcn import garGCNConv, gasGCNConv, refGCNConv
from ._models import GAT, GCN, gat_config, gcn_config
from ._models import pyg_layer as _pyg_layer

# The two geo layers are left out, so that `import *` does not need PyG.
__all__ = [
    "GAT",
    "GCN",
    "coo2csr",
    "csr2csc",
    "dropout",
    "fused_gar_agg",
    "fused_gas_agg",
    "garGATConv",
    "garGCNConv",
    "gasGATConv",
    "gasGCNConv",
    "gat_config",
    "gat_gar_edge_weight",
    "gat_gas_edge_weight",
    "gcn_config",
    "gcn_gar_edge_weight",
    "gcn_gas_edge_weight",
    "refGATConv",
    "refGCNConv",
]


def __getattr__(name: str) -> Any:
    if name in ("geoGCNConv", "geoGATConv"):
        return _pyg_layer(name.removeprefix("geo"))
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


for _name in __all__:
    if isinstance(globals()[_name], type):
        globals()[_name].__module__ = __name__  # the name that pickles hold
