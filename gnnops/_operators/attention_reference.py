"""Attention and its gradients in plain NumPy, with an array for each edge."""

import numpy as np

from gnnops._arrays.arrays import Array
from gnnops._operators.base import Named
from gnnops._operators.declarations import DST, EDGE, EDGE_AND_LOOP, SRC
from gnnops._operators.dropout import dropout_scalars, kept_entries
from gnnops._operators.kept_edges import KeptEdges


def attend(
    edges: KeptEdges, x: Named, kind: str, factor: float, self_loops: bool, dropout: float, masked_is_nan: bool = False
) -> Named:
    """The results, or with `g` among the inputs the gradients. It recomputes what the kernels would save."""
    edges = edges.looped() if self_loops else edges

    def per_edge(values: Array) -> Array:
        """An implicit loop has no edge terms."""
        if values is None:
            return 0
        return np.concatenate([values, np.zeros((edges.rows[DST], *values.shape[1:]))])[edges.ids]

    q, k = x["q"][edges.dst], x["k"][edges.src]
    edge_x, edge_score = per_edge(x["edge_x"]), per_edge(x["edge_score"])
    message = k if kind == "gatv2" else edge_x + (0 if x["v"] is None else x["v"][edges.src])
    if kind == "dot":
        scores = factor * (q * (k + edge_x)).sum(-1) + edge_score
    else:
        inner = q + k + edge_x + edge_score
        slope = np.where(inner > 0, 1, factor)
        scores = inner * slope if kind == "gat" else (x["att"] * inner * slope).sum(-1)
    attention, _ = edges.softmax(scores)
    if masked_is_nan:
        attention = np.where(edges.sum(attention)[edges.dst] == 0, np.nan, attention)
    scale = 1
    if dropout:
        scale = kept_entries(x["seed"], edges.ids, q.shape[1], dropout) * dropout_scalars(dropout)["dropout_scale"]
    weight = (attention * scale)[..., None]
    if "g" not in x:
        rows = EDGE_AND_LOOP if self_loops else EDGE
        return {"out": edges.sum(weight * message), "attention": edges.spread(attention, rows)}

    g = x["g"][edges.dst]
    d_attention = (g * message).sum(-1) * scale + per_edge(x["g_attention"])
    d_score = attention * (d_attention - edges.sum(attention * d_attention)[edges.dst])
    d_message, d_att = weight * g, None
    if kind == "gat":
        d_q = d_k = d_edge_x = d_score = d_score * slope
    elif kind == "gatv2":
        d_q = d_edge_x = d_score[..., None] * x["att"] * slope
        d_k = d_q + d_message
        d_att = (d_score[..., None] * inner * slope).sum(0, keepdims=True)
    else:
        d_q = factor * d_score[..., None] * (k + edge_x)
        d_k = factor * d_score[..., None] * q
        d_edge_x = d_k if x["edge_x"] is None else d_k + d_message
    return {
        "d_q": edges.sum(d_q),
        "d_k": edges.sum(d_k, SRC),
        "d_v": edges.sum(d_message, SRC),
        "d_att": d_att,
        "d_edge_x": edges.spread(d_edge_x) if x["edge_x"] is not None else None,
        "d_edge_score": edges.spread(d_score),
    }
