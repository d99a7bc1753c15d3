"""A linear map of joined columns, as the sum of a map for each piece. On the host, that saves storing the whole.

Every node still runs as the user wrote it. The compiler then drops those whose results nothing reads.
"""

from __future__ import annotations

import itertools
import operator
from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor, fx
from torch.nn import functional

from .. import _internals, _maps, _modes
from .sizes import example

_CATS = (torch.cat, torch.concat)
_PRODUCTS = (operator.mul, torch.mul)
#: A smaller whole stays in a cache, and a narrower piece does not repay its own passes in backward.
_FEWEST_ELEMENTS, _NARROWEST = 2**20, 16


class Columns:
    """Follows the results of `cat` through further ones, factors for each row, and slices of the other axes."""

    def __init__(self, graph: fx.Graph) -> None:
        #: The nodes that only linear maps read in the end. So nothing writes to them, or asks for their gradients.
        self._followed: set[fx.Node] = set()
        self._pieces: dict[fx.Node, list[Tensor]] = {}
        for node in reversed(graph.nodes) if _modes.is_only_compiled() else ():
            is_known = node.target in (*_CATS, *_PRODUCTS, operator.getitem)
            if is_known and all(self._only_reads(user, node) for user in node.users):
                self._followed.add(node)

    def _only_reads(self, user: fx.Node, node: fx.Node) -> bool:
        if user.target is functional.linear:
            return not user.kwargs and node not in user.args[1:]
        return user in self._followed or (user.op == "call_method" and user.target == "size")

    def result_of(self, node: Any, result: Any, values: Mapping[fx.Node, Any]) -> Any:
        """Takes each node's result in turn, and gives the one to go on with. `values` has the earlier ones."""
        is_map = node.target is functional.linear and bool(node.args) and node.args[0] in self._pieces
        if not (is_map or node in self._followed) or not _is_ordinary(result):
            return result
        args, kwargs = fx.map_arg((node.args, node.kwargs), values.__getitem__)
        if is_map and _suits_kernel(*args):
            return _mapped(self._pieces[node.args[0]], *args)
        if not is_map and (pieces := self._pieces_of(node, result, args, kwargs)):
            self._pieces[node] = pieces
        return result

    def _pieces_of(self, node: Any, result: Tensor, args: Any, kwargs: Any) -> list[Tensor]:
        if node.target in _CATS and args and isinstance(node.args[0], list | tuple):
            dim = args[1] if len(args) > 1 else kwargs.get("dim", 0)
            if type(dim) is not int or dim not in (-1, result.ndim - 1) or "out" in kwargs:
                return []
            if not all(_is_ordinary(x) and x.ndim == result.ndim and _is_wide(x) for x in args[0]):
                return []
            # A copy costs nothing, unless the original is written to later.
            return [y for part, x in zip(node.args[0], args[0]) for y in self._pieces.get(part) or [x.clone()]]
        if node.target in _PRODUCTS and not kwargs:
            for whole, factor in zip(node.args, args[::-1]):
                if whole in self._pieces and _is_same_along_row(factor):
                    return [piece * factor for piece in self._pieces[whole]]
        if node.target is operator.getitem and node.args[0] in self._pieces and _keeps_rows_whole(*args):
            return [piece[args[1]] for piece in self._pieces[node.args[0]]]
        return []


def _is_ordinary(x: Any) -> bool:
    return _modes.is_compiled_for_host(x) and x.dtype is torch.float32 and x.ndim > 1


def _is_wide(x: Tensor) -> bool:
    return type(x.shape[-1]) is int and x.shape[-1] >= _NARROWEST


def _is_same_along_row(factor: Any) -> bool:
    if _is_ordinary(factor):
        return type(factor.shape[-1]) is int and factor.shape[-1] == 1
    return type(factor) in (int, float)


def _keeps_rows_whole(x: Tensor, key: Any) -> bool:
    items = key if isinstance(key, tuple) else (key,)
    return len(items) < x.ndim and all(type(item) in (int, slice) for item in items)


def _suits_kernel(whole: Tensor, weight: Any, bias: Any = None) -> bool:
    if not (_maps.is_learned(weight) and weight.ndim == 2) or (bias is not None and bias.ndim != 1):
        return False
    return example(whole.numel(), 0) >= _FEWEST_ELEMENTS and _maps.may_serve(whole.flatten(0, -2))


def _mapped(pieces: list[Tensor], whole: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    rows = [piece.flatten(0, -2).contiguous() for piece in pieces]
    blocks = weight.split([x.shape[1] for x in rows], 1)
    out = _maps.sum_of_maps(bias, *itertools.chain(*zip(rows, blocks)))
    return _internals.reshape_new(out, (*whole.shape[:-1], weight.shape[0]))
