"""Seeded random layers on badly scaled numbers, and the promise of accuracy that they check.

`python -m tests.capture.random_layers FIRST COUNT` tries a range of seeds, on whichever back end is in force.
"""

import contextlib
import sys
import warnings
from types import SimpleNamespace

import numpy as np
import torch
from torch.nn import functional as F

import gnnops
from gnnops import messages as M
from gnnops._messages import define
from gnnops.adapters.torch import fuse
from tests.layers.support import deterministic

NODES, EDGES = 60, 1500
#: A fused error may be this many times the unfused code's, plus this many roundings of the answer itself.
MULTIPLE, ROUNDINGS = 4, 8
TYPES = [
    (torch.float32, None),
    (torch.float32, None),
    (torch.bfloat16, None),
    (torch.float16, None),
    (torch.float32, torch.bfloat16),
    (torch.float32, torch.float16),
]


def at_targets(g, m, how):
    index = g.dst.view(-1, 1).expand_as(m)
    return m.new_zeros(NODES, m.shape[1]).scatter_reduce(0, index, m, how, include_self=False)


#: Steps on the values `a` and `b`: in PyTorch, and as a message where there is such a form. `g` holds the inputs.
STEPS = [
    (lambda g, a, b: a + b,) * 2,
    (lambda g, a, b: a - b,) * 2,
    (lambda g, a, b: a - g.x_i,) * 2,
    (lambda g, a, b: a * b.tanh(), lambda g, a, b: a * M.tanh(b)),
    (lambda g, a, b: a / (1 + b.abs()), lambda g, a, b: a / (1 + abs(b))),
    (lambda g, a, b: a * g.w * g.w,) * 2,
    (lambda g, a, b: a * g.count * g.count * 0.01,) * 2,
    (lambda g, a, b: a * (g.t_j <= g.t_i),) * 2,
    (lambda g, a, b: a * (g.t_j - g.t_i) * 0.05,) * 2,
    (lambda g, a, b: a * g.v + g.e,) * 2,
    (lambda g, a, b: a.sigmoid(), lambda g, a, b: M.sigmoid(a)),
    (lambda g, a, b: a.relu(), lambda g, a, b: M.relu(a)),
    (lambda g, a, b: F.silu(a), lambda g, a, b: M.silu(a)),
    (lambda g, a, b: F.gelu(a), lambda g, a, b: M.gelu(a)),
    (lambda g, a, b: F.softplus(a), lambda g, a, b: M.softplus(a)),
    (lambda g, a, b: (a.abs() + 1).log(), lambda g, a, b: M.log(abs(a) + 1)),
    (lambda g, a, b: (a.abs() + 0.5) ** 0.7, lambda g, a, b: (abs(a) + 0.5) ** 0.7),
    (lambda g, a, b: torch.maximum(a, b), lambda g, a, b: M.maximum(a, b)),
    (lambda g, a, b: a @ g.m,) * 2,
    (lambda g, a, b: F.linear(a - b, g.m, g.v), lambda g, a, b: (a - b) @ g.m.T + g.v),
    (lambda g, a, b: torch.cat([a, b], -1) @ g.joined, lambda g, a, b: M.concat([a, b]) @ g.joined),
    # With equal factors, the unfused products' errors would cancel exactly, and leave nothing to compare with.
    (lambda g, a, b: a @ g.m - (b * 1.01) @ g.m,) * 2,
    (lambda g, a, b: F.layer_norm(a, a.shape[1:], g.v), lambda g, a, b: M.layer_norm(a, g.v)),
    (lambda g, a, b: a.softmax(-1) * b, lambda g, a, b: M.softmax(a, -1) * b),
    (
        lambda g, a, b: b / ((a**2).mean(-1, keepdim=True) + 1).sqrt(),
        lambda g, a, b: b / M.sqrt((a**2).mean(-1, keepdims=True) + 1),
    ),
    (lambda g, a, b: a - at_targets(g, a, "mean")[g.dst], lambda g, a, b: a - M.reduce(a, "mean")),
    # Comparisons of a value with something that was computed from it.
    (lambda g, a, b: b * (a == at_targets(g, a, "amax")[g.dst]), lambda g, a, b: b * (a == M.reduce(a, "max"))),
    (lambda g, a, b: b * (a.abs() >= a.abs().topk(3).values[:, -1:]), None),
    (lambda g, a, b: (a.amax(-1, keepdim=True) - a).detach().sqrt() + b, None),
    (lambda g, a, b: (at_targets(g, a, "amax")[g.dst] - a).detach().sqrt() * b.tanh(), None),
    (lambda g, a, b: a.cumsum(1) * 0.2 + a, None),
    (lambda g, a, b: F.batch_norm(a + b, None, None, training=True) * g.v, None),
    (lambda g, a, b: a.to(g.narrow).to(a.dtype) - b, None),
]
#: The inputs that have gradients, and where each input's row comes from.
LEARNED = ("x", "e", "w", "v", "m", "joined")
ROLES = {"x_j": M.Src, "x_i": M.Dst, "t_j": M.Src, "t_i": M.Dst, "e": M.Edge, "w": M.Edge, "count": M.Edge}
ROLES |= dict.fromkeys(("v", "m", "joined"), M.Shared)


