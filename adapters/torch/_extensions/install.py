"""Puts gnnops in the place of torch_scatter, torch_sparse, torch_cluster and pyg-lib."""

import multiprocessing
import runpy
import sys
import warnings
from typing import Any

import torch

from .. import cluster, scatter, sparse
from ..sparse import _matmul, _operators, _storage, _tensor
from . import pyg_lib
from .names import stand_in

_CLUSTER_MODULES = "fps graclus grid knn nearest radius rw sampler"
_SPARSE_MODULES = """add bandwidth cat coalesce convert diag eye index_select masked_select metis mul narrow
    permute reduce rw saint sample select spadd spmm spspmm transpose"""
#: Besides its `WITH_` flags, what PyG's modules import from `torch_geometric.typing`.
_PYG_NAMES = ("pyg_lib", "torch_scatter", "torch_sparse", "SparseStorage", "SparseTensor")


def install() -> list[str]:
    """Makes torch_scatter, torch_sparse and torch_cluster importable, and gives PyG what it asks of pyg-lib.

    A real package that imports stays. Returns the names that gnnops stands in for. It lasts for this process and
    its workers, and writes no file.
    """
    names = ["torch_scatter"] if scatter.install() else []
    # Pickles name the classes as torch_sparse does, so each loads the other's.
    homes = {"tensor": sparse.SparseTensor, "storage": sparse.SparseStorage}
    modules = {"tensor": _tensor, "storage": _storage, "matmul": _matmul}
    if stand_in("torch_sparse", sparse, dict.fromkeys(_SPARSE_MODULES.split(), sparse) | modules):
        names.append("torch_sparse")
        vars(torch.ops.torch_sparse).update(_operators.BY_NAME)
        for name, kind in homes.items():
            kind.__module__ = f"torch_sparse.{name}"
    if stand_in("torch_cluster", cluster, dict.fromkeys(_CLUSTER_MODULES.split(), cluster)):
        names.append("torch_cluster")
        warnings.filterwarnings("ignore", "'torch-cluster' is no longer necessary")  # PyG's advice to remove it
    if stand_in("pyg_lib", pyg_lib, dict.fromkeys(("ops", "sampler", "partition"), pyg_lib)):
        names.append("pyg_lib")
        vars(torch.ops.pyg).update({name: getattr(pyg_lib, name) for name in pyg_lib.OPERATORS.split()})
    if hasattr(typing := sys.modules.get("torch_geometric.typing"), "SparseTensor"):
        _tell_pyg(typing)
    vars(multiprocessing.current_process())["_config"]["gnnops"] = _Inherited()  # which every child gets a copy of
    return names


class _Inherited:
    """Unpickling it installs, so that a loader's spawned workers do."""

    def __reduce__(self) -> tuple[Any, ...]:
        return install, ()


def _tell_pyg(typing: Any) -> None:
    """PyG looks for its extensions once, when it is imported. This looks again, and hands its modules the answers."""
    old, new = dict(vars(typing)), runpy.run_path(typing.__file__)
    names = [name for name in new if name.startswith("WITH_") and new[name] != old.get(name)]
    for title, module in tuple(sys.modules.items()) if names else ():
        if title.startswith("torch_geometric"):
            own = vars(module)
            own.update({name: new[name] for name in (*names, *_PYG_NAMES) if name in own and own[name] is old[name]})
    if "WITH_SPLINE" in names and (layer := sys.modules.get("torch_geometric.nn.conv.spline_conv")):
        vars(layer).update(spline_basis=pyg_lib.spline_basis, spline_weighting=pyg_lib.spline_weighting)
