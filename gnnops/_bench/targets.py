"""The project's speed targets: their cases, their goals, and whether a run's rows meet them."""

import itertools
import statistics
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from typing import Any, NamedTuple

from gnnops._bench import plans
from gnnops._bench.cases import (
    ATTENTION,
    CALLED,
    CALLS,
    CAPTURED,
    DENSE_LIMIT,
    FUSED_AND_COMPILED,
    HALVES,
    LIMIT,
    MINI_BATCHES,
    MODELS,
    SUMMING,
    SUMS,
    UNCOMPILED,
    WRITING_LIMIT,
    Case,
    by_case,
)
from gnnops._bench.machine import Machine
from gnnops._bench.works import search

#: Where each graph lies in the data folder.
FILES = {
    "Cora": "planetoid/ind.cora",
    "PubMed": "planetoid/ind.pubmed",
    "GitHub": "graphs/git_edges.csv.gz",
    "Slashdot": "graphs/soc-Slashdot0902.txt.gz",
    "Tolokers": "graphs/tolokers.npz",
    "ogbl-ddi": "graphs/ogbl_ddi",
    "PROTEINS": "tu/PROTEINS.zip",
    "FB15k-237": "triples/fb15k-237",
}
#: Their cases add inverse edges with types of their own. The other graphs are read as undirected.
DIRECTED = ("FB15k-237",)
_LARGE = ("GitHub", "Slashdot", "Tolokers", "ogbl-ddi")
_SMALL_BATCH = "molecules:500"
_WIDTHS = (16, 41, 64, 128, 256)
_TYPED_WIDTHS = (16, 64)
_PRODUCTS = ("torch A @ x", "torch.sparse.mm")
_PYG = ["pyg", "pyg-compiled"]
#: Only those that a goal needs, since they take most of the run.
_MESSAGE_PEERS = {"gated": ["torch", "torch-compiled"], "egnn": ["torch"], "nbfnet": ["torch"], "spmm": [], "gat": []}
_SCALED = ("spmm", *ATTENTION)
NAMES = (
    "research",
    "equivariant",
    "spmm",
    "sum",
    "attention",
    "messages",
    "typed",
    "epoch",
    "batch",
    "sampled",
    "hetero",
    "call",
    "accelerate",
    "capture",
    "compiled",
    "scaling",
    "star",
    "clustered",
    "halves",
    "jax",
    "jax-fuse",
    "search",
)
CPU_ONLY = ("research", "sum", "epoch", "accelerate", "capture", "compiled", "jax", "jax-fuse")


