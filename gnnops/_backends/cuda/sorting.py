"""Packing, sorting and planning a graph on the device, with `kernels_cu/pack.cu` and `sort.cu`."""

from __future__ import annotations

from collections.abc import Sequence

from gnnops._arrays.arrays import Array, Arrays
from gnnops._arrays.streams import Stream
from gnnops._backends.cuda.device import Device
from gnnops._backends.cuda.planning import BLOCK, LONGEST_LABELLED, divide_up, power_of_two
from gnnops._backends.variant import Variant
from gnnops._structure.edge_list import Packed, Range, SortJob
from gnnops._structure.layout import HEADER, Layout, piece_length
from gnnops.kernels_cu import FOLDER

_SMALL_BLOCK = 512
#: Up to this many edges, and rows, one block does every step in a single launch.
_SMALL_EDGES, _SMALL_ROWS = 16384, 65536
#: Each block reads a table with a row for every block, so there are few.
_SORTED_IN_BLOCK, _MOST_SORT_BLOCKS = 4096, 384
_MOST_PACK_BLOCKS = 1024
#: Eight for an edge's key of 62 bits, and five for an item's.
_MOST_PASSES = 13
_DIGITS = 256
_REPORT_WORDS = 5  # for each end
_INDEX_TYPES = {"int8": "char", "int16": "short", "int32": "int", "int64": "long long"}

SORT = Variant(
    "sort",
    (FOLDER / "vote.h", FOLDER / "radix.cuh", FOLDER / "sort.cu"),
    (("BLOCK", BLOCK), ("SMALL_BLOCK", _SMALL_BLOCK), ("HEADER", HEADER), ("LONGEST_LABELLED", LONGEST_LABELLED)),
)


def pack_variant(src: str | None, dst: str) -> Variant:
    def spelled(dtype: str) -> str:
        return f"{'unsigned' if dtype.startswith('u') else 'signed'} {_INDEX_TYPES[dtype.removeprefix('u')]}"

    defines = ("SRC_TYPE", spelled(src or dst)), ("DST_TYPE", spelled(dst)), ("HAS_SRC", src is not None)
    return Variant("pack", (FOLDER / "pack.cu",), defines)


def _range(words: list[int]) -> Range:
    most_negative, highest, has_highest, has_long_row, digest = (word % 2**64 for word in words)
    return Range(-most_negative, highest if has_highest else -1, bool(has_long_row), digest)


def pack(
    device: Device, xp: Arrays, lists: Sequence[tuple[Array, Array]], sizes: tuple[int, int], read: bool
) -> list[Packed]:
    """Packs each (sources, targets), and with `read` waits once for the ranges of them all."""
    stream = xp.stream()
    assert stream is not None
    counters = power_of_two(max(1024, *(len(dst) // 16 for _, dst in lists)))
    report_words = 2 * _REPORT_WORDS * len(lists)
    findings = xp.empty((report_words + counters * len(lists),), "int64") if read else None
    start, arrays = xp.address(findings) if read else 0, []
    device.fill(start, 0, 8 * (report_words + counters * len(lists)), stream)
    for at, (src, dst) in enumerate(lists):
        count = len(dst)
        arrays.append(xp.empty((2, count), "int32"))
        if count:
            src, dst = None if src is None else xp.contiguous(src), xp.contiguous(dst)
            kernel = device.function(pack_variant(None if src is None else xp.dtype(src), xp.dtype(dst)), "pack")
            ends = 0 if src is None else xp.address(src), xp.address(dst)
            reports = start and start + 8 * 2 * _REPORT_WORDS * at
            degrees = start and start + 8 * (report_words + counters * at)
            arguments = *ends, count, *sizes, xp.address(arrays[-1]), reports, degrees, counters, piece_length(count)
            kernel((min(divide_up(count, BLOCK), _MOST_PACK_BLOCKS),), (BLOCK,), arguments, stream=stream)
    if findings is None:
        return [(array, None) for array in arrays]
    found = findings[:report_words].reshape(len(lists), 2, _REPORT_WORDS).tolist()
    return [(array, tuple(map(_range, ends))) for array, ends in zip(arrays, found)]


def _blocks(layout: Layout) -> int:
    """The same for both directions, since they may share a launch."""
    longest = max(layout.edges, layout.rows, layout.columns) + layout.slots
    return min(max(divide_up(longest, _SORTED_IN_BLOCK), 1), _MOST_SORT_BLOCKS)


def scratch_bytes(layout: Layout) -> int:
    """Two sides of keys, two of values, and then each pass's table."""
    return 2 * (8 + 4) * (layout.edges + layout.rows + layout.slots) + 4 * _MOST_PASSES * _blocks(layout) * _DIGITS


def _described(job: SortJob) -> tuple[tuple[int, ...], int]:
    """`Job` in sort.cu, and the number of its steps."""
    rows, columns, edges, slots, *_ = job.layout
    column_bits = max(columns - 1, 0).bit_length()
    edge_passes = 0 if job.is_in_order else divide_up(column_bits + rows.bit_length(), 8)
    plan_passes = divide_up((max(rows, columns) + _DIGITS).bit_length(), 8) if job.labels else 1
    addresses = job.src, job.dst, job.labels, job.out, job.scratch
    arguments = rows, edges, slots, piece_length(edges), column_bits, edge_passes, plan_passes, *addresses
    return arguments, edge_passes + plan_passes + 2


def sort(device: Device, jobs: Sequence[SortJob], stream: Stream | None) -> None:
    """Takes one direction of an edge list, or both."""
    described, step_counts = zip(*map(_described, jobs))
    arguments, steps = (*described[0], *described[-1]), max(step_counts)
    if all(job.layout.edges <= _SMALL_EDGES and job.layout.rows <= _SMALL_ROWS for job in jobs):
        device.function(SORT, "sort_small")((1, len(jobs)), (_SMALL_BLOCK,), (*arguments, steps), stream=stream)
        return
    kernel, grid = device.function(SORT, "sort_step"), (_blocks(jobs[0].layout), len(jobs))
    for step in range(steps):
        kernel(grid, (BLOCK,), (*arguments, step), stream=stream)
