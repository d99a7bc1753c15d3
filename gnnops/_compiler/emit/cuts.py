"""Where values are cut into runs: adjacent elements of a row that are computed alike, and so can share a loop.

A run of a value always comes from a whole run of each argument, or from one element of it. So an elementwise
message is one run whatever its shape, and broadcasting, slicing and joining cut it only where they must.
"""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from gnnops._compiler.expr import shapes
from gnnops._compiler.expr.leaves import lookup, positions, read
from gnnops._compiler.expr.nodes import Expr, Shape, walk
from gnnops._compiler.expr.operations import Elementwise
from gnnops._compiler.expr.shapes import unshaped


class Link(NamedTuple):
    """How a node reads one argument."""

    arg: Expr
    #: For each element of the node, the argument's element that it reads, or -1. A sum has a row for each term.
    places: Any
    #: How many adjacent elements a term adds up, starting from its place.
    length: int = 1


def is_loaded(node: Expr) -> bool:
    """Whether any part of `node` can be had directly, so that it needs no cuts."""
    return node.op in (read, lookup, positions)


def _numbered(node: Expr, first: int = 0) -> Any:
    return np.arange(first, first + node.size, dtype=np.int32).reshape(1, *node.shape)


@functools.lru_cache(maxsize=64)
def _spread(small: Shape, large: Shape) -> Any:
    """The places that broadcasting reads."""
    return np.broadcast_to(np.arange(math.prod(small), dtype=np.int32).reshape(small), large).reshape(1, -1)


def _links(node: Expr) -> list[Link]:
    if node.op in shapes.ALONG_AXES:
        return [_sum_link(node)]
    if isinstance(node.op, Elementwise):
        return [Link(unshaped(arg), _spread(arg.shape, node.shape)) for arg in node.args]
    if not isinstance(node.op, shapes.Linear):
        return []
    # Numbers from 1, through all the arguments, leave 0 for an element that comes from none.
    firsts = np.cumsum([1, *(arg.size for arg in node.args)]).tolist()
    moved = node.op.numpy(node.attr, *map(_numbered, node.args, firsts)).reshape(1, -1)
    return [
        Link(unshaped(arg), np.where((first <= moved) & (moved < first + arg.size), moved - first, -1))
        for arg, first in zip(node.args, firsts)
    ]


def _sum_link(node: Expr) -> Link:
    (arg,) = node.args
    kept = [axis for axis, size in enumerate(arg.shape) if axis not in node.attr and size != 1]
    length = math.prod(arg.shape[max(kept, default=-1) + 1 :])
    if not arg.size:
        return Link(unshaped(arg), np.empty((0, node.size), np.int32))
    terms = np.moveaxis(_numbered(arg)[0], node.attr, range(len(node.attr))).reshape(-1, node.size)
    return Link(unshaped(arg), terms[::length], length)


def _breaks(places: Any) -> Any:
    """Between which neighbours `places` neither repeats nor counts up."""
    steps = np.diff(places)
    steps[(places[:, 1:] < 0) != (places[:, :-1] < 0)] = 2
    repeats = np.pad(steps == 0, ((0, 0), (1, 1)))
    counts_up = (steps == 1) & ~repeats[:, :-2] & ~repeats[:, 2:]
    return ~((steps == 0) | counts_up).all(0)


class Cuts:
    """The runs of these values and of all that they are computed from. Each pair in `alike` is cut alike."""

    def __init__(self, roots: Sequence[Expr], alike: Sequence[tuple[Expr, Expr]]) -> None:
        self.nodes = [node for node in walk(roots, lambda node: not is_loaded(node)) if node is unshaped(node)]
        self.links = {node: [] if is_loaded(node) else _links(node) for node in self.nodes}
        #: For each node, whether a run starts at each place. The place after the last counts as a start.
        self._starts = {node: np.zeros(node.size + 1, bool) for node in self.nodes}
        for starts in self._starts.values():
            starts[0] = starts[-1] = True
        same, moved = [(a, unshaped(b)) for a, b in alike], []
        for node, link in ((reader, link) for reader, links in self.links.items() for link in links):
            is_elementwise = isinstance(node.op, Elementwise)
            if link.length > 1 and is_loaded(link.arg):
                continue
            if link.length > 1:
                self._starts[link.arg][:: link.length] = True
            elif is_elementwise and link.arg.size == node.size:
                same.append((node, link.arg))
            elif not is_elementwise or link.arg.size != 1:
                self._starts[node][1:-1] |= _breaks(link.places)
                moved.append((node, link))
        self._unite([pair for pair in same if not is_loaded(pair[1])])
        moved = [(node, link) for node, link in moved if not is_loaded(link.arg)]
        while sum(self._share(*pair) for pair in (*moved, *reversed(moved))):
            pass

    def _unite(self, pairs: Sequence[tuple[Expr, Expr]]) -> None:
        """Makes the nodes of each pair share one array of starts."""
        groups = {node: [node] for node in self.nodes}
        for pair in pairs:
            small, large = sorted((groups[node] for node in pair), key=len)
            if small is not large:
                starts = self._starts[large[0]]
                starts |= self._starts[small[0]]
                large += small
                groups |= dict.fromkeys(small, large)
                self._starts |= dict.fromkeys(small, starts)

    def _share(self, node: Expr, link: Link) -> bool:
        """Makes a node and its argument agree. Says whether that added a cut."""
        mine, theirs, places = self._starts[node], self._starts[link.arg], link.places
        before = np.count_nonzero(mine) + np.count_nonzero(theirs)
        counts_up = (np.diff(places) == 1) & (places[:, :-1] >= 0)
        mine[1:-1] |= (counts_up & theirs[places[:, 1:]]).any(0)
        bounds = np.flatnonzero(mine)
        first, last = places[:, bounds[:-1]], places[:, bounds[1:] - 1]
        # Picking one element of a larger value is no reason to cut that.
        whole = (first >= 0) & ((last > first) | (link.arg.size == node.size))
        theirs[first[whole]] = theirs[last[whole] + 1] = True
        return bool(np.count_nonzero(mine) + np.count_nonzero(theirs) > before)

    def runs(self, node: Expr) -> list[tuple[int, int]]:
        """The start and the stop of each run."""
        return list(itertools.pairwise(np.flatnonzero(self._starts[unshaped(node)]).tolist()))

    def count(self) -> int:
        """About how many statements the runs take."""
        return sum(
            int(np.count_nonzero(self._starts[node][1:])) * max((len(link.places) for link in links), default=1)
            for node, links in self.links.items()
        )