def _cases(name: str, machine: Machine) -> Iterator[tuple[Case, list[str]]]:
    heads = plans.usual_heads(machine)

    def shaped(work: str, graph: str, heads: int, width: int, **more: Any) -> Case:
        if work in ATTENTION:
            return Case(work, graph, width, heads, **more)
        return Case(work, graph, heads * width, **more)

    if name in SUMS:
        peers = ["cusparse"] if machine.gpu else ["dgl"] if name == "sum" else ["torch", "dgl"]
        for graph in ("Cora", "PubMed", *_LARGE):
            yield from ((Case(name, graph, w), [*peers, "limit"]) for w in _WIDTHS)
    elif name == "research":
        peers = ["torch", "torch-compiled", "torch-products"]
        yield from ((Case(name, plans.GENERATED, model=model), peers) for model in MODELS[name] if model != "nequip")
    elif name == "equivariant":
        yield Case("research", plans.GENERATED, model="nequip"), ["torch"]
    elif name == "attention":
        for graph in [plans.sized("arxiv", machine)] if machine.gpu else _LARGE:
            yield from ((Case(work, graph, backward=True, **heads), _PYG) for work in ATTENTION)
    elif name == "messages":
        for graph, model in itertools.product(_LARGE, MODELS["message"]):
            yield Case("message", graph, 64, model=model, backward=True), _MESSAGE_PEERS.get(model, ["torch-compiled"])
    elif name == "typed":
        for width in _TYPED_WIDTHS:
            yield Case("rgcn", "FB15k-237", width, backward=True), ["pyg"]
            yield Case("message", "FB15k-237", width, model="nbfnet", backward=True), ["torch"]
    elif name == "epoch":
        yield from ((Case(name, "Cora", model=model), _PYG) for model in MODELS[name])
    elif name == "batch":
        yield from ((Case(name, "PROTEINS", model=model), _PYG) for model in ("gin", "gat"))
        yield from ((Case(name, _SMALL_BATCH, model=model), ["pyg"]) for model in MODELS[name])
    elif name == "sampled":
        yield from ((Case(name, graph, model="sage"), [*_PYG, "limit"]) for graph in _LARGE)
        yield Case(name, _LARGE[0], model="sage-trim"), [*_PYG, "limit"]
    elif name == "hetero":
        yield from ((Case(name, plans.SMALL_RELATION, model=model), ["pyg"]) for model in MODELS[name])
    elif name == "call":
        yield from ((Case(work, plans.TINY, 16, model=called), ["torch"]) for work in CALLS for called in CALLED)
        yield Case("call", plans.TINY, 16, backward=True), ["torch"]
    elif name == "accelerate":
        yield Case("step", "Tolokers", model="gat"), _PYG
    elif name == "capture":
        yield from ((Case("step", "Tolokers", model=model), [*_PYG, "pyg-csr"]) for model in CAPTURED)
        for graph in ("arxiv:200", "arxiv:2k", "arxiv:20k"):
            yield from ((Case("step", graph, model=model), ["pyg"]) for model in MODELS["step"])
    elif name == "compiled":
        found = [Case("step", graph, model=model) for graph in _LARGE for model in MODELS["step"]]
        for work, graph in (("batch", "PROTEINS"), ("sampled", _LARGE[0]), ("hetero", plans.SMALL_RELATION)):
            found += [Case(work, graph, model=model) for model in MODELS[work]]
        found += [Case("research", plans.GENERATED, model=x) for x in MODELS["research"] if x not in UNCOMPILED]
        yield from ((case, ["gnnops-compiled", "pyg-compiled", "torch-compiled"]) for case in found)
    elif name == "scaling":
        yield from ((shaped(w, "arxiv:200k", backward=True, compare=name, **heads), []) for w in _SCALED)
    elif name == "search":
        yield from ((Case(name, points), []) for points in search.SEARCHES)
        grown = "triclinic-100k", "cloud", "cloud-knn", "cloud-fps"
        yield from ((Case(name, points, compare="scaling"), []) for points in grown)
    elif name == "jax-fuse":
        yield from ((Case("fuse", graph, model=model), []) for graph in _LARGE for model in ("gcn", "gat"))
        yield Case("fuse", "PROTEINS", model="graph-network"), []
    elif name == "star":
        yield from ((shaped(w, "star:2M", 2, 8, backward=True, compare="ring"), []) for w in _SCALED)
    elif name in ("clustered", "halves"):
        for graph in (*_LARGE, plans.sized("products", machine) if machine.gpu else "products:8M"):
            yield Case("spmm", graph, 128, compare=name), []
    else:
        for graph in _LARGE:
            for work in ("spmm", "gat"):
                yield from ((shaped(work, graph, backward=b, arrays="jax", **heads), ["jax"]) for b in (False, True))


def cases(names: Iterable[str], machine: Machine) -> list[Case]:
    found = []
    for name in names:
        for case, peers in _cases(name, machine):
            arrays = "jax" if name.startswith("jax") else plans.usual_arrays(machine)
            found.append(plans.with_peers(replace(case, target=name, arrays=arrays), machine, peers))
    return [case for case in found if plans.runnable(case, machine)]


class Goal(NamedTuple):
    """A bound on the ratio of the best of `others` to gnnops, over the target's cases that match `where`."""

    target: str
    title: str
    others: tuple[str, ...]
    statistic: str
    bound: float | None  # None only reports. `most` has an upper bound, the others a lower one
    where: dict[str, Any] | None = None
    figure: str = "seconds"
    inverse: bool = False
    #: In place of that ratio: a function of the figures of gnnops and of `others`, in their order.
    formula: Callable[..., float] | None = None


def _ahead_or_at_the_limit(ours: float, dgl: float, limit: float) -> float:
    """At least 1 if gnnops has 1.2 times DGL's speed, or takes at most 1.15 times as long as the limit."""
    return max(dgl / 1.2, 1.15 * limit) / ours


