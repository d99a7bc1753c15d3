"""The terms in which an operator describes itself. Back ends and adapters read these, and never compare a name.

Every operand is laid out as `[rows, heads, ...]`, and heads never interact.
"""

from __future__ import annotations

import enum
from collections.abc import Sequence
from typing import NamedTuple, TypeAlias

from gnnops._arrays.arrays import Array, Shape
from gnnops._structure.structure import Sizes, Structure

#: For each input, its shape without the rows and its type; None where it is absent.
Signature: TypeAlias = tuple[tuple[Shape, str] | None, ...]

# What an operand has one row for; indices into `row_counts`.
SRC, DST, EDGE, EDGE_AND_LOOP, ONE = range(5)


def row_counts(graph: Structure | Sizes | None, inputs: Sequence[Array]) -> tuple[int, ...]:
    """An operator without a graph treats its first input's rows as edges."""
    if graph is None:
        return 0, 0, inputs[0].shape[0], 0, 1
    return graph.num_src, graph.num_dst, graph.num_edges, graph.num_edges + graph.num_dst, 1


class Role(enum.Enum):
    """What an operand holds, which gives its type and its shape after the rows."""

    #: `[heads, width]`, in the storage type.
    FEATURES = enum.auto()
    #: `[heads, width]`, in the accumulator type: a parameter, its gradient, or working space.
    WIDE_FEATURES = enum.auto()
    #: `[heads]` or a few numbers for each head, in the accumulator type: weights, scores and statistics.
    PER_HEAD = enum.auto()
    #: `[heads, width]`, in int32.
    INDICES = enum.auto()
    #: `[heads]`, as booleans.
    FLAGS = enum.auto()
    #: `[seeds]` as int64, or `[seeds, 2]` as 32-bit words.
    SEED = enum.auto()
    #: Part of the graph, with no heads. `vmap` cannot fold a batch into it.
    GRAPH = enum.auto()
    #: The same in int32: for each edge, a row of a table.
    LOOKUP = enum.auto()

    @property
    def is_float(self) -> bool:
        return self not in (Role.INDICES, Role.FLAGS, Role.SEED, Role.LOOKUP)


class Operand(NamedTuple):
    #: Also its name in C++.
    name: str
    rows: int
    role: Role = Role.FEATURES
    #: Whether derivatives ignore it although it holds floats, as they do working space.
    constant: bool = False
    #: For an output: whether this instance of the operator makes it.
    made: bool = True


class Result(NamedTuple):
    """An output for given inputs."""

    rows: int
    tail: Shape
    dtype: str


class Tiling(NamedTuple):
    """How to tile an operator that has several widths. A tile is then one head, or a part of its widest rows."""

    #: Whether the widest rows can be handled in parts.
    divisible: bool
    #: The most adjacent elements that a GPU lane may load at once.
    pack: int
    #: The most elements of a divisible row that a GPU lane should take.
    cells: int


class Walk(enum.Enum):
    """How a pass visits the graph."""

    #: Each row's edges in turn.
    SORTED = enum.auto()
    #: Only the rows, of which it may read the lengths.
    ROWS = enum.auto()
    #: The edges in the caller's order, which needs no sort. The pass has no state.
    UNSORTED = enum.auto()
    #: The same, but each edge's share of the state is added atomically to its row. Only on a GPU.
    SCATTERED = enum.auto()
    #: The entries of the first input, with no graph.
    ENTRIES = enum.auto()


class Pass(NamedTuple):
    """One sweep over the graph. Sizes count *vectors*, as wide as the features, and *scalars*, one for each head."""

    #: In snake case. Its C++ struct has the same name in camel case.
    name: str
    walk: Walk = Walk.SORTED
    #: Whether rows are sources rather than targets.
    transposed: bool = False
    #: Whether it finishes rows, and so has to merge the states of a row that was split.
    merges: bool = True
    #: At least the size of its C++ `State`.
    state_vectors: int = 1
    state_scalars: int = 0
    #: The output, `[1, heads, ...]` in the accumulator type, that gets the sum of `total` over all edges.
    total: str | None = None

    #: Whether it can do without sorted edges under `strategy="gas"`: it merges nothing, or its state is
    #: `state_vectors` plain sums.
    scatters: bool = False
    #: The output that scattered sums can go straight into, because `finish` would only store them there.
    scatter_into: str | None = None
    #: Whether `finish` reads the row's length.
    reads_count: bool = True
    #: The outputs that must be filled with one byte beforehand, because the pass updates them atomically.
    fills: tuple[tuple[str, int], ...] = ()

    # The rest only tunes.
    #: What `fetch` loads for an edge.
    edge_vectors: int = 1
    edge_scalars: int = 0
    #: About how many statements an edge takes, each as wide as the features. 0 for a few.
    statements: int = 0
    #: How many blocks of it fit on a GPU's multiprocessor, in float32, without spilling registers.
    resident_blocks: int = 4
    #: Whether each edge only adds one gathered row to one vector, so that the time goes into waiting for rows.
    plain: bool = False
    #: The input that it reads with `gather`, which lets a CPU copy slices of it to a compact buffer first.
    staged: str | None = None

    @property
    def sorted(self) -> bool:
        """Whether it reads the sorted edges."""
        return self.walk in (Walk.SORTED, Walk.ROWS)
