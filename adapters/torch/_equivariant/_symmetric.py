"""MACE's symmetric contraction: for each node and channel, a polynomial of the features, weighted by the element.

The module has a weight for each way to couple `n` features. As all `n` are the same vector, most of those ways are
combinations of a few. So its weights are first mapped to those few: 12 of 51, for the usual vector output.
"""

import functools
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from gnnops._compiler.expr import operations as ops
from gnnops._compiler.expr.contractions import Entry, contraction
from gnnops._compiler.expr.leaves import REAL, read
from gnnops._compiler.expr.nodes import Expr
from gnnops._operators.declarations import EDGE

from ..._reports import warn_of_slower_code
from .. import _internals, _modes
from .._capture import _launch, _state
from .._capture._terms import Leaf
from ._constants import read_once

#: What is smaller than this many roundings of the largest coefficient is rounding error.
_ROUNDINGS = 16


class _Polynomial(NamedTuple):
    """`value` reads the features, and then the weights of each degree. `mixtures` make those from the module's."""

    value: Expr
    inputs: list[Expr]
    mixtures: dict[int, Tensor]


def is_one(module: Any) -> bool:
    return type(module).__name__ == "Contraction" and hasattr(module, "U_matrix_1") and hasattr(module, "weights_max")


def forward(module: Any, *args: Any, **kwargs: Any) -> Tensor:
    scope = _state.active()
    if scope and not kwargs and _fits(module, *args):
        x, elements = args
        if polynomial := _polynomial(module, x.dtype, x.device):
            scope.has_mapped = True
            with _internals.no_torch_function():
                return _evaluated(polynomial, module, x, elements)
    return type(module).forward(module, *args, **kwargs)


def _fits(module: Any, *args: Any) -> bool:
    if len(args) != 2 or not all(isinstance(x, Tensor) for x in args) or module.weights_max.ndim != 3:
        return False
    (x, elements), (kinds, _, channels) = args, module.weights_max.shape
    if x.shape[1:] != (channels, module.U_matrix_1.shape[-2]) or elements.shape != (len(x), kinds) or not len(x):
        return False
    is_float = x.dtype in (torch.float32, torch.float64) and not torch.is_autocast_enabled(x.device.type)
    return is_float and x.dtype == module.weights_max.dtype and (x.is_cpu or x.is_cuda) and _modes.is_direct(args)


def _evaluated(polynomial: _Polynomial, module: Any, x: Tensor, elements: Tensor) -> Tensor:
    """The nodes take the place of edges that gather nothing."""
    by_degree = dict(enumerate([*reversed(module.weights), module.weights_max], 1))
    weights = [elements @ (mixture @ by_degree[n]).flatten(1) for n, mixture in polynomial.mixtures.items()]
    leaves = dict(zip(polynomial.inputs, map(Leaf, [x.mT.contiguous(), *weights])))
    (rows,) = _launch.run([_launch.Goal(polynomial.value, EDGE, x.dtype)], leaves, _launch.Edges(len(x), x.device))
    return rows.mT.reshape(len(x), -1)


@read_once
def _polynomial(module: Any, dtype: torch.dtype, device: torch.device) -> _Polynomial | None:
    """None if the module computes something else, as a changed copy of MACE's class may."""
    kinds, _, channels = module.weights_max.shape
    x = read(0, EDGE, REAL, (module.U_matrix_1.shape[-2], channels))
    inputs, mixtures, terms = [x], {}, []
    for degree in range(1, len(module.weights) + 2):
        couplings = getattr(module, f"U_matrix_{degree}").double().numpy(force=True)
        couplings = couplings.reshape(-1, *couplings.shape[-degree - 1 :])  # a scalar output has no axis
        entries, mixture = _independent(couplings, _ROUNDINGS * torch.finfo(dtype).eps)
        if entries:
            inputs.append(read(degree, EDGE, REAL, (len(mixture), channels)))
            mixtures[degree] = torch.tensor(mixture, dtype=dtype, device=device)
            terms.append(contraction(len(couplings), entries, [inputs[-1], *[x] * degree]))
    if not terms:
        return None
    polynomial = _Polynomial(functools.reduce(ops.add_parts, terms), inputs, mixtures)
    rng = np.random.default_rng(0)
    trial = [torch.tensor(rng.normal(size=n), dtype=dtype, device=device) for n in ((2, *x.shape[::-1]), (2, kinds))]
    ours, theirs = _evaluated(polynomial, module, *trial), type(module).forward(module, *trial)
    if ours.shape == theirs.shape and (ours - theirs).norm() <= 1e-3 * theirs.norm():
        return polynomial
    warn_of_slower_code("Contraction", "its results are not MACE's")
    return None


def _independent(couplings: Any, tolerance: float) -> tuple[list[Entry], Any]:
    """The entries of the sparsest couplings that span all, and the matrix that maps all weights to theirs.

    `couplings` is `[output, factor, ..., factor, coupling]`.
    """
    least = tolerance * abs(couplings).max()
    places = np.argwhere(couplings)
    ordered = np.column_stack([places[:, 0], np.sort(places[:, 1:-1], axis=1)])
    monomials, numbers = np.unique(ordered, axis=0, return_inverse=True)
    table = np.zeros((len(monomials), couplings.shape[-1]))
    np.add.at(table, (numbers.ravel(), places[:, -1]), couplings[couplings != 0])
    table[abs(table) <= least] = 0

    chosen: list[int] = []
    for column in np.argsort(np.count_nonzero(table, axis=0), kind="stable"):
        nearest = table[:, chosen] @ np.linalg.lstsq(table[:, chosen], table[:, column])[0]
        if abs(table[:, column] - nearest).max(initial=0) > least:
            chosen.append(column)
    basis = table[:, chosen]
    entries = [
        Entry(int(monomials[row, 0]), (weight, *monomials[row, 1:].tolist()), basis[row, weight])
        for row, weight in np.argwhere(basis).tolist()
    ]
    return entries, np.linalg.lstsq(basis, table)[0]
