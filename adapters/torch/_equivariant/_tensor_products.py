"""e3nn's `TensorProduct` of lazy tensors, as a lazy tensor."""

import dataclasses
import functools
import sys
from typing import Any

import numpy as np
import torch
from torch import Tensor

from gnnops._compiler.expr import axes, shapes
from gnnops._compiler.expr import operations as ops
from gnnops._compiler.expr.nodes import Expr

from .. import _internals
from .._capture import _state, _terms
from .._capture._forms._arithmetic import derived, operand
from .._capture._lazy import Lazy, computed, is_pending
from .._capture._rules import Declined, require
from . import _element_maps
from ._constants import read_once


@dataclasses.dataclass(frozen=True, eq=False)
class _Path:
    """One instruction. `features`, `attributes` and `weights` are where it starts in each argument."""

    features: int
    attributes: int
    weights: int
    output: int
    channels: int
    #: `[copies of the attribute, feature's components, attribute's, output's]`, with the path's normalisation.
    coefficients: Any


def is_one(module: Any) -> bool:
    base = getattr(sys.modules.get("e3nn.o3"), "TensorProduct", None)
    return base is not None and isinstance(module, base) and type(module).forward is base.forward


def _is_channelwise(module: Any) -> bool:
    return bool(module.weight_numel) and all(x.connection_mode == "uvu" and x.has_weight for x in module.instructions)


def expect(module: Any, scope: _state.Scope) -> None:
    """Its features and weights are worth keeping lazy on small graphs too, if only to say why they are not fused."""
    if _is_channelwise(module) or not module.shared_weights:
        scope.gathered_widths.add(module.irreps_in1.dim)
    if _is_channelwise(module) and not module.shared_weights:
        scope.mapped_widths.add(module.weight_numel)


def forward(module: Any, x: Any, y: Any, weight: Any = None) -> Tensor:
    lazies = [value for value in (x, y, weight) if is_pending(value)]
    if lazies and _state.active():
        try:
            return _lazy_product(module, lazies, [x, y, module.weight if weight is None else weight])
        except Declined:
            reason = "is fused only in float32 or float64, with one row for each edge"
            reason = reason if _is_channelwise(module) else "is fused only if all its instructions are weighted 'uvu'"
            for lazy in lazies:
                computed(lazy, f"a tensor product {reason}")
    elif (scope := _state.active()) and _element_maps.suits(module, x, y, weight):
        scope.has_mapped = True
        with _internals.no_torch_function():
            return _element_maps.mapped(module, x, y)
    return type(module).forward(module, x, y, weight)


def _lazy_product(module: Any, lazies: list[Lazy], operands: list[Any]) -> Lazy:
    lead = lazies[0]
    require(_is_channelwise(module) and not torch.is_autocast_enabled(lead.device.type))
    require(lead.dtype in (torch.float32, torch.float64) and all(lazy.permuted is None for lazy in lazies))
    require(all(isinstance(x, Tensor) and 0 < x.ndim <= lead.ndim and x.dtype == lead.dtype for x in operands))
    require(operands[2].ndim == 1 if module.shared_weights else operands[2].ndim > 1)
    terms = [operand(x, lead.frame, lead.ndim, lead.device)[0] for x in operands]
    widths = module.irreps_in1.dim, module.irreps_in2.dim, module.weight_numel
    require(lead.frame.axis == 0 and all(term.expr.shape == (width,) for term, width in zip(terms, widths)))
    require(all(term.is_double() == (lead.dtype is torch.float64) for term in terms))
    for term in terms:  # e3nn keeps each factor for the gradients of the others
        if term.expr in term.leaves and any(other.has_gradient for other in terms if other is not term):
            term.leaves[term.expr].is_kept_by_pytorch = True
    build = functools.partial(_product, *_paths(module, lead.dtype, lead.device))
    return derived(_terms.combined(build, *terms), lead.dtype, lead.frame, *lazies)


@read_once
def _paths(module: Any, dtype: torch.dtype, device: torch.device) -> tuple[tuple[_Path, ...], tuple[int, ...]]:
    """The paths, and the sizes of the outputs.

    The coefficients are what the module itself gives for unit vectors. Their signs differ between e3nn's versions, and
    a loaded model has those of the version that saved it.
    """
    irreps = module.irreps_in1, module.irreps_in2, module.irreps_out
    paths, first_weight = [], 0
    for instruction in (x for x in module.instructions if 0 not in x.path_shape):
        (channels, copies), places = instruction.path_shape, instruction[:3]
        starts = [each.slices()[at].start for each, at in zip(irreps, places)]
        i, j, k = (each[at].ir.dim for each, at in zip(irreps, places))
        x, y, weight = (
            np.zeros((i, 1, irreps[0].dim)),
            np.zeros((copies * j, irreps[1].dim)),
            np.zeros(module.weight_numel),
        )
        x[range(i), 0, starts[0] + np.arange(i)] = 1
        y[range(copies * j), starts[1] + np.arange(copies * j)] = 1
        weight[first_weight : first_weight + copies] = 1
        units = (
            torch.tensor(a, dtype=dtype, device=device)
            for a in (x, y, weight if module.shared_weights else weight[None])
        )
        found = type(module).forward(module, *units)[..., starts[2] : starts[2] + k].double().numpy(force=True)
        found[abs(found) < torch.finfo(dtype).eps * abs(found).max()] = 0
        coefficients = found.reshape(i, copies, j, k).swapaxes(0, 1)
        paths.append(_Path(starts[0], starts[1], first_weight, instruction.i_out, channels, coefficients))
        first_weight += channels * copies
    return tuple(paths), tuple(output.dim for output in module.irreps_out)


@functools.lru_cache(maxsize=256)
def _product(paths: tuple[_Path, ...], sizes: tuple[int, ...], x: Expr, y: Expr, weight: Expr) -> Expr:
    """In e3nn's layout, where each irrep is `[channels, components]`."""

    def block(value: Expr, start: int, rows: int, columns: int) -> Expr:
        return shapes.reshape(shapes.part(value, 0, start, 1, rows * columns), (rows, columns))

    def along(path: _Path) -> Expr:
        copies, i, j, _ = path.coefficients.shape
        features, attributes = block(x, path.features, path.channels, i), block(y, path.attributes, copies, j)
        weights = block(weight, path.weights, path.channels, copies)
        return axes.sparse_einsum(["vijk", "ui", "vj", "uv"], "ku", path.coefficients, features, attributes, weights)

    def output(at: int) -> Expr:
        parts = [along(path) for path in paths if path.output == at]
        if not parts:
            return shapes.zeros((sizes[at],))
        return shapes.flat(shapes.transpose(functools.reduce(ops.add_parts, parts), (1, 0)))

    return shapes.concat([output(at) for at, size in enumerate(sizes) if size], 0)
