"""What gnnops decides differently on a GPU than on a CPU, as pure functions of sizes.

Each number says where it comes from. *Reasoned* ones follow from a round model of a large GPU, and none has been
timed on one: a launch costs the host 10 µs, and in that time the device moves 20 MB. `planning.py` and `padding.py`
have the numbers that shape a single kernel.
"""

from __future__ import annotations

#: Reasoned. PyTorch passes over an array of messages about ten times in a step, which for this many float32 elements
#: takes 40 µs. A smaller step is bound by its launches, and a new graph's sort adds more of those than fusing saves.
_LEAST_FUSED_ELEMENTS = 2**21
#: Reasoned. It is where a layer of width 64 reaches `_LEAST_FUSED_ELEMENTS`.
LEAST_FUSED_EDGES = _LEAST_FUSED_ELEMENTS // 64
#: Reasoned. PyTorch's attention takes several times the launches of a sum, so it repays a sort at any size. This is
#: the CPU's measured limit, kept so that tiny graphs compile nothing.
LEAST_ATTENTION_EDGES = 384

#: Reasoned. An array of this many float32 elements is 256 MB and takes 130 µs to read, which hides a chunk's launches.
CHUNK_ELEMENTS = 2**26

#: Reasoned. Up to this many edges and nodes a sort's steps are as short as their launches, so the second direction
#: comes free in the same launches. Above it, sorting on first use saves time and memory.
_MOST_SORTED_TOGETHER = 2**20
#: Reasoned. Up to this many edges, arrays that are sized by a bound cost less than a wait to learn their exact size.
_MOST_BOUNDED_EDGES = 2**18

#: Compiled, not timed. A kernel that multiplies by a matrix keeps the matrix's gradient in its registers. It spills
#: with more than 64 entries for each of a warp's 32 lanes, and with a few matrices of 32 inputs.
_MOST_MATRIX_ENTRIES, _MOST_MATRIX_INPUTS = 2048, 24

#: Reasoned. Local memory is slow in the loop over edges, and a kernel that uses any may spill there.
_MOST_SPILLED_BYTES = 0


def is_worth_fusing(edges: int, rows: int, width: int) -> bool:
    """Whether to fuse a gather of `edges` rows, each of `width` elements, from a table of `rows`.

    Reasoned. The table is copied, so it must be well smaller than the gathered rows. An edge's indices and the
    sectors that a narrow row wastes count as 16 more elements.
    """
    return 2 * edges >= 3 * rows and edges * (width + 16) >= _LEAST_FUSED_ELEMENTS


def keeps_matrix_in_registers(inputs: int, outputs: int) -> bool:
    """Whether a message's kernel multiplies by this matrix itself, or leaves that to the array library."""
    return inputs <= _MOST_MATRIX_INPUTS and inputs * outputs <= _MOST_MATRIX_ENTRIES


def least_typed_edges(relations: int) -> int:
    """From how many edges `RGCNConv` is fused. Reasoned: PyG's takes some 20 launches and a wait for each relation."""
    return LEAST_FUSED_EDGES if relations < 4 else 0


def least_edges_with_matrices(entries: int) -> int:
    """The same for `FastRGCNConv`. Reasoned: PyG's copies a matrix of `entries` for each edge."""
    return min(_LEAST_FUSED_ELEMENTS // entries, LEAST_FUSED_EDGES)


def sorts_both_directions(edges: int, sources: int, targets: int) -> bool:
    """Whether the first sort of a graph also sorts it by its other end. That of a `scatter` has one source."""
    return sources > 1 and max(edges, sources, targets) <= _MOST_SORTED_TOGETHER


def waits_for_exact_sizes(edges: int) -> bool:
    """Whether `rgcn` reads from the device how many rows it needs, or else makes enough for any edges."""
    return edges > _MOST_BOUNDED_EDGES


def has_row_for_every_relation(edges: int, targets: int, relations: int) -> bool:
    """Whether `RGCNConv` keeps a row for each target and relation, even the empty ones, and so needs no plan.

    Reasoned. That is at most as many rows as the plan may need, which has up to one and a half for each edge.
    """
    return 2 * targets * relations <= 3 * edges


def resident_blocks_after(spilled_bytes: int, resident_blocks: int) -> int | None:
    """The resident blocks with which to compile a kernel again after it spilled, or None to keep it.

    Fewer blocks leave each thread more registers: with 256 threads, 4, 3, 2 and 1 blocks allow 64, 80, 128 and 255.
    Reasoned: halving takes at most two more compilations, of a second or so each.
    """
    if spilled_bytes <= _MOST_SPILLED_BYTES or resident_blocks == 1:
        return None
    return resident_blocks // 2
