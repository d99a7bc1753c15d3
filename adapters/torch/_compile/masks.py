"""Keeps apart equal selections by a mask, as when two layers drop the same loops.

Inductor would merge them, and then fail on their unknown size.
"""

from __future__ import annotations

import operator
from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor, fx

from .. import _internals

_SELECTIONS = ("nonzero", "masked_select", torch.nonzero, torch.masked_select)


class Masks:
    """Gives the selections in a region a disguised copy of each mask that only the region sees."""

    def __init__(self) -> None:
        self._disguised: dict[fx.Node, Tensor] = {}

    def for_node(self, node: fx.Node, values: Mapping[fx.Node, Any]) -> dict[fx.Node, Tensor]:
        """What `node` reads in place of some of these values."""
        is_first = _internals.has_size_from_data(node) and not torch.compiler.is_exporting()
        masks = node.all_input_nodes
        if node.target is operator.getitem:
            masks = [mask for mask in masks if mask is not node.args[0]]
        elif not (is_first or node.target in _SELECTIONS):
            return {}
        # A later selection by an unchanged mask has the first one's size, and must read the same tensor to get it.
        if is_first:
            self._disguised |= {mask: _unlike_any_other(values[mask]) for mask in masks if _is_own(mask, values[mask])}
        return {mask: self._disguised[mask] for mask in masks if mask in self._disguised}


def _is_own(node: fx.Node, value: Any) -> bool:
    is_mask = isinstance(value, Tensor) and value.dtype is torch.bool
    return is_mask and node.op != "placeholder" and all(user.op != "output" for user in node.users)


def _unlike_any_other(mask: Tensor) -> Tensor:
    """Inductor never merges two calls of `empty`. No number exceeds infinity, so the added term is always false."""
    return mask | (torch.empty((), device=mask.device) > torch.inf)
