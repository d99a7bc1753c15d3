"""torch_sparse's `SparseTensor` and functions, with its arguments and results, and nothing to build."""

from collections.abc import Callable

from .._extensions.names import missing_name
from ._arithmetic import *  # noqa: F403
from ._arithmetic import add, add_nnz, matmul, mul, mul_nnz
from ._entries import *  # noqa: F403
from ._lists import *  # noqa: F403
from ._storage import SparseStorage as SparseStorage
from ._tensor import SparseTensor, Unscripted

#: The release of torch_sparse that this module stands in for.
__version__ = "0.6.18"
__getattr__ = missing_name("torch_sparse")

#: The functions that are also methods of `SparseTensor`, and the other names.
_METHODS = """t narrow select index_select index_select_nnz masked_select masked_select_nnz permute remove_diag set_diag
    fill_diag get_diag add add_ add_nnz add_nnz_ mul mul_ mul_nnz mul_nnz_ sum mean min max matmul random_walk partition
    reverse_cuthill_mckee saint_subgraph sample sample_adj"""
_OTHERS = """SparseStorage SparseTensor cat coalesce transpose eye spmm spspmm spadd to_torch_sparse from_torch_sparse
    to_scipy from_scipy"""
__all__ = [*_METHODS.split(), *_OTHERS.split()]


def _in_place(function: Callable[..., SparseTensor]) -> Callable[..., SparseTensor]:
    return lambda src, *args, **kwargs: src.set_value_(function(src, *args, **kwargs).storage.value())


add_, add_nnz_, mul_, mul_nnz_ = _in_place(add), _in_place(add_nnz), _in_place(mul), _in_place(mul_nnz)
_ALIASES = {add: "__add__ __radd__", mul: "__mul__ __rmul__", matmul: "__matmul__ spmm spspmm"}
for _name in _METHODS.split():
    for _alias in (_name, *_ALIASES.get(globals()[_name], "").split()):
        setattr(Unscripted, _alias, globals()[_name])
