"""The operators and their gradients in plain float64, sharing no code with any contender."""

from collections.abc import Callable

import numpy as np
import scipy.sparse

from gnnops._bench.cases import HALVES, WrongResult
from gnnops._bench.inputs.edges import Sample

SLOPE = 0.2
_TOLERANCE = {"float64": 1e-9, "float32": 1e-3, "float16": 1e-2, "bfloat16": 6e-2}

Array = np.ndarray
#: A result, and the function from its gradient to those of the inputs.
Answer = tuple[Array, Callable[[Array], list[Array]]]


def compare(what: str, got: Array, want: Array, dtype: str = "float32", terms: Array | None = None) -> None:
    """Elementwise. Sums cancel, so the bound follows each row's size and its `terms`, which are of size 1."""
    if got.shape != want.shape:
        raise WrongResult(f"{what} has shape {got.shape}; expected {want.shape}")
    rows = want.reshape(len(want) if want.ndim > 1 else 1, -1)
    floor = (1 if dtype in HALVES else 0.05) * (1 if terms is None else np.sqrt(np.maximum(terms, 1))[:, None])
    size = np.sqrt(np.square(rows).mean(1, keepdims=True)) + floor
    bad = ~(np.abs(got.reshape(rows.shape) - rows) <= _TOLERANCE[dtype] * (np.abs(rows) + size))
    if bad.any():
        first = int(bad.argmax())
        raise WrongResult(
            f"{what} is wrong in {bad.sum():,} of {bad.size:,} values checked, "
            f"such as {got.flat[first]:.6g} for {want.flat[first]:.6g}"
        )


def _matrix(s: Sample, values: Array) -> scipy.sparse.coo_array:
    return scipy.sparse.coo_array((values, (s.dst, s.src)), shape=(len(s.targets), len(s.sources)))


def _sum(index: Array, count: int, values: Array) -> Array:
    ones = np.ones(len(index)), (index, np.arange(len(index)))
    return scipy.sparse.coo_array(ones, shape=(count, len(index))) @ values


def _dots(a: Array, b: Array) -> Array:
    return np.einsum("ed,ed->e", a, b)


def _largest(s: Sample, values: Array) -> Array:
    starts = np.flatnonzero(np.diff(s.dst, prepend=-1))
    out = np.zeros((len(s.targets), *values.shape[1:]))
    out[s.dst[starts]] = np.maximum.reduceat(values, starts)
    return out


def spmm(s: Sample, x: Array, weight: Array) -> Answer:
    matrix = _matrix(s, weight)
    return matrix @ x, lambda g: [matrix.T @ g]


def maximum(s: Sample, x: Array) -> Answer:
    out = _largest(s, x[s.src])

    def pull(g: Array) -> list[Array]:
        # Random features tie only over repeated edges, where every rule for ties gives the same sum.
        wins = (x[s.src] == out[s.dst]).astype(float)
        share = g / np.maximum(_sum(s.dst, len(s.targets), wins), 1)
        return [_sum(s.src, len(s.sources), wins * share[s.dst])]

    return out, pull


def sddmm(s: Sample, src_x: Array, dst_x: Array) -> Answer:
    return _dots(src_x[s.src], dst_x[s.dst]), lambda g: [_matrix(s, g).T @ dst_x, _matrix(s, g) @ src_x]


def _attend(s: Sample, score: Array, values: Array) -> Answer:
    """The gradients are those of the scores and the values."""
    weight = np.exp(score - _largest(s, score)[s.dst])
    weight /= np.bincount(s.dst, weight)[s.dst]
    matrix = _matrix(s, weight)
    out = matrix @ values
    return out, lambda g: [weight * (_dots(g[s.dst], values[s.src]) - _dots(g, out)[s.dst]), matrix.T @ g]


def _gat(s: Sample, x: Array, src_score: Array, dst_score: Array) -> Answer:
    z = src_score[s.src] + dst_score[s.dst]
    slope = np.where(z > 0, 1, SLOPE)
    out, back = _attend(s, z * slope, x)

    def pull(g: Array) -> list[Array]:
        d_score, d_x = back(g)
        d_z = d_score * slope
        return [d_x, np.bincount(s.src, d_z, len(s.sources)), np.bincount(s.dst, d_z, len(s.targets))]

    return out, pull


def _gatv2(s: Sample, src_x: Array, dst_x: Array, att: Array) -> Answer:
    z = src_x[s.src] + dst_x[s.dst]
    slope = np.where(z > 0, 1, SLOPE)
    z *= slope
    out, back = _attend(s, z @ att[0], src_x)

    def pull(g: Array) -> list[Array]:
        d_score, d_x = back(g)
        d_z = d_score[:, None] * att * slope
        return [d_x + _sum(s.src, len(s.sources), d_z), _sum(s.dst, len(s.targets), d_z), (d_score @ z)[None]]

    return out, pull


def _dot_attention(s: Sample, q: Array, k: Array, v: Array) -> Answer:
    scale = q.shape[1] ** -0.5
    out, back = _attend(s, scale * _dots(q[s.dst], k[s.src]), v)

    def pull(g: Array) -> list[Array]:
        d_score, d_v = back(g)
        matrix = _matrix(s, scale * d_score)
        return [matrix @ k, matrix.T @ q, d_v]

    return out, pull


def _by_head(one_head: Callable[..., Answer]) -> Callable[..., Answer]:
    def all_heads(s: Sample, *inputs: Array) -> Answer:
        heads = [one_head(s, *(x[:, head].copy() for x in inputs)) for head in range(inputs[0].shape[1])]

        def pull(g: Array) -> list[Array]:
            parts = [back(g[:, head].copy()) for head, (_, back) in enumerate(heads)]
            return [np.stack(part, 1) for part in zip(*parts)]

        return np.stack([out for out, _ in heads], 1), pull

    return all_heads


#: Each takes the sample's rows of its inputs. GATv2's `att` comes as one row.
ANSWERS: dict[str, Callable[..., Answer]] = {
    "spmm": spmm,
    "sum": lambda s, x: spmm(s, x, np.ones(len(s.src))),
    "max": maximum,
    "sddmm": sddmm,
    "gat": _by_head(_gat),
    "gatv2": _by_head(_gatv2),
    "dot_attention": _by_head(_dot_attention),
}
