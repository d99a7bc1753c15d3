"""Fuses gather and scatter code while it runs.

A gather gives a lazy tensor (`_lazy`). By the rules in `_forms/`, operations on it build one of the compiler's
expressions, and a scatter launches that (`_launch`). Any other operation has a kernel compute the tensor, and goes on
in PyTorch.
"""

from . import _norms  # noqa: F401  (registers its stand-ins)
from ._calls import FUSED_UNDESCRIBED, NO_GRAPH_WORK, TOO_SMALL, obstacle, report, run, run_fused
from ._classes import captured_class, edge_index_of, members_for, original_class, run_layer, set_class
from ._forms._scatters import winners
from ._history import forget
from ._index import as_vector
from ._lazy import is_fusable

__all__ = [
    "FUSED_UNDESCRIBED",
    "NO_GRAPH_WORK",
    "TOO_SMALL",
    "as_vector",
    "captured_class",
    "edge_index_of",
    "forget",
    "is_fusable",
    "members_for",
    "obstacle",
    "original_class",
    "report",
    "run",
    "run_fused",
    "run_layer",
    "set_class",
    "winners",
]
