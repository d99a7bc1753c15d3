"""A graph whose nodes are shared out among the processes of a `torch.distributed` group."""

from typing import Any

import numpy as np
import scipy.sparse
import torch
import torch.distributed as dist
from numpy.typing import ArrayLike
from scipy.sparse.csgraph import reverse_cuthill_mckee

import gnnops
from gnnops import Graph
from gnnops.sampling import _checks
from gnnops.training._model.hops import PartialHop, gcn_scales
from gnnops.training._transfers import Device, make_graph


def partition_nodes(src: ArrayLike, dst: ArrayLike, num_nodes: int, parts: int) -> np.ndarray:
    """Each node's part, from 0 to `parts - 1`.

    Nodes are put in reverse Cuthill-McKee order, which keeps neighbours close, and that order is cut into
    runs with about equal counts of nodes plus entering edges.
    """
    src, dst = _checks.edges(src, dst, num_nodes)
    parts = _checks.integer("parts", parts, 1)
    if num_nodes == 0:
        return np.empty(0, np.int32)
    adjacency = scipy.sparse.csr_array((np.ones(len(src), bool), (dst, src)), shape=(num_nodes, num_nodes))
    order = reverse_cuthill_mckee(adjacency)
    cost = 1 + np.bincount(dst, minlength=num_nodes)[order]
    owner = np.empty(num_nodes, np.int32)
    owner[order] = (np.cumsum(cost) - cost) * parts // cost.sum()
    return owner


class PartitionedGraph:
    """This process's share of a graph: its own nodes and the edges that enter them.

    Every process of `group` builds one at the same time, from the whole edge list. If `owner` (each node's
    rank; `partition_nodes` by default) is given, the edges into the process's own nodes are enough.

    Attributes:
        nodes: the ids of the own nodes, ascending. A process holds these rows of every node array.
        halo: the ids of other processes' nodes that have an edge to an own node.
        edge_ids: the positions in `src` and `dst` of the edges kept.
        bytes_sent: the bytes of rows that this process has sent so far, forward and backward.
    """

    def __init__(
        self,
        src: ArrayLike,
        dst: ArrayLike,
        num_nodes: int,
        *,
        weight: ArrayLike | None = None,
        owner: ArrayLike | None = None,
        group: Any = None,
        device: Device = "cpu",
    ) -> None:
        if not dist.is_initialized():
            raise ValueError("PartitionedGraph needs a process group: call torch.distributed.init_process_group")
        rank, size = dist.get_rank(group), dist.get_world_size(group)
        src, dst = _checks.edges(src, dst, num_nodes)
        if weight is not None and np.shape(weight) != src.shape:
            raise ValueError(f"weight must have shape {src.shape}, found {np.shape(weight)}")
        owner = partition_nodes(src, dst, num_nodes, size) if owner is None else owner
        owner = _checks.ids("owner", owner, size, np.int32)
        if len(owner) != num_nodes:
            raise ValueError(f"owner must name a rank for each of {num_nodes} nodes, found {len(owner)}")

        self.nodes = np.flatnonzero(owner == rank)
        self.edge_ids = np.flatnonzero(owner[dst] == rank)
        src, dst = src[self.edge_ids], dst[self.edge_ids]
        foreign = np.unique(src[owner[src] != rank]).astype(np.int64)
        self.halo = foreign[np.argsort(owner[foreign], kind="stable")]  # the order in which rows arrive
        self.bytes_sent = 0
        local = np.full(num_nodes, -1, np.int32)
        local[np.concatenate([self.nodes, self.halo])] = np.arange(len(self.nodes) + len(self.halo))

        self._group = group
        self._incoming = np.bincount(owner[self.halo], minlength=size).tolist()
        self._outgoing = self._swap(torch.tensor(self._incoming, device=device), [1] * size, [1] * size).tolist()
        asked = self._swap(torch.tensor(self.halo, device=device), self._incoming, self._outgoing)
        wanted = local[asked.cpu().numpy()]
        if ((wanted < 0) | (wanted >= len(self.nodes))).any():
            raise ValueError(f"owner must be the same in every process, but rank {rank} was asked for others' rows")
        # Picking rows with spmm, not indexing, keeps the gradient repeatable on a GPU.
        self._boundary = make_graph(wanted, np.arange(len(wanted)), (len(self.nodes), len(wanted)), device)
        weight = None if weight is None else np.asarray(weight)[self.edge_ids]
        self._hop = _ShareHop(self, local[src], local[dst], weight, device)

    @property
    def graph(self) -> Graph:
        """The edges kept, as a bipartite `Graph` from the rows of `exchange` to the own nodes."""
        return self._hop.graph

    def exchange(self, x: torch.Tensor) -> torch.Tensor:
        """The own rows `x`, followed by the halo's rows, which their owners send. Differentiable.

        Every process must call it together, and likewise its backward.
        """
        if len(x) != len(self.nodes):
            raise ValueError(f"x must have a row for each of {len(self.nodes)} own nodes, found {len(x)}")
        boundary = gnnops.spmm(self._boundary, x)
        return torch.cat([x, _Swap.apply(boundary, self, self._outgoing, self._incoming)])

    def _swap(self, rows: torch.Tensor, outgoing: list[int], incoming: list[int]) -> torch.Tensor:
        received = rows.new_empty((sum(incoming), *rows.shape[1:]))
        dist.all_to_all_single(received, rows.contiguous(), incoming, outgoing, group=self._group)
        return received


class _Swap(torch.autograd.Function):
    """Sends rows to other processes. Their gradients come back along the same routes."""

    @staticmethod
    def forward(
        ctx: Any, rows: torch.Tensor, part: PartitionedGraph, outgoing: list[int], incoming: list[int]
    ) -> torch.Tensor:
        ctx.way_back = (part, incoming, outgoing)
        part.bytes_sent += rows.nbytes
        return part._swap(rows, outgoing, incoming)

    @staticmethod
    def backward(ctx: Any, gradient: torch.Tensor) -> Any:
        return _Swap.apply(gradient, *ctx.way_back), None, None, None


class _ShareHop(PartialHop):
    def __init__(self, part: PartitionedGraph, src: np.ndarray, dst: np.ndarray, weight: Any, device: Device):
        super().__init__(src, dst, weight, len(part.nodes) + len(part.halo), len(part.nodes), device)
        self._part = part

    def sources(self, x: torch.Tensor) -> torch.Tensor:
        return self._part.exchange(x)

    def gcn_terms(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        own, needs_loop = gcn_scales(self.src, self.dst, self.weight, self.num_dst)
        every = self.sources(torch.tensor(own[:, None], dtype=torch.float32, device=self.device))
        return every[:, 0].cpu().numpy(), own, needs_loop * own**2
