"""A sum of linear maps as one call of the host's kernel, which then stores none of the addends.

Every node still runs as the user wrote it. The compiler then drops those whose results nothing reads.
"""

from __future__ import annotations

import operator
from collections.abc import Mapping
from typing import Any, NamedTuple

import torch
from torch import Tensor, fx
from torch.nn import functional

from .. import _maps
from .sizes import is_certain

#: After a graph break, Dynamo records `+` as the method.
_ADDS = (operator.add, torch.add, "add")
#: The kernel reads all the weights for each few rows, so together they must stay in a cache.
_MOST_ENTRIES = 2**18


class _Terms(NamedTuple):
    #: Features and a weight, by turns.
    factors: list[Tensor]
    biases: list[Tensor]


class MapSums:
    """Follows the results of `linear` through `+`, while nothing else reads them."""

    def __init__(self) -> None:
        #: Copies, which cost nothing. A later write misses them, and under `no_grad` they stop the gradient.
        self._terms: dict[fx.Node, _Terms] = {}

    def result_of(self, node: Any, result: Any, values: Mapping[fx.Node, Any]) -> Any:
        """Takes each node's result in turn, and gives the one to go on with. `values` has the earlier ones."""
        if node.target not in (functional.linear, *_ADDS) or node.kwargs or not _maps.may_serve(result):
            return result
        args: Any = fx.map_arg(node.args, values.__getitem__)
        if node.target is functional.linear:
            terms = _terms_of_map(*args) if _is_only_added(node) else None
        elif terms := self._terms_of_sum(node.args, args, result):
            bias = sum(terms.biases[1:], terms.biases[0]) if terms.biases else None
            result = _maps.sum_of_maps(bias, *terms.factors)
        if terms and _is_only_added(node):
            self._terms[node] = _Terms(*([x.clone() for x in part] for part in terms))
        return result

    def _terms_of_sum(self, nodes: Any, addends: Any, result: Tensor) -> _Terms | None:
        if len(nodes) != 2 or not any(node in self._terms for node in nodes):  # a third would be `alpha`
            return None
        terms = _Terms([], [])
        for node, x in zip(nodes, addends):
            if type(x) is int and x == 0:  # with which Python's `sum` begins
                continue
            if node in self._terms and _has_shape(x, result.shape):
                terms.factors.extend(self._terms[node].factors)
                terms.biases.extend(self._terms[node].biases)
            elif _is_bias(x, result.shape[1]):
                terms.biases.append(x)
            else:
                return None
        return terms if sum(weight.numel() for weight in terms.factors[1::2]) <= _MOST_ENTRIES else None


def _is_only_added(node: fx.Node) -> bool:
    return len(node.users) == 1 and all(user.target in _ADDS for user in node.users)


def _terms_of_map(x: Any, weight: Any, bias: Any = None) -> _Terms | None:
    if not (_maps.may_serve(x) and _maps.is_learned(weight) and weight.ndim == 2):
        return None
    if bias is not None and not _is_bias(bias, weight.shape[0]):
        return None
    return _Terms([x, weight], [] if bias is None else [bias])


def _is_bias(x: Any, width: int) -> bool:
    return _maps.is_readable(x) and _has_shape(x, (width,))


def _has_shape(x: Tensor, shape: Any) -> bool:
    return x.ndim == len(shape) and all(is_certain(own == size) for own, size in zip(x.shape, shape))