class Case:
    def __init__(self, seed, as_message):
        self.rng = rng = np.random.default_rng([seed, as_message])
        self.as_message = as_message
        self.dtype, self.autocast = TYPES[seed % len(TYPES)]
        has_float16 = torch.float16 in (self.dtype, self.autocast)
        width, offset = int(rng.choice([4, 16, 40])), rng.choice([0, 1e2] if has_float16 else [0, 1e2, 1e4, 1e7])
        # A third of the edges enter one hub, and no edge reads the last three nodes.
        src, dst = rng.integers(0, NODES - 3, (2, EDGES))
        dst[: EDGES // 3] = 0
        x = rng.normal(size=(NODES, width)) * rng.choice([1, 30]) + offset
        x = x.round() if rng.random() < 0.25 else x  # which makes ties
        x[-2:] = np.nan
        floats = {"e": rng.normal(size=(EDGES, width)), "w": rng.normal(size=(EDGES, 1)), "v": rng.normal(size=width)}
        floats |= {name: rng.normal(0, width**-0.5, (n * width, width)) for name, n in (("m", 1), ("joined", 2))}
        self.floats = {name: torch.tensor(value).to(self.dtype) for name, value in {"x": x, **floats}.items()}
        count = torch.tensor(rng.integers(0, 21, (EDGES, 1))).to(rng.choice([torch.uint8, torch.int32]))
        t = torch.tensor(1_700_000_000 + rng.integers(0, 60, (NODES, 1)))
        self.others = {"src": torch.tensor(src), "dst": torch.tensor(dst), "count": count, "t": t}
        usable = [step for step in STEPS if step[1] or not as_message]
        self.steps = [(usable[rng.integers(len(usable))], rng.random(2)) for _ in range(rng.integers(2, 7))]
        self.how = rng.choice(["sum", "mean"] if as_message else ["sum", "sum", "mean", "amax"])
        # In the narrowest type that a result may have, so that every run starts from the same gradients.
        narrowest = self.autocast or self.dtype
        self.seeds = [torch.tensor(rng.normal(size=(rows, width)) / 16).to(narrowest) for rows in (NODES, EDGES)]

    def values(self, g, form):
        pool = [g.x_i, g.x_j]
        for step, draws in self.steps:
            a = pool[-1 - int(draws[0] ** 4 * len(pool))]
            b = [x for x in pool if x is not a][int(draws[1] * (len(pool) - 1))]
            pool.append(step[form](g, a, b))
        return pool[-1], pool[len(pool) // 2]

    def in_pytorch(self, g):
        g = SimpleNamespace(**vars(g), x_j=g.x[g.src], x_i=g.x[g.dst], t_j=g.t[g.src], t_i=g.t[g.dst])
        last, middle = self.values(g, 0)
        total = last.new_zeros(NODES, last.shape[1]).index_add_(0, g.dst, last) if self.how == "sum" else None
        return at_targets(g, last, self.how) if total is None else total, middle * g.w

    def by_message(self, g):
        def function(*values):
            seen = SimpleNamespace(**dict(zip(ROLES, values)))
            last, middle = self.values(seen, 1)
            return M.reduce(last, self.how), middle * seen.w

        arrays = [getattr(g, name.removesuffix("_j").removesuffix("_i")) for name in ROLES]
        return define(function, list(ROLES.values()))(gnnops.Graph(g.src, g.dst, NODES), *arrays)

    def outcome(self, function, is_exact=False, order=slice(None)):
        """Both results and all gradients, with the edges taken in `order`."""
        leaves = {name: (x.double() if is_exact else x.clone()).requires_grad_() for name, x in self.floats.items()}
        given = {name: x[order] if len(x) == EDGES else x for name, x in {**leaves, **self.others}.items()}
        g = SimpleNamespace(**given, narrow=torch.float64 if is_exact else torch.bfloat16)
        is_mixed = self.autocast and not is_exact
        with torch.autocast("cpu", self.autocast) if is_mixed else contextlib.nullcontext():
            at_nodes, at_edges = function(g)
        results = at_nodes, at_edges[torch.arange(EDGES)[order].argsort()]
        gradients = torch.autograd.grad(results, list(leaves.values()), self.seeds, materialize_grads=True)
        return dict(zip(("result at the nodes", "result at the edges", *LEARNED), (*results, *gradients)))

    def breaches(self):
        """Where the fused code's error is past the promise. The unfused code's own is its worst over a few orders."""
        exact = self.outcome(self.in_pytorch, is_exact=True)
        orders = [slice(None), *(torch.tensor(self.rng.permutation(EDGES)) for _ in range(2))]
        unfused = [self.outcome(self.in_pytorch, order=order) for order in orders]
        with deterministic(), warnings.catch_warnings(action="ignore"):
            fused = self.outcome(self.by_message if self.as_message else fuse(self.in_pytorch))
        found = []
        for name, answer in exact.items():
            if not self.as_message:
                assert fused[name].dtype == unfused[0][name].dtype, name
            ours, *theirs = ((x[name].double() - answer).norm().item() for x in (fused, *unfused))
            rounding = torch.finfo(self.autocast or self.dtype).eps * answer.norm().item()
            if np.isfinite(theirs).all() and not ours <= MULTIPLE * max(theirs) + ROUNDINGS * rounding:
                found.append(f"{name}: an error of {ours:.3g}; unfused, {max(theirs):.3g}; of {answer.norm():.3g}")
        return found


if __name__ == "__main__":
    first, count = map(int, sys.argv[1:])
    for seed in range(first, first + count):
        for as_message in (False, True):
            case = Case(seed, as_message)
            for breach in case.breaches():
                steps = [STEPS.index(step) for step, _ in case.steps]
                print(
                    seed, "message" if as_message else "capture", case.dtype, case.autocast, steps, breach, flush=True
                )
