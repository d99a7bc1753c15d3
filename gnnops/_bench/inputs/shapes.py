"""Seeded symmetric graphs with the sizes and degree skew of the standard benchmarks."""

import re
from typing import Any, NamedTuple

import numpy as np

ATOMS = 25  # in one molecule


class Shape(NamedTuple):
    nodes: int
    edges: int
    # Those of a block model:
    max_degree: int = 0
    sigma: float = 0.0  # of the logarithm of the degrees
    communities: int = 0
    inside: float = 0.0  # the share of edges that stay in one


SHAPES = {
    "arxiv": Shape(169_343, 2_315_598, 13_161, 1.3, 40, 0.65),
    "reddit": Shape(232_965, 114_615_892, 21_657, 1.1, 41, 0.76),
    "products": Shape(2_449_029, 123_718_280, 17_481, 1.2, 500, 0.81),
    "molecules": Shape(1_000_000, 2_000_000),
    "star": Shape(1_000_001, 2_000_000),
    "ring": Shape(1_000_000, 2_000_000),
}


def parse(text: str) -> tuple[str, int | None] | None:
    """The shape and edge count in `arxiv` or `arxiv:500k`, or None if `text` names no shape."""
    name, colon, size = text.partition(":")
    if name not in SHAPES:
        return None
    if not colon:
        return name, None
    match = re.fullmatch(r"(\d+(?:\.\d+)?)([km]?)", size.lower())
    edges = round(float(match[1]) * {"": 1, "k": 1e3, "m": 1e6}[match[2]]) if match else 0
    if not 2 * ATOMS <= edges < 2**31:
        raise ValueError(f"--graph is {text!r}; expected {2 * ATOMS} to 2^31 - 1 edges, as in {name}:500k")
    return name, edges


def label(name: str, edges: int) -> str:
    """The text that `parse` reads back."""
    if edges == SHAPES[name].edges:
        return f"{name}:{edges}"
    for unit, size in (("M", 10**6), ("k", 10**3)):
        if edges % size == 0:
            return f"{name}:{edges // size}{unit}"
    return f"{name}:{edges}"


def generate(xp: Any, name: str, edges: int, seed: int, nodes: int | None = None) -> tuple[Any, Any, int]:
    """`(src, dst, num_nodes)` in NumPy or CuPy, the same in both. Pairs may repeat.

    A smaller graph keeps the mean degree, unless a block model is given its `nodes`.
    """
    pairs, shape = edges // 2, SHAPES[name]
    if shape.communities:
        nodes = nodes or max(8, round(shape.nodes * edges / shape.edges))
        a, b = _block_model(xp, shape, nodes, pairs, np.random.default_rng(seed))
    elif name == "star":
        nodes, a = pairs + 1, xp.arange(1, pairs + 1, dtype="int32")
        b = xp.zeros_like(a)
    else:
        size = ATOMS if name == "molecules" else pairs
        nodes = pairs // size * size
        a = xp.arange(nodes, dtype="int32")
        b = a // size * size + (a + 1) % size
    return xp.concatenate([a, b]), xp.concatenate([b, a]), nodes


def _block_model(xp: Any, shape: Shape, nodes: int, pairs: int, rng: np.random.Generator) -> tuple[Any, Any]:
    """Ends are drawn in proportion to log-normal degrees, the second mostly from the first's community."""
    degree = rng.lognormal(0, shape.sigma, nodes)
    largest = min(shape.max_degree, nodes, pairs / 4)
    degree = np.minimum(degree * 2 * pairs / degree.sum(), largest)
    degree[nodes // 2] = largest
    bounds = xp.asarray(np.concatenate([[0], degree.cumsum()]) / degree.sum())

    def draw(low: Any, high: Any) -> Any:
        point = low + (high - low) * xp.asarray(rng.random(pairs))
        return xp.minimum(xp.searchsorted(bounds, point, side="right") - 1, nodes - 1)

    # A small graph gets fewer communities, or they could not hold their members' edges.
    size = min(nodes, max(-(-nodes // shape.communities), 16 * pairs // nodes))
    a = draw(0.0, 1.0)
    first = a // size * size
    stays = xp.asarray(rng.random(pairs) < shape.inside)
    b = draw(xp.where(stays, bounds[first], 0.0), xp.where(stays, bounds[xp.minimum(first + size, nodes)], 1.0))
    number = xp.asarray(rng.permutation(nodes).astype(np.int32))  # real ids do not follow communities
    return number[a], number[b]
