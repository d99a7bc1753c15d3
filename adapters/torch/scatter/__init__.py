"""torch_scatter's functions, with its arguments and results, and nothing to build.

They differ from `gnnops.scatter` in their axis, empty groups and NaN. TorchScript can compile them.
"""

import sys

from .._axes import broadcast
from .._extensions.names import stand_in
from ._composite import scatter_log_softmax, scatter_logsumexp, scatter_softmax, scatter_std
from ._scatter import scatter, scatter_add, scatter_max, scatter_mean, scatter_min, scatter_mul, scatter_sum
from ._segment_coo import (
    gather_coo,
    segment_add_coo,
    segment_coo,
    segment_max_coo,
    segment_mean_coo,
    segment_min_coo,
    segment_sum_coo,
)
from ._segment_csr import (
    gather_csr,
    segment_add_csr,
    segment_csr,
    segment_max_csr,
    segment_mean_csr,
    segment_min_csr,
    segment_sum_csr,
)

__all__ = [
    "broadcast",
    "gather_coo",
    "gather_csr",
    "install",
    "scatter",
    "scatter_add",
    "scatter_log_softmax",
    "scatter_logsumexp",
    "scatter_max",
    "scatter_mean",
    "scatter_min",
    "scatter_mul",
    "scatter_softmax",
    "scatter_std",
    "scatter_sum",
    "segment_add_coo",
    "segment_add_csr",
    "segment_coo",
    "segment_csr",
    "segment_max_coo",
    "segment_max_csr",
    "segment_mean_coo",
    "segment_mean_csr",
    "segment_min_coo",
    "segment_min_csr",
    "segment_sum_coo",
    "segment_sum_csr",
]

#: The release of torch_scatter that this module stands in for.
__version__ = "2.1.2"

# torch_scatter's submodules hold some of the same functions.
composite = utils = sys.modules[__name__]
_SUBMODULES = ("composite", "utils", "scatter", "segment_coo", "segment_csr")


def install() -> bool:
    """Makes `import torch_scatter` give this module, unless the real one imports. Returns whether it does.

    Call it before importing code that needs torch_scatter. It lasts for this process, and writes no file.
    """
    ours = sys.modules[__name__]
    return stand_in("torch_scatter", ours, dict.fromkeys(_SUBMODULES, ours))
