"""The vocabulary of messages in plain PyTorch, written apart from gnnops: a function runs on either."""

import math
import operator
import types

import torch
from torch.nn import functional


class Plain:
    """A tensor with a row for each edge, for each target (`reduced` says if it has been), or one row for all."""

    def __init__(self, graph, rows, tensor, reduced=False):
        self.graph, self.rows, self.tensor, self.reduced = graph, rows, tensor, reduced
        self.shape = tuple(tensor.shape[1:])

    def at(self, rows):
        if self.rows == "one":
            count = {"one": 1, "dst": self.graph.num_dst, "edge": len(self.graph.dst)}[rows]
            return self.tensor.expand(count, *self.shape)
        return self.tensor if self.rows == rows else self.tensor[self.graph.dst]

    def like(self, tensor):
        return Plain(self.graph, self.rows, tensor, self.reduced)

    def sum(self, axis=None, keepdims=False):
        axes = range(len(self.shape)) if axis is None else [axis % len(self.shape)]
        return self.like(self.tensor.sum([at + 1 for at in axes], keepdims)) if self.shape else self

    def mean(self, axis=None, keepdims=False):
        return self.sum(axis, keepdims) / (math.prod(self.shape) if axis is None else self.shape[axis])

    def reshape(self, *shape):
        return self.like(self.tensor.reshape(len(self.tensor), *torch.empty(self.shape).reshape(*shape).shape))

    @property
    def T(self):
        return self.like(self.tensor.permute(0, *range(len(self.shape), 0, -1)))

    def __getitem__(self, key):
        return self.like(self.tensor[(slice(None), *(key if isinstance(key, tuple) else (key,)))])

    def __matmul__(self, w):
        return self.like(self.tensor @ w.tensor[0])


def joined(function, *values, broadcast=True):
    """`function` of the values' tensors, at the rows that they share."""
    plain = [x for x in values if isinstance(x, Plain)]
    rows = next(rows for rows in ("edge", "dst", "one") if any(x.rows == rows for x in plain))
    axes = max(len(x.shape) for x in plain)

    def tensor(x):
        if not isinstance(x, Plain):
            return torch.tensor(float(x), dtype=torch.float64)
        return x.at(rows).reshape(len(x.at(rows)), *[1] * (axes - len(x.shape)) * broadcast, *x.shape)

    return Plain(plain[0].graph, rows, function(*map(tensor, values)).double(), any(x.reduced for x in plain))


def elementwise(function):
    return lambda *values: joined(function, *values)


for name in ("add", "sub", "mul", "truediv", "pow", "lt", "le", "gt", "ge", "neg", "abs"):
    function = getattr(operator, name)
    setattr(Plain, f"__{name}__", elementwise(function))
    setattr(Plain, f"__r{name}__", lambda a, b, function=function: joined(function, b, a))


def _scattered(graph, x, how, start=0.0):
    index = graph.dst.view(-1, *[1] * (x.ndim - 1)).expand_as(x)
    empty = torch.full((graph.num_dst, *x.shape[1:]), start, dtype=x.dtype)
    return (
        empty.scatter_add(0, index, x) if how == "sum" else empty.scatter_reduce(0, index, x, how, include_self=False)
    )


def _first_extreme(graph, x, how):
    """The earliest edge takes the whole gradient, where PyTorch would share it."""
    ids = torch.arange(len(x), dtype=x.dtype).view(-1, *[1] * (x.ndim - 1)).expand_as(x)
    ties = x == _scattered(graph, x.detach(), how)[graph.dst]
    first = _scattered(graph, torch.where(ties, ids, math.inf), "amin")
    return _scattered(graph, torch.where(ids == first[graph.dst], x, 0), "sum")


def reduce(m, how):
    graph, x = m.graph, m.at("edge")
    count = _scattered(graph, torch.ones_like(x), "sum")
    mean = _scattered(graph, x, "sum") / count.clamp(min=1)
    if how in ("var", "std"):
        out = _scattered(graph, (x - mean[graph.dst]) ** 2, "sum") / count.clamp(min=1)
        out = torch.where(out > 1e-24, out.clamp(min=1e-24).sqrt(), 0) if how == "std" else out
    elif how == "logsumexp":
        top = _scattered(graph, x.detach(), "amax")
        mass = _scattered(graph, (x - top[graph.dst]).exp(), "sum")
        out = torch.where(count > 0, top + mass.clamp(min=0.5).log(), -math.inf)
    else:
        out = (
            mean
            if how == "mean"
            else _scattered(graph, x, how)
            if how == "sum"
            else _first_extreme(graph, x, f"a{how}")
        )
    return Plain(graph, "dst", out, reduced=True)


def softmax(s):
    graph, x = s.graph, s.at("edge")
    weight = (x - _scattered(graph, x.detach(), "amax")[graph.dst]).exp()
    return Plain(graph, "edge", weight / _scattered(graph, weight, "sum")[graph.dst])


def _joining(function):
    return lambda values, axis: joined(lambda *xs: function(xs, axis + (axis >= 0)), *values, broadcast=False)


_SAME_NAME = "exp expm1 log log1p sqrt rsqrt sin cos tanh erf sigmoid relu maximum minimum"
NAMESPACE = types.SimpleNamespace(
    **{name: elementwise(getattr(torch, name)) for name in _SAME_NAME.split()},
    **{name: elementwise(getattr(functional, name)) for name in ("leaky_relu", "elu", "silu", "gelu")},
    softplus=elementwise(lambda x: functional.softplus(x, threshold=50)),
    stop_gradient=elementwise(torch.detach),
    clip=elementwise(torch.clamp),
    where=elementwise(lambda condition, a, b: torch.where(condition != 0, a, b)),
    concat=_joining(torch.cat),
    stack=_joining(torch.stack),
    reduce=reduce,
    softmax=softmax,
)


def run(function, roles, edges, tensors):
    """`function(NAMESPACE, *values)` on an example graph. A role is "src", "dst", "edge", "one", or an index array."""
    src, dst = (torch.from_numpy(end) for end in edges.ends)
    kept = torch.nonzero(dst >= 0)[:, 0]
    graph = types.SimpleNamespace(dst=dst[kept], num_dst=edges.num_dst)

    def seen(role, x):
        if not isinstance(role, str):
            return Plain(graph, "edge", x[torch.from_numpy(role)[kept]])
        if role in ("src", "edge"):
            return Plain(graph, "edge", x[src[kept] if role == "src" else kept])
        return Plain(graph, role, x[None] if role == "one" else x)

    def result(y):
        if y.rows == "dst" and y.reduced:
            return y.tensor
        return torch.zeros(edges.num_edges, *y.shape, dtype=torch.float64).index_copy(0, kept, y.at("edge"))

    return tuple(map(result, function(NAMESPACE, *map(seen, roles, tensors))))
