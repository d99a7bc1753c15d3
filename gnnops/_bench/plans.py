"""Which cases a run has: the default ones, or those that the flags choose."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Any

from gnnops._bench.cases import (
    ATTENTION,
    CALLS,
    CAPTURED,
    HALVES,
    MODELS,
    OPERATORS,
    PEERS,
    SUMMING,
    TRAINING,
    UNCOMPILED,
    Case,
)
from gnnops._bench.inputs import shapes
from gnnops._bench.machine import Machine
from gnnops.data import Dataset

DEFAULT_SHAPES = ("arxiv", "molecules", "star", "reddit", "products")
TINY, SMALL_RELATION = "ring:64", "molecules:500"
EAGER = tuple(peer for peer in PEERS if not peer.endswith("-compiled"))
_RIVALS = tuple(peer for peer in PEERS if peer != "gnnops-compiled")
#: The graph of a case that makes its own.
GENERATED = "generated"
_LAYERS = (*ATTENTION, "message", *TRAINING, "research")
_IN_TORCH = (*TRAINING, "message", "rgcn", *CALLS, "research")
_USUAL_WORK = (*OPERATORS, "prepare", "rgcn", "step", "batch", "epoch")
_EDGES_A_THREAD, _MOST_CPU_EDGES = 500_000, 4_000_000


def sized(name: str, machine: Machine) -> str:
    """The shape at the size that this machine can hold and, on the CPU, time quickly."""
    shape = shapes.SHAPES[name]
    # Room for gnnops and the sparse peers. Whether a peer's per-edge arrays fit is part of the result.
    edges = shape.edges * min(1, machine.memory / (200 * shape.edges + 12_000 * shape.nodes))
    if not machine.gpu:
        edges = min(edges, _EDGES_A_THREAD * machine.threads, _MOST_CPU_EDGES)
    return shapes.label(name, shape.edges if edges == shape.edges else max(int(edges) // 1000, 1) * 1000)


def usual_heads(machine: Machine) -> dict[str, Any]:
    return {"heads": 4, "width": 32} if machine.gpu else {"heads": 8, "width": 8}


def usual_arrays(machine: Machine) -> str:
    return "torch" if "torch" in machine.libraries else "cupy" if machine.gpu else "numpy"


def _needs_pyg(case: Case) -> bool:
    return case.work == "hetero" or (case.work == "step" and case.model in CAPTURED)


def runnable(case: Case, machine: Machine) -> bool:
    if _needs_pyg(case):
        return "torch_geometric" in machine.libraries
    return ("torch" if case.work in _IN_TORCH else case.arrays) in machine.libraries


def _is_installed(peer: str, machine: Machine) -> bool:
    return PEERS[peer][0] in (None, *machine.libraries)


def with_peers(case: Case, machine: Machine, wanted: Iterable[str] = _RIVALS) -> Case:
    """The case with those of the wanted peers that are installed and do its work."""

    def fits(peer: str) -> bool:
        if peer == "torch" and case.work == "max" and machine.gpu:
            return False
        if peer == "pyg-csr" and case.model not in SUMMING:
            return False
        if peer.endswith("-compiled") and case.work == "research" and case.model in UNCOMPILED:
            return False
        if peer == "torch-products" and machine.gpu:
            return False
        return (
            _is_installed(peer, machine) and case.work in PEERS[peer][1] and (peer == "jax") == (case.arrays == "jax")
        )

    return replace(case, peers=tuple(filter(fits, wanted)) if case.compare == "peers" else ())


def with_usual_peers(case: Case, machine: Machine) -> Case:
    """Compiling for the CPU takes far longer than a case, so there only layers and models get compiled peers."""
    return with_peers(case, machine, _RIVALS if machine.gpu or case.work in _LAYERS else EAGER)


def default(machine: Machine) -> list[Case]:
    """Everything on the arxiv shape, and SpMM and GAT on the others. The slow starters come last."""
    arxiv, molecules, *others = (sized(name, machine) for name in DEFAULT_SHAPES)
    heads, both = usual_heads(machine), (False, True)
    cases = [Case("spmm", arxiv, width) for width in (16, 128)] + [Case("spmm", arxiv, 128, backward=True)]
    cases += [Case(work, arxiv, 64, backward=back) for work in ("sum", "max", "sddmm") for back in both]
    cases += [Case("prepare", arxiv), Case("call", TINY, 16)]
    for graph in (molecules, *others):
        cases += [
            Case("spmm", graph, 16),
            Case("spmm", graph, 128),
            Case("gat", graph, backward=True, **heads),
        ]
    layers = [Case(work, arxiv, backward=back, **heads) for back in reversed(both) for work in ATTENTION]
    layers += [Case("step", arxiv, model=model) for model in ("gcn", "gat")]
    layers += [Case("batch", molecules, model=model) for model in ("gin", "gat")]
    layers.append(Case("message", arxiv, 64, model="gated", backward=True))
    cases = [
        with_peers(replace(case, arrays=usual_arrays(machine)), machine, _RIVALS if case in layers else EAGER)
        for case in cases + layers
    ]
    in_jax = [
        Case("spmm", arxiv, 128, arrays="jax"),
        Case("gat", arxiv, backward=True, arrays="jax", **heads),
    ]
    return [case for case in cases + [with_peers(c, machine) for c in in_jax] if runnable(case, machine)]


def unfit(case: Case, data: Dataset | None) -> str | None:
    """What the case needs and its graph is not, if anything. `data` is None for a shape."""
    kind = None if data else case.graph.partition(":")[0]
    if case.work == "batch" and kind != "molecules" and (data is None or data.node_ptr is None):
        return "a collection of graphs, such as a TU set or the molecules shape"
    if case.work == "epoch" and not (data and data.node_ptr is None and data.features is not None and data.num_classes):
        return "one graph with features and class labels, such as Cora"
    if case.work == "research" and case.graph != GENERATED:
        return "the inputs that it generates itself"
    if case.work == "rgcn" and (data is None or data.edge_type is None):
        return "a graph with edge types, such as a folder of triples"
    if case.compare == "scaling" and not (kind and shapes.SHAPES[kind].communities):
        return "the arxiv, reddit or products shape"
    return None


def _usual_graphs(work: str, compare: str, machine: Machine) -> list[str]:
    if compare in ("scaling", "ring"):
        return ["arxiv:200k" if compare == "scaling" else sized("star", machine)]
    if work in ("hetero", "research"):
        return [SMALL_RELATION if work == "hetero" else GENERATED]
    return [TINY if work in CALLS else sized("molecules" if work == "batch" else "arxiv", machine)]


def chosen(
    machine: Machine,
    graphs: Sequence[str],
    datasets: dict[str, Dataset],
    *,
    work: Sequence[str] | None = None,
    width: Sequence[int] | None = None,
    heads: Sequence[tuple[int, int]] | None = None,
    model: Sequence[str] | None = None,
    passes: Sequence[str] | None = None,
    dtype: Sequence[str] | None = None,
    arrays: str | None = None,
    compare: str | None = None,
    peers: Sequence[str] | None = None,
) -> list[Case]:
    """Every combination of the choices. Raises `ValueError` for a choice that no case would use."""
    against, usual = compare or "peers", usual_heads(machine)
    library = arrays or ("jax" if peers == ["jax"] else usual_arrays(machine))
    if library not in machine.libraries:
        raise ValueError(f"the arrays are {library}'s, but {library} is not installed for {machine.device}")
    for peer in peers or ():
        if not _is_installed(peer, machine):
            raise ValueError(f"--peers has {peer}, which is not installed for {machine.device}")

    def variants(name: str) -> Iterator[dict[str, Any]]:
        if name in (*TRAINING, "research"):
            usual_models = MODELS[name] if name == "research" else MODELS[name][:2]
            yield from ({"model": kind} for kind in model or usual_models if kind in MODELS[name])
        elif name == "prepare":
            yield {}
        else:
            sizes: list[dict[str, Any]] = [{"width": w} for w in width or [16 if name in CALLS else 64]]
            if name == "message":
                layers = [kind for kind in model or MODELS[name][:1] if kind in MODELS[name]]
                sizes = [size | {"model": kind} for kind in layers for size in sizes]
            if name in ATTENTION:
                sizes = [{"heads": h, "width": w} for h, w in heads] if heads else [usual]
            for kind in dtype if dtype and name not in (*CALLS, "rgcn") else ["float32"]:
                for back in passes or (["forward"] if name == "plain_call" else ["forward", "backward"]):
                    yield from (size | {"dtype": kind, "backward": back == "backward"} for size in sizes)

    def refusal(case: Case) -> str | None:
        if case.work not in OPERATORS and against != "peers":
            return f"--compare {against} is for the operators, not for {case.work}"
        if case.work in _IN_TORCH and library != "torch":
            return f"{case.work} runs in PyTorch: install gnnops[train], and leave --arrays at torch"
        if case.work == "plain_call" and case.backward:
            return "plain_call records nothing, so it has no backward pass; see call"
        if case.work == "prepare" and library == "jax":
            return "prepare is not timed on JAX's arrays"
        if case.work == "max" and case.backward and (case.dtype in HALVES or against == "halves"):
            return "halves tie, and each library has its own gradient for a tie of max: add --passes forward"
        if _needs_pyg(case) and not runnable(case, machine):
            return f"--model {case.model} is made of PyG's layers: install torch-geometric"
        need = unfit(case, datasets.get(case.graph))
        return need and f"this {case.work} case needs {need}, and {case.graph} is not one; see --graph"

    cases = []
    for name in work or [name for name in _USUAL_WORK if graphs or name != "epoch"]:
        found = [
            Case(name, graph, arrays=library, compare=against, **variant)
            for graph in graphs or _usual_graphs(name, against, machine)
            for variant in variants(name)
        ]
        if work and (reason := next(filter(None, map(refusal, found)), None)):
            raise ValueError(reason)
        if work and not found:
            raise ValueError(f"--model is {','.join(model or ())}; {name} has {', '.join(MODELS[name])}")
        cases += [case for case in found if not refusal(case)]
    if not cases:
        raise ValueError(f"no work fits these flags: {refusal(Case('spmm', graphs[0], compare=against))}")
    cases = [with_usual_peers(case, machine) if peers is None else with_peers(case, machine, peers) for case in cases]
    uses = {
        "--width": (width, any(case.width and not case.heads for case in cases)),
        "--heads": (heads, any(case.heads for case in cases)),
        "--passes": (passes, any(case.width for case in cases)),
        "--dtype": (dtype, against != "halves" and any(case.work in (*OPERATORS, "message") for case in cases)),
        **{f"--model {name}": (True, any(case.model == name for case in cases)) for name in model or ()},
        **{f"--peers {name}": (True, any(name in case.peers for case in cases)) for name in peers or ()},
    }
    for flag, (given, used) in uses.items():
        if given and not used:
            raise ValueError(f"{flag} applies to none of the cases chosen; leave it out, or see --work")
    order = {graph: place for place, graph in enumerate(graphs)}  # a graph is then made only once
    return sorted(dict.fromkeys(cases), key=lambda case: order.get(case.graph, 0))
