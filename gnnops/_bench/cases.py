"""What one comparison is, and what takes part in it."""

from collections.abc import Callable
from dataclasses import dataclass, fields
from typing import Any, NamedTuple

from gnnops._bench.works.message_examples import EXAMPLES

ATTENTION = ("gat", "gatv2", "dot_attention")
#: SpMM with constant weights, and without.
SUMS = ("spmm", "sum")
OPERATORS = (*SUMS, "max", "sddmm", *ATTENTION)
#: Steps that each meet a new graph.
MINI_BATCHES = ("batch", "sampled", "hetero")
TRAINING = ("step", *MINI_BATCHES, "epoch")
#: A tiny call that autograd records, and one that it does not; and the operators that they can be of.
CALLS = ("call", "plain_call")
CALLED = ("spmm", "max", "aggregate", "sddmm", "edge_softmax", "gcn", *ATTENTION)
WORKS = (*OPERATORS, "prepare", "message", "rgcn", *CALLS, *TRAINING, "research")
#: Models of PyG's layers that `accelerate` captures.
CAPTURED = ("appnp", "gcn2", "cheb", "tag", "lightgcn", "resgated", "gen", "pna", "ogb-gin")
#: Models whose layers only sum their neighbours, and so can use PyTorch's sparse product.
SUMMING = ("gcn", "gin", "appnp", "gcn2", "tag", "lightgcn")
MODELS = {
    "step": ("gcn", "gat", "gin", *CAPTURED),
    "batch": ("gin", "gat", "gcn", "sage"),
    "sampled": ("sage", "sage-trim"),
    "hetero": ("sage", "hgt"),
    "epoch": ("gcn", "gat"),
    "message": tuple(EXAMPLES),
    "research": ("gns", "egnn", "gatedgcn", "proteinmpnn", "schnet", "painn", "lightgcn", "ultra", "nequip"),
}
#: Research models that `torch.compile` cannot train: it has no second derivatives and no sparse tensors.
UNCOMPILED = ("schnet", "painn", "lightgcn", "nequip")
COMPARISONS = ("peers", "clustered", "halves", "scaling", "ring")
HALVES = ("float16", "bfloat16")

#: Each peer's import, if it has one, and the work that it can do.
PEERS = {
    "cusparse": ("cupy", SUMS),
    "torch": ("torch", (*SUMS, "max", "sddmm", "prepare", "message", *CALLS, "research")),
    "torch-compiled": ("torch", ("message", "research")),
    "torch-products": ("torch", ("research",)),
    "scipy": ("scipy", (*SUMS, "prepare")),
    "dgl": ("dgl", SUMS),
    "pyg": ("torch_geometric", (*OPERATORS, "prepare", "rgcn", *TRAINING)),
    "pyg-compiled": ("torch_geometric", (*OPERATORS, *TRAINING)),
    "pyg-csr": ("torch_geometric", ("step",)),
    "gnnops-compiled": ("torch", ("step", *MINI_BATCHES, "research")),
    "jax": ("jax", OPERATORS),
    "limit": (None, (*SUMS, "sampled")),
}
#: The fused model under `torch.compile`.
FUSED_AND_COMPILED = "gnnops compiled"
#: Eager PyTorch with our kernel in its linear layers. It shows how much of a gain is owed to that kernel.
ON_OUR_PRODUCTS = "PyTorch on gnnops's products"
#: The contender that only reads the rows. It computes no result, so it is nobody's rival.
LIMIT = "gather limit"
#: The same, which also allocates and fills a result, as every contender must.
WRITING_LIMIT = f"{LIMIT}, writing"
#: Likewise a model whose layers pass no messages, and so take only the time that every contender shares.
DENSE_LIMIT = "no graph work"


@dataclass(frozen=True)
class Case:
    """One piece of work on one graph. `width` is that of one head where there are `heads`."""

    work: str
    graph: str
    width: int | None = None
    heads: int | None = None
    model: str | None = None
    backward: bool = False
    dtype: str = "float32"
    arrays: str = "numpy"  # the library whose arrays gnnops is given
    compare: str = "peers"
    target: str | None = None
    peers: tuple[str, ...] = ()

    def columns(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in CASE_KEYS}


CASE_KEYS = tuple(field.name for field in fields(Case) if field.name != "peers")


class Entry(NamedTuple):
    """A contender that is ready: its format is prepared and its inputs are in place."""

    #: The call that is timed.
    run: Callable[[], Any]
    #: The same work in the form whose result `verify` knows.
    probe: Callable[[], Any]
    #: Raises `WrongResult`.
    verify: Callable[[Any], None]
    #: Bytes, where the device's meter cannot see them.
    peak: Callable[[], int] | None = None
    #: Whether `run` may compile what `probe` did not, as for other batches or in training mode.
    needs_warm_up: bool = False


class Contender(NamedTuple):
    """Of several with one name, all are measured and the fastest is reported."""

    name: str
    build: Callable[[], Entry]
    variant: str | None = None
    #: The least that it must read and write.
    traffic: int | None = None


class Trial(NamedTuple):
    """A case's contenders. The first is the one that the others are compared with."""

    contenders: list[Contender]
    num_nodes: int
    num_edges: int
    steps: int = 1  # in one call of `run`
    replay: bool = False  # whether a GPU should time it as a replayed graph


class WrongResult(Exception):
    """A contender's result differs from the float64 answer."""


def blank_row(case: Case, contender: str, status: str = "ok", detail: str | None = None) -> dict[str, Any]:
    figures = """variant num_nodes num_edges seconds seconds_low seconds_high ratio rounds calls timing
        setup_seconds compile_seconds peak_bytes traffic_bytes bandwidth_share"""
    row = case.columns() | {"contender": contender, "status": status, "detail": detail}
    return row | dict.fromkeys(figures.split())


def by_case(rows: list[dict[str, Any]]) -> list[list[dict[str, Any]]]:
    """The rows of each case, with that of the first contender first."""
    groups: dict[tuple[Any, ...], list[dict[str, Any]]] = {}
    for row in rows:
        groups.setdefault(tuple(row[key] for key in CASE_KEYS), []).append(row)
    return list(groups.values())
