"""Packing, sorting and planning a graph on the device, with `kernels_cu/pack.cu` and `sort.cu`."""

from __future__ import annotations

from typing import NamedTuple

from gnnops._backends.cuda.planning import BLOCK, divide_up, light_length
from gnnops._backends.variant import Variant
from gnnops._graph.layout import Layout, piece_length
from gnnops.kernels_cu import FOLDER

SMALL_BLOCK = 1024
#: Up to this many edges, and rows, one block does every step in a single launch.
SMALL_EDGES, _SMALL_ROWS = 16384, 65536
_MOST_BLOCKS = 512
_DIGITS = 256
_INDEX_TYPES = {"int8": "char", "int16": "short", "int32": "int", "int64": "long long"}

SORT = Variant(
    "sort",
    (FOLDER / "vote.h", FOLDER / "radix.cuh", FOLDER / "sort.cu"),
    (("BLOCK", BLOCK), ("SMALL_BLOCK", SMALL_BLOCK)),
)


def pack_variant(src: str | None, dst: str) -> Variant:
    def spelled(dtype: str) -> str:
        return f"{'unsigned' if dtype.startswith('u') else 'signed'} {_INDEX_TYPES[dtype.removeprefix('u')]}"

    defines = ("SRC_TYPE", spelled(src or dst)), ("DST_TYPE", spelled(dst)), ("HAS_SRC", src is not None)
    return Variant("pack", (FOLDER / "pack.cu",), (*defines, ("SMALL_BLOCK", SMALL_BLOCK)))


class Step(NamedTuple):
    name: str
    blocks: int
    threads: int
    arguments: tuple[int, ...]


def _capacity(layout: Layout) -> int:
    return max(layout.edges, layout.rows + layout.slots, 1)


def _blocks(count: int) -> int:
    return min(max(divide_up(count, 8 * BLOCK), 1), _MOST_BLOCKS)


def _scratch_offsets(layout: Layout) -> tuple[int, int, int, int]:
    """Where the values, the blocks' table and the warps' table start, after the keys; and the end."""
    capacity = _capacity(layout)
    blocks = _blocks(capacity)
    warps = max(blocks * BLOCK, SMALL_BLOCK) // 32
    return (
        16 * capacity,
        24 * capacity,
        24 * capacity + 4 * _DIGITS * blocks,
        24 * capacity + 4 * _DIGITS * (blocks + warps),
    )


def scratch_bytes(layout: Layout) -> int:
    return _scratch_offsets(layout)[3]


def steps(layout: Layout, src: int, dst: int, out: int, scratch: int, labels: int) -> list[Step]:
    column_bits = max(layout.columns - 1, 0).bit_length()
    edge_passes = divide_up(column_bits + layout.rows.bit_length(), 8)
    plan_passes = divide_up((max(layout.rows, layout.columns) + 64).bit_length(), 8) if labels else 1
    values, block_table, warp_table, _ = (scratch + offset for offset in _scratch_offsets(layout))
    job = (  # `JOB_PARAMETERS` in sort.cu
        *layout.addresses(out),
        layout.edges,
        layout.slots,
        piece_length(layout.edges),
        light_length(layout.rows, layout.edges, bool(labels)),
        column_bits,
        8 * plan_passes,
        src,
        dst,
        labels,
        scratch,
        values,
        _capacity(layout),
        block_table,
        warp_table,
    )
    if layout.edges <= SMALL_EDGES and layout.rows <= _SMALL_ROWS:
        return [Step("sort_small", 1, SMALL_BLOCK, (*job, edge_passes, plan_passes))]
    found, wide = [], min(divide_up(_capacity(layout), BLOCK), 4096)
    halves = (
        ("edges", "rows", layout.edges, edge_passes),
        ("items", "items", layout.rows + layout.slots, plan_passes),
    )
    for keyed, written, count, passes in halves:
        found.append(Step(f"sort_key_{keyed}", wide, BLOCK, job))
        for digit in range(passes):
            found += [Step(name, _blocks(count), BLOCK, (*job, count, digit)) for name in ("sort_count", "sort_move")]
        found.append(Step(f"sort_write_{written}", wide, BLOCK, (*job, passes)))
    return found