def _growth_over_the_limits(ours: float, ours_larger: float, limit: float, limit_larger: float) -> float:
    return (ours_larger / ours) / (limit_larger / limit)


def _faster_alone_over_both(fused: float, both: float, compiled: float) -> float:
    return min(fused, compiled) / both


_STATISTICS: dict[str, Callable[[list[float]], float]] = {
    "least": min,
    "most": max,
    "geometric mean": statistics.geometric_mean,
}


def _message_goals() -> Iterator[Goal]:
    eager = {"gated": 15, "egnn": 1, "nbfnet": 8}
    memory = {"egnn": 3, "nbfnet": 10}
    built_in = {"spmm": 1.1, "gat": 1.5}
    for model in MODELS["message"]:
        where, title = {"model": model}, f"{model} message:"
        if model in eager:
            yield Goal("messages", f"{title} PyTorch / gnnops", ("PyTorch",), "least", eager[model], where)
        if model in memory:
            title = f"{title} PyTorch / gnnops, memory"
            yield Goal("messages", title, ("PyTorch",), "least", memory[model], where, "peak_bytes")
        elif model in built_in:
            yield Goal("messages", f"{title} / built-in", ("built-in",), "most", built_in[model], where, inverse=True)
        else:
            least = 10 if model == "gated" else 4
            yield Goal("messages", f"{title} PyTorch compiled / gnnops", ("PyTorch compiled",), "least", least, where)


def _research_goals() -> Iterator[Goal]:
    eager, title = ("PyTorch",), "research models: PyTorch / gnnops"
    yield Goal("research", title, eager, "geometric mean", 3)
    yield Goal("research", title, eager, "least", 1.5)
    for model in ("gns", "egnn", "painn", "lightgcn"):
        yield Goal("research", f"{model}: PyTorch / gnnops", eager, "least", 3, {"model": model})
    for model in ("gns", "egnn", "schnet", "painn"):
        yield Goal("research", f"{model}: PyTorch / gnnops, memory", eager, "least", 2, {"model": model}, "peak_bytes")
    yield Goal("equivariant", "nequip: e3nn / gnnops", eager, "least", 2.7)
    yield Goal("equivariant", "nequip: e3nn / gnnops, memory", eager, "least", 3, figure="peak_bytes")


def _compiled_goals() -> Iterator[Goal]:
    for work in ("step", *MINI_BATCHES, "research"):
        title = f"{work}: the faster of fused and compiled / both"
        others = FUSED_AND_COMPILED, "PyTorch compiled" if work == "research" else "PyG compiled"
        yield Goal("compiled", title, others, "least", 0.95, {"work": work}, formula=_faster_alone_over_both)
    for model in CAPTURED:
        title, where = f"{model} step: PyG compiled / gnnops compiled", {"work": "step", "model": model}
        others = FUSED_AND_COMPILED, "PyG compiled"
        yield Goal("compiled", title, others, "least", 10, where, formula=lambda _, both, pyg: pyg / both)


def _typed_goals() -> Iterator[Goal]:
    rgcn, nbfnet, both = {"work": "rgcn"}, {"model": "nbfnet"}, ("PyG", "PyG FastRGCNConv")
    yield Goal("typed", "RGCNConv: PyG / gnnops", ("PyG",), "least", 40, rgcn)
    for width in _TYPED_WIDTHS:  # apart, since FastRGCNConv may not fit in memory at the larger
        title = f"RGCNConv {width}: the better of PyG's two / gnnops"
        yield Goal("typed", title, both, "least", 10, {**rgcn, "width": width})
    yield Goal("typed", "NBFNet: PyTorch / gnnops", ("PyTorch",), "least", 8, nbfnet)
    yield Goal("typed", "NBFNet: PyTorch / gnnops, memory", ("PyTorch",), "least", 10, nbfnet, "peak_bytes")


