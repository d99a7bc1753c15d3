"""`Reduce` and `EdgeMap` in plain NumPy, with a message stored for each edge."""

import numpy as np

from gnnops._arrays.arrays import Array
from gnnops._operators.base import Named
from gnnops._operators.kept_edges import KeptEdges

_NO_EDGE = 2**31


def _winners_only(edges: KeptEdges, values: Array, winner: Array, winner_at_src: bool) -> Array:
    if winner is None:
        return values
    won = winner[edges.src if winner_at_src else edges.dst] == edges.ids[:, None, None]
    return np.where(won, values, 0)


def reduce(
    edges: KeptEdges, inputs: Named, how: str, combine: str, relu: bool, winner_at_src: bool, initial: float | None
) -> Named:
    x, weight, edge_x, self_weight = (inputs[name] for name in ("x", "weight", "edge_x", "self_weight"))
    message = edge_x[edges.ids] if x is None else x[edges.src]
    if x is not None and edge_x is not None:
        message = message + edge_x[edges.ids] if combine == "add" else message * edge_x[edges.ids]
    if weight is not None:
        message = message * weight[edges.ids, :, None]
    if relu:
        message = np.maximum(message, 0)
    message = _winners_only(edges, message, inputs["winner"], winner_at_src)
    count = edges.count()[:, None, None]
    if how in ("sum", "mean"):
        out = edges.sum(message)
        out = out / np.maximum(count, 1) if how == "mean" else out
        return {"out": out if self_weight is None else out + self_weight[:, :, None] * x}
    limits = np.iinfo(message.dtype) if message.dtype.kind == "i" else None
    lowest, highest = (limits.min, limits.max) if limits else (-np.inf, np.inf)
    function, start = (np.maximum, lowest) if how == "max" else (np.minimum, highest)
    best = edges.extreme(function, message, start if initial is None else initial)
    wins = (message == best[edges.dst]) | np.isnan(message)
    arg = edges.extreme(np.minimum, np.where(wins, edges.ids[:, None, None], _NO_EDGE), _NO_EDGE)
    if initial is not None:
        return {"out": best, "arg": np.where(best == initial, -1, arg)}
    return {"out": np.where(count > 0, best, 0), "arg": np.where(count > 0, arg, -1)}


def edge_map(edges: KeptEdges, inputs: Named, operation: str, winner_at_src: bool) -> Named:
    multiplies = operation in ("mul", "dot", "gate_mul")

    def gathered(name: str, rows: Array) -> Array:
        return int(multiplies) if inputs[name] is None else inputs[name][rows]

    source, target, term = gathered("src_x", edges.src), gathered("dst_x", edges.dst), gathered("edge_x", edges.ids)
    if operation.startswith("gate"):
        message = source * term if multiplies else source + term
        value = np.where(message > 0, target, 0)
    elif multiplies:
        value = source * target * term
    else:
        value = source - target if operation == "sub" else source + target + term
    value = _winners_only(edges, value, inputs["winner"], winner_at_src)
    return {"out": edges.spread(value.sum(-1) if operation == "dot" else value)}
