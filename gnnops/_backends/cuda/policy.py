"""What gnnops decides differently on a GPU than on a CPU, as pure functions of sizes.

Each number says where it comes from. *Measured* ones were timed on an H100 with 80 GB and a Xeon host, where one of
PyTorch's launches takes 8 µs. *Reasoned* ones follow from a round model, in which the device moves 20 MB in that time.
`planning.py` and `padding.py` have the numbers that shape a single kernel.
"""

from __future__ import annotations

from gnnops._arrays.dtypes import LIMIT

#: Measured. Fusing costs the host a millisecond or more for each layer, which pays only once PyTorch's kernels take
#: longer than that. Twenty models broke even at about 80 million elements, or this share of the memory in float32.
#: Reasoned for other GPUs: their bandwidth is roughly in proportion to their memory.
_FUSED_SHARE = 1 / 256
#: Measured. Inductor's kernels are some five times as fast as PyTorch's, and fused code waits for its indices in
#: each compiled call. Five compiled models broke even at up to this many times the size.
_COMPILED_FACTOR = 4
#: Measured. From about this many elements, fused kernels take less of the device's time than PyTorch's. That alone
#: counts in a CUDA graph, whose replays cost the host nothing.
LEAST_REPLAYED_ELEMENTS = 2**21
#: It is where a layer of width 64 reaches `LEAST_REPLAYED_ELEMENTS`. No PyG layer is captured below it.
LEAST_FUSED_EDGES = LEAST_REPLAYED_ELEMENTS // 64
#: Reasoned. An edge's indices, and the sectors that a narrow row wastes, cost as much as this many elements.
EDGE_ELEMENTS = 16
#: Measured. PyG's GCN and attention layers pass over their messages about this many times as often as a sum does.
COSTLY_MESSAGES = 2
#: Measured. PyG's `RGCNConv` takes 28 launches and a wait for each relation. This many outweigh the making of a plan.
MANY_RELATIONS = 8
#: More elements than any GPU needs before it fuses.
PAST_ANY_LIMIT = 2**40

#: Measured. A second chunk costs the host as much as the first, so there is none until well past `_FUSED_SHARE`.
_CHUNK_SHARE = 1 / 80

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


def least_elements(memory: int, is_compiled: bool = False) -> int:
    """From how many elements of messages a call gains by fusing, on a GPU with `memory` bytes."""
    return max(int(memory * _FUSED_SHARE) // 4, LEAST_REPLAYED_ELEMENTS) * (_COMPILED_FACTOR if is_compiled else 1)


def least_jax_elements(memory: int, is_sum: bool) -> int:
    """The same under `jax.jit`, which sorts the edges in each call.

    Measured. Gated sums broke even at half of PyTorch's limit. XLA's own plain sums held out to 16 times it.
    """
    return 16 * least_elements(memory) if is_sum else max(least_elements(memory) // 2, LEAST_REPLAYED_ELEMENTS)


def is_dense(edges: float, rows: float) -> bool:
    """Reasoned, for a CPU too. With about as many rows as edges, copying the table would cost as much as the gather."""
    return 2 * edges >= 3 * rows


def is_worth_fusing(edges: int, rows: int, width: int, least: int) -> bool:
    """Whether to fuse a gather of `edges` rows, each of `width` elements, from a table of `rows`."""
    return is_dense(edges, rows) and edges * (width + EDGE_ELEMENTS) >= least


def chunk_elements(memory: int) -> int:
    """The most elements in one of a chunk's arrays."""
    return int(memory * _CHUNK_SHARE) // 4


def keeps_matrix_in_registers(inputs: int, outputs: int) -> bool:
    """Whether a message's kernel multiplies by this matrix itself, or leaves that to the array library."""
    return inputs <= _MOST_MATRIX_INPUTS and inputs * outputs <= _MOST_MATRIX_ENTRIES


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
    return targets * relations <= min(3 * edges // 2, LIMIT - 1)


def resident_blocks_after(spilled_bytes: int, resident_blocks: int) -> int | None:
    """The resident blocks with which to compile a kernel again after it spilled, or None to keep it.

    Fewer blocks leave each thread more registers: with 256 threads, 4, 3, 2 and 1 blocks allow 64, 80, 128 and 255.
    Reasoned: halving takes at most two more compilations, of a second or so each.
    """
    if spilled_bytes <= _MOST_SPILLED_BYTES or resident_blocks == 1:
        return None
    return resident_blocks // 2