def _mini_batch_goals() -> Iterator[Goal]:
    pyg = ("PyG",)
    for model, least in (("gin", 1.15), ("gat", 1)):
        where = {"graph": "PROTEINS", "model": model}
        yield Goal("batch", f"new PROTEINS batch, {model}: PyG / gnnops", pyg, "least", least, where)
    yield Goal("batch", "new batch of 500 edges: PyG / gnnops", pyg, "least", 1, {"graph": _SMALL_BATCH})
    yield Goal("sampled", "GraphSAGE on sampled blocks: PyG / gnnops", pyg, "least", 2, {"model": "sage"})
    title, others = "GraphSAGE on sampled blocks: PyG / no graph work", ("PyG", DENSE_LIMIT)
    yield Goal("sampled", title, others, "most", None, {"model": "sage"}, formula=lambda _, pyg, limit: pyg / limit)
    yield Goal("sampled", "GraphSAGE on a trimmed subgraph: PyG / gnnops", pyg, "least", None, {"model": "sage-trim"})
    for model in MODELS["hetero"]:
        yield Goal("hetero", f"24 new relations of 500 edges, {model}: PyG / gnnops", pyg, "least", 1, {"model": model})


def _goals(gpu: bool) -> Iterator[Goal]:
    where: dict[str, Any]
    others: tuple[str, ...]
    mean, pyg, segment_sum = "geometric mean", ("PyG",), ("JAX segment_sum",)
    peer, products, bound = ("cuSPARSE", ("cuSPARSE",), 2) if gpu else ("PyTorch CSR", _PRODUCTS, 1.8)
    yield from _research_goals()
    yield Goal("spmm", f"SpMM: {peer} / gnnops", products, mean, bound)
    yield Goal("spmm", f"SpMM: {peer} / gnnops", products, "least", 1)
    if gpu:
        title, others = "SpMM: cuSPARSE / gather limit", ("cuSPARSE", LIMIT)
        yield Goal("spmm", title, others, mean, None, formula=lambda _, cusparse, limit: cusparse / limit)
    yield Goal("sum", "SpMM without weights: DGL / gnnops", ("DGL",), mean, 2)
    title = "the better of DGL / 1.2 and 1.15 x gather limit, over gnnops"
    yield Goal("sum", title, ("DGL", LIMIT), "least", 1, formula=_ahead_or_at_the_limit)
    yield Goal("sum", "SpMM without weights: gnnops / gather limit", (LIMIT,), mean, None, inverse=True)
    title = "SpMM without weights: DGL / writing limit"
    yield Goal("sum", title, ("DGL", WRITING_LIMIT), mean, None, formula=lambda _, dgl, limit: dgl / limit)
    for work in ATTENTION:
        where, title = {"work": work}, f"{work} with backward: PyG"
        yield Goal("attention", f"{title} / gnnops", pyg, "least", 18 if gpu else 20, where)
        yield Goal("attention", f"{title} compiled / gnnops", ("PyG compiled",), "least", 5 if gpu else 15, where)
        if not gpu:
            yield Goal("attention", f"{title} / gnnops, memory", pyg, "least", 10, where, "peak_bytes")
    yield from _message_goals()
    yield from _typed_goals()
    for model in ("gcn", "gat"):
        yield Goal("epoch", f"Cora epoch, {model}: PyG / gnnops", pyg, "least", 3, {"model": model})
    yield from _mini_batch_goals()
    for title, limit, where in (
        ("tiny call, recorded", 10, {"work": "call", "backward": False}),
        ("tiny call with backward", 10, {"work": "call", "backward": True}),
        ("tiny call, not recorded", 6, {"work": "plain_call"}),
    ):
        yield Goal("call", f"{title}: gnnops / torch.mul", ("torch.mul",), "most", limit, where, inverse=True)
    yield Goal("accelerate", "Tolokers GAT step: PyG / accelerated", pyg, "least", 8)
    yield Goal("accelerate", "Tolokers GAT step: PyG / accelerated, memory", pyg, "least", 5, None, "peak_bytes")
    for model in CAPTURED:
        large, title = {"graph": "Tolokers", "model": model}, f"Tolokers {model} step: PyG"
        yield Goal("capture", f"{title} / accelerated", pyg, "least", 8, large)
        yield Goal("capture", f"{title} compiled / accelerated", ("PyG compiled",), "least", 3, large)
        if model in SUMMING:
            yield Goal("capture", f"{title} CSR / accelerated", ("PyG CSR",), "least", None, large)
    yield Goal("capture", "any model's step, from 200 edges up: PyG / accelerated", pyg, "least", 0.95)
    yield from _compiled_goals()
    for other, most in (("10x edges", 12), ("10x edges and nodes", None)):
        yield Goal("scaling", f"{other} / 1x", (other,), "most", most)
        yield Goal("scaling", f"{other} / 1x, memory", (other,), "most", most, None, "peak_bytes")
    if not gpu:
        others = "10x edges and nodes", LIMIT, f"{LIMIT}, 10x edges and nodes"
        title = "10x edges and nodes / 1x, over the gather limit's"
        yield Goal("scaling", title, others, "most", 1.2, formula=_growth_over_the_limits)
    for statistic, least_ratio in ((mean, 3), ("least", 1.5)):
        title = "neighbour search: the fastest peer / gnnops"
        yield Goal("search", title, ("fastest peer",), statistic, least_ratio, {"compare": "peers"})
    for title, figure in (("search: 10x points / 1x", "seconds"), ("search: 10x points / 1x, memory", "peak_bytes")):
        yield Goal("search", title, ("10x points",), "most", 12, {"compare": "scaling"}, figure)
    yield Goal("star", "star / ring", ("on a ring",), "most", 1.5, inverse=True)
    yield Goal("clustered", "SpMM: plain / clustered", ("clustered",), mean, None, inverse=True)
    for dtype in HALVES:
        yield Goal("halves", f"SpMM: float32 / {dtype}", (dtype,), mean, None, inverse=True)
    for work, least in (("spmm", None), ("gat", 5)):
        for back in (False, True):
            title = f"JAX {work}{' with backward' * back}: segment_sum / gnnops"
            yield Goal("jax", title, segment_sum, "least", least, {"work": work, "backward": back})
    for model, bound in (("gcn", 3), ("gat", 8), ("graph-network", 1.5)):
        yield Goal("jax-fuse", f"{model}: jax.jit / fuse", ("jax.jit",), "least", bound, {"model": model})
    title, where = "graph-network: jax.jit / fuse, memory", {"model": "graph-network"}
    yield Goal("jax-fuse", title, ("jax.jit",), "least", 2, where, "peak_bytes")


