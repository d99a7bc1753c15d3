"""What the layers share: PyG's common options, and the handling of node features."""

import operator
from typing import Any

import torch
from torch import Tensor

from gnnops._backends.cuda import policy

from .._pyg.tools import SeenByPyG
from ._edges import Adjacency, Edges, Size, UnsupportedInput, resolve

Channels = int | tuple[int, int]
Features = Tensor | tuple[Tensor, Tensor | None]

FLOWS = ("source_to_target", "target_to_source")
# PyG also takes aggregation modules, and keeps their text as `aggr`.
REDUCTIONS = {
    "add": "sum",
    **{name: name for name in ("sum", "mean", "max", "min")},
    **{f"{name.title()}Aggregation()": name for name in ("sum", "mean", "max", "min")},
}


class Conv(SeenByPyG):
    """A graph layer. Its attributes bear PyG's names, so that its methods also run on PyG's objects."""

    _reductions: tuple[str, ...] = ("sum", "mean", "max", "min")
    _node_dim = -2
    #: Whether it stands in for a layer of PyG's, and so must keep that layer's types and its NaN.
    _is_accelerated = False
    #: With fewer edges than this, PyG's code is faster than sorting a new graph, on two CPU cores.
    _least_edges = 8192

    def __init__(self, aggr: Any = "add", *, flow: str = "source_to_target", **options: Any) -> None:
        super().__init__()
        check_flow(flow)
        if unknown := sorted(options.keys() - {"aggr_kwargs", "node_dim", "decomposed_layers"}):
            raise TypeError(f"{type(self).__name__} got an unexpected keyword argument {unknown[0]!r}")
        if problem := self._unsupported(aggr, **options):
            raise ValueError(problem)
        self.aggr = str(aggr)
        self.flow = flow

    @classmethod
    def _unsupported(
        cls, aggr: Any, aggr_kwargs: Any = None, node_dim: int | None = None, decomposed_layers: int = 1
    ) -> str | None:
        """Says which of PyG's common options has a value that this layer lacks, if any."""
        if REDUCTIONS.get(str(aggr)) not in cls._reductions:
            return f"aggr is {aggr!r}; expected {' or '.join(map(repr, cls._reductions))}"
        if aggr_kwargs:
            return f"aggr_kwargs is {aggr_kwargs!r}; expected None, since aggr={aggr!r} has no options"
        if node_dim not in (None, cls._node_dim):
            return f"node_dim is {node_dim!r}; expected {cls._node_dim}"
        if decomposed_layers != 1:
            return f"decomposed_layers is {decomposed_layers!r}; expected 1, since no message is stored"
        return None

    def _inputs(self, x: Features, edge_index: Adjacency, size: Size = None) -> tuple[Tensor, Tensor | None, Edges]:
        """The sources' features, the targets' if given, and the edges between them."""
        if isinstance(x, (tuple, list)) and len(x) == 2:
            x_src, x_dst = x
            if x_dst is not None:
                _check_features(x_dst)
        else:
            x_src = x_dst = x  # type: ignore[assignment]
        _check_features(x_src)
        num_dst = None if x_dst is None else x_dst.shape[-2]
        if size is not None:
            num_dst = _apply_size(size, x_src.shape[-2], num_dst)
        return x_src, x_dst, resolve(edge_index, x_src, num_dst, self.flow)

    def _unfused_work(self, width: int) -> int:
        """What an edge costs PyG's code on a GPU, in elements of a summed message. `width` is that of `x`."""
        return width + policy.EDGE_ELEMENTS

    def _widened(self, h: Tensor, dtype: torch.dtype) -> Tensor:
        """PyG multiplies messages by factors of `dtype`. Under autocast that makes its sums wider than `h`."""
        return h.to(torch.promote_types(h.dtype, dtype)) if self._is_accelerated and h.dtype is not dtype else h

    def _reset_children(self) -> None:
        for child in self.children():
            reset(child)


def check_flow(flow: str) -> None:
    """Refuses an unknown direction."""
    if flow not in FLOWS:
        raise ValueError(f"flow is {flow!r}; expected {FLOWS[0]!r} or {FLOWS[1]!r}")


def check_positive(**counts: Any) -> None:
    """Refuses any of `counts` that is not a whole number above 0."""
    for name, count in counts.items():
        if not hasattr(count, "__index__"):
            raise TypeError(f"{name} is {count!r}; expected an integer")
        if count < 1:
            raise ValueError(f"{name} is {count}; expected at least 1")


def check_probability(name: str, p: float) -> None:
    """Refuses a dropout rate outside [0, 1]."""
    if not 0 <= p <= 1:
        raise ValueError(f"{name} is {p!r}; expected a probability from 0 to 1")


def channel_pair(in_channels: Channels) -> tuple[int, int]:
    """The widths of the sources' and the targets' features."""
    pair = tuple(in_channels) if isinstance(in_channels, (tuple, list)) else (in_channels, in_channels)
    if len(pair) != 2 or not all(hasattr(width, "__index__") for width in pair):
        raise TypeError(f"in_channels is {in_channels!r}; expected an integer or a pair of them")
    return pair[0], pair[1]


def reset(module: Any) -> None:
    """Draws new parameters for a module, or for those inside a container."""
    if hasattr(module, "reset_parameters"):
        module.reset_parameters()
    elif isinstance(module, torch.nn.Module):
        for child in module.children():
            reset(child)


def weight_for(x: Tensor, weight: Tensor) -> Tensor:
    """`weight` in a type that the operators take beside `x`: its own, or float32 beside halves."""
    if weight.dtype == x.dtype:
        return weight
    return weight.to(torch.promote_types(x.dtype, torch.float32))


def dense(x: Tensor) -> Tensor:
    """Refuses sparse features where no linear map comes before they are read."""
    if x.layout != torch.strided:
        raise UnsupportedInput(f"x has layout {x.layout}; expected a dense tensor with these options")
    return x


def changeable(out: Tensor) -> Tensor:
    """An attention's result as a layer may return it: backward reads the original, and models work in place."""
    return out.clone() if out.requires_grad else out


def rows_first(x: Tensor) -> Tensor:
    """`[..., N, F]` as `[N, ..., F]`: the operators treat batch axes as more width."""
    return x if x.dim() == 2 else x.movedim(-2, 0)


def batch_first(x: Tensor) -> Tensor:
    """Undoes `rows_first`."""
    return x if x.dim() == 2 else x.movedim(0, -2).contiguous()


def _check_features(x: Any) -> None:
    if not isinstance(x, Tensor):
        raise TypeError(f"x is or holds a {type(x).__name__}; expected a tensor or a (sources, targets) pair")
    if x.dim() < 2:
        raise UnsupportedInput(f"x has shape {list(x.shape)}; expected [..., nodes, features]")
    if not x.is_floating_point():
        raise UnsupportedInput(f"x has type {x.dtype}; expected floating point")


def _apply_size(size: Any, num_src: int, num_dst: int | None) -> int | None:
    if isinstance(size, Tensor):
        size = size.tolist()
    if not isinstance(size, (tuple, list)) or len(size) != 2:
        raise TypeError(f"size is {size!r}; expected (number of sources, number of targets)")
    for given, found in zip(size, (num_src, num_dst)):
        if given is not None and found is not None and given != found:
            raise ValueError(f"size is {tuple(size)}; expected ({num_src}, {num_dst}), the rows of x")
    return num_dst if num_dst is not None or size[1] is None else operator.index(size[1])
