"""A batch of graphs in one native call, which keeps the directions that all its members have sorted."""

from __future__ import annotations

import ctypes
import functools
from collections.abc import Callable, Sequence

import numpy as np

from gnnops._backends.cpu.launch import HERE, load
from gnnops._backends.variant import Variant
from gnnops._structure.edge_list import EdgeList, SortedEdges, Sorter
from gnnops._structure.layout import Layout
from gnnops._structure.topology import Topology


@functools.cache
def _kernel() -> Callable[..., None]:
    function = load(Variant("join", (HERE / "join.cpp",))).join
    function.argtypes = [ctypes.c_int64] * 7
    return function


def _described(member: Topology) -> tuple[int, ...]:
    """`Member` in join.cpp. A direction that is not sorted yet has the address 0."""
    kept = (member.edges.natural or member.edges).sorted
    by_target, by_source = kept.get(member.flipped), kept.get(not member.flipped)
    directions = by_target.address if by_target else 0, by_source.address if by_source else 0
    return member.num_dst, member.num_edges, *member.end_addresses(None), *directions


def join(sorter: Sorter, members: Sequence[Topology]) -> EdgeList:
    """The members are square, and have dropped no edge."""
    xp = members[0].edges.library
    table = np.array(list(map(_described, members)), np.int64)
    nodes, edges = table[:, :2].sum(0).tolist()
    layout = Layout.of("cpu", nodes, nodes, edges)
    joined = EdgeList(xp, sorter, xp.empty((2, edges), "int32"), (nodes, nodes), complete=True)
    addresses = [0, 0]
    for by_source in (False, True):
        if table[:, 4 + by_source].all():
            joined.sorted[by_source] = SortedEdges(xp, xp.empty((layout.words,), "int32"), layout)
            addresses[by_source] = joined.sorted[by_source].address
    _kernel()(table.ctypes.data, len(members), nodes, edges, joined.address, *addresses)
    return joined