def _judge(goal: Goal, groups: list[list[dict[str, Any]]]) -> dict[str, Any]:
    ratios, broken = [], False
    for first, *rest in groups:
        others = [row for name in goal.others for row in rest if row["contender"] == name]
        own = [first, *(row for row in others if first["compare"] != "peers" or row["contender"] == FUSED_AND_COMPILED)]
        broken |= any(row["status"] in ("wrong", "failed", "out of memory") for row in own)
        figures = [row[goal.figure] for row in others]
        # With one of the peers missing, the best of them is unknown.
        if first[goal.figure] and len(figures) == len(goal.others) and all(figures):
            plain = (min(figures) / first[goal.figure]) ** (-1 if goal.inverse else 1)
            ratios.append(goal.formula(first[goal.figure], *figures) if goal.formula else plain)
    ratio, met = _STATISTICS[goal.statistic](ratios) if ratios else None, None
    if goal.bound is not None and broken:
        met = False
    elif goal.bound is not None and ratio is not None:
        met = ratio <= goal.bound if goal.statistic == "most" else ratio >= goal.bound
        if len(ratios) < len(groups) and (met or goal.statistic == "geometric mean"):
            met = None  # the missing cases could change it
    return {
        "target": goal.target,
        "title": goal.title,
        "statistic": goal.statistic,
        "bound": goal.bound,
        "ratio": ratio,
        "least": min(ratios, default=None),
        "most": max(ratios, default=None),
        "cases": len(groups),
        "measured": len(ratios),
        "met": met,
    }


def summary(names: Iterable[str], rows: list[dict[str, Any]], gpu: bool) -> list[dict[str, Any]]:
    """A line for each goal. `met` is None where there is no bound, or too little was measured to say."""
    groups, lines = by_case(rows), []
    for goal in _goals(gpu):
        if goal.target in names:
            wanted = ((goal.where or {}) | {"target": goal.target}).items()
            lines.append(_judge(goal, [group for group in groups if wanted <= group[0].items()]))
    return lines
