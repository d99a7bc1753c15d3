"""The launch rule, as pure functions. Its thresholds were measured on an H100."""

from __future__ import annotations

import enum
import functools
from collections.abc import Callable
from typing import NamedTuple, Protocol

from gnnops._arrays.dtypes import ITEMSIZE, accumulator
from gnnops._arrays.streams import Stream
from gnnops._backends.cuda import policy
from gnnops._backends.cuda.padding import Copy
from gnnops._backends.problem import Problem, struct_name
from gnnops._backends.variant import Variant
from gnnops._operators.declarations import DST, SRC, Pass, Role, Walk
from gnnops._structure.layout import Layout
from gnnops.kernels_cu import FOLDER

BLOCK = 256
#: The bytes of a row that one pass gathers: as many as a warp can load at once, half that, or a cache line.
WHOLE_PASS, HALF_PASS, NARROW_PASS = 512, 256, 128
#: The rows of a clustered graph run label by label up to this length, and so must each get one group.
LONGEST_LABELLED = 256
#: The grid of a pass that leaves a partial total for each block.
_TOTAL_BLOCKS = 1024
#: Resident blocks for a pass whose vectors take twice the registers, by how many it has otherwise.
_FEWER_BLOCKS = {6: 4, 5: 4, 4: 3, 3: 2}
_MOST_TILES = 65535
_TYPES = {
    "float32": ("float", ()),
    "float64": ("double", ()),
    "int32": ("int", ()),
    "int64": ("long long", ()),
    "float16": ("__half", ("cuda_fp16.h",)),
    "bfloat16": ("__nv_bfloat16", ("cuda_bf16.h",)),
}


def divide_up(a: int, b: int) -> int:
    return -(-a // b)


def power_of_two(n: int) -> int:
    return 1 << max(n - 1, 0).bit_length()


def _is_small(rows: int, edges: int) -> bool:
    """Whether a group for each row would leave much of the GPU idle, or be done before the longest rows are."""
    return edges < 200_000 or rows < 8192


class Teams(NamedTuple):
    """Which rows get a group, a warp or a block. Warps made SpMM at width 16 1.5 times as fast."""

    #: The longest row that gets a group, and the longest that gets a warp. Both are powers of two up to 1,024.
    light: int
    medium: int
    #: The blocks for longer rows: about what real graphs need, since a thousand idle ones cost half a microsecond.
    spare_blocks: int

    @classmethod
    def of(cls, layout: Layout, lanes: int, clustered: bool) -> Teams:
        """The more work a graph has, the longer one team may take."""
        if _is_small(layout.rows, layout.edges):
            light, longest_for_32_lanes, edges_to_a_block = 8, 16, 128
        elif layout.edges < 1_500_000:
            light, longest_for_32_lanes, edges_to_a_block = 16, 64, 512
        elif layout.edges < 20_000_000:
            light, longest_for_32_lanes, edges_to_a_block = 32, 128, 1024
        else:
            light, longest_for_32_lanes, edges_to_a_block = 256, 1024, 2048
        spare_blocks = min(layout.edges // edges_to_a_block, layout.rows + layout.slots)
        if clustered:
            return cls(LONGEST_LABELLED, LONGEST_LABELLED, spare_blocks)
        if lanes == 32:  # a group is a warp
            return cls(longest_for_32_lanes, longest_for_32_lanes, spare_blocks)
        return cls(light, min(longest_for_32_lanes * (2 if lanes == 16 else 4), 1024), spare_blocks)

    def ends(self, header: int) -> tuple[int, int]:
        """The addresses of the header's words that say where the heavy items end, and the medium ones."""
        return header + 4 * (self.medium.bit_length() - 1), header + 4 * (self.light.bit_length() - 1)


def pass_bytes(problem: Problem, num_src: int, num_dst: int, edges: int, l2_bytes: int, whole: bool) -> int:
    """How much of a row one pass gathers. Slices that stay in L2 were 1.3 times faster on a dense graph.

    Half passes were 1.07 times as fast as whole ones on large graphs, and 1.07 times slower on small ones. They would
    have a generated kernel repeat its scalar work.
    Clustered and scattered graphs ask for `whole` rows.
    """
    row_bytes = problem.heads * problem.value_width * ITEMSIZE[problem.dtype]
    far_ends = {DST if step.transposed else SRC for step in problem.passes if step.walk is Walk.SORTED}
    gathers = any(operand.role is Role.FEATURES and operand.rows in far_ends for operand in problem.present)
    # Two rows for each edge compete for L2, so their slices pay on sparser graphs: 1.15 times at a degree of 14.
    least_degree = 12 if any(step.edge_vectors > 1 for step in problem.passes) and not problem.tiling else 32
    if whole or not gathers:
        return WHOLE_PASS
    usual = WHOLE_PASS if problem.tiling or (row_bytes >= WHOLE_PASS and _is_small(num_dst, edges)) else HALF_PASS
    if num_src * row_bytes <= l2_bytes or edges <= least_degree * num_dst:
        return usual
    # Where heads are whole, each slice reads the heads' scores again, which pays only if the slice fits.
    slice_fits = num_src * NARROW_PASS <= 0.8 * l2_bytes
    return NARROW_PASS if slice_fits or (problem.divisible and edges > 32 * num_dst) else usual


class Geometry(NamedTuple):
    """How lanes share a row; `lanes.cuh` has the meanings."""

    key_pack: int
    value_pack: int
    key_loads: int
    value_loads: int
    head_lanes: int
    tile_heads: int
    chunks: int
    tiles: int
    in_flight: int
    state_bytes: int

    @classmethod
    @functools.lru_cache(maxsize=4096)
    def of(cls, problem: Problem, pass_bytes: int, padded: bool = False) -> Geometry:
        """`padded` says that the gathered inputs are read from the copies of `padding.py`."""
        size, widths = ITEMSIZE[problem.dtype], (problem.key_width, problem.value_width)
        tiling = problem.tiling
        packs = [min(16 // size, width & -width, tiling.pack if tiling else width) for width in widths]
        if padded:
            packs = [16 // size] * 2
        counts = [divide_up(width, pack) for width, pack in zip(widths, packs)]
        group_lanes = pass_bytes // 16
        head_lanes = min(power_of_two(max(counts)), group_lanes if problem.divisible else 32)
        loads = [divide_up(count, head_lanes) for count in counts]
        if problem.divisible:  # a lane takes 16 bytes, in several loads where the packs are narrower
            lane_cells = min(16 // size, tiling.cells) if tiling else 16 // size
            loads = [min(loads[0], lane_cells // packs[0])] * 2
        chunks = divide_up(counts[1], loads[1] * head_lanes)
        tile_heads = 1 if tiling else min(power_of_two(problem.heads), max(group_lanes // head_lanes, 1))
        tiles = divide_up(problem.heads, tile_heads) * chunks
        if tiles > _MOST_TILES:
            raise ValueError(
                f"the features are {problem.heads} x {problem.value_width} wide, which takes {tiles} passes on a "
                f"GPU; expected at most {_MOST_TILES}. Split them along the feature axis"
            )
        cells = max(pack * count for pack, count in zip(packs, loads))
        real = ITEMSIZE[accumulator(problem.dtype)]
        state_bytes = max(step.state_vectors * cells + step.state_scalars for step in problem.passes) * real
        edge_bytes = max(step.edge_vectors * cells * size + 4 * step.edge_scalars for step in problem.passes)
        return cls(
            key_pack=packs[0],
            value_pack=packs[1],
            key_loads=loads[0],
            value_loads=loads[1],
            head_lanes=head_lanes,
            tile_heads=tile_heads,
            chunks=chunks,
            tiles=tiles,
            in_flight=_in_flight(edge_bytes),
            state_bytes=divide_up(state_bytes, 16) * 16,
        )

    @property
    def lanes(self) -> int:
        return self.tile_heads * self.head_lanes

    @property
    def groups(self) -> int:
        return BLOCK // self.lanes


def _in_flight(edge_bytes: int) -> int:
    """How many edges a lane loads before it uses them, given the bytes of registers that each takes."""
    return 4 if edge_bytes < 32 else 2 if edge_bytes <= 64 else 1


def resident_blocks(step: Pass, problem: Problem, geometry: Geometry) -> int:
    """Blocks for each multiprocessor, which caps the registers: as many as compile without spills."""
    if problem.tiling:
        return step.resident_blocks  # which already counts the type and the cells
    cells = max(geometry.key_pack * geometry.key_loads, geometry.value_pack * geometry.value_loads)
    registers = cells * ITEMSIZE[accumulator(problem.dtype)] // 4  # for one vector
    if registers > 8:
        return 1
    if registers > 4 or ITEMSIZE[problem.dtype] == 8:
        return _FEWER_BLOCKS.get(step.resident_blocks, step.resident_blocks)
    return step.resident_blocks


def without_spills(problem: Problem, local_bytes: Callable[[Problem], int]) -> Problem:
    """A generated kernel's registers are only estimated. This gives it fewer resident blocks while that spills less.

    `local_bytes` compiles a problem. Some local memory is no spill, such as the table of `sin` for large arguments.
    """
    while problem.tiling and problem.passes[0].walk is Walk.SORTED:
        (step,), spilled = problem.passes, local_bytes(problem)
        blocks = policy.resident_blocks_after(spilled, step.resident_blocks)
        roomier = blocks and problem._replace(passes=(step._replace(resident_blocks=blocks),))
        if not roomier or local_bytes(roomier) >= spilled:
            break
        problem = roomier
    return problem


class Driver(enum.Enum):
    """A function of `traverse.cuh` or `unsorted.cuh` that runs a pass."""

    BY_ITEM = "by_item"
    BY_SPLIT_ROW = "by_split_row"
    BY_ROW = "by_row"
    SUM_TOTALS = "sum_totals"
    BY_EDGE = "by_edge"
    SCATTER_SUMS = "scatter_sums"
    FINISH_SUMS = "finish_sums"
    BY_ENTRY = "by_entry"


class Kernel(NamedTuple):
    name: str
    driver: Driver
    step: Pass


class Function(Protocol):
    """A compiled kernel."""

    #: For each thread. Registers that spill go there.
    local_size_bytes: int

    def __call__(
        self, grid: tuple[int, ...], block: tuple[int, ...], arguments: tuple[object, ...], /, *, stream: Stream | None
    ) -> None: ...


def _drivers(step: Pass) -> list[Driver]:
    if step.walk is Walk.SORTED:
        drivers = [Driver.BY_ITEM, Driver.BY_SPLIT_ROW] if step.merges else [Driver.BY_ITEM]
        return [*drivers, Driver.SUM_TOTALS] if step.total else drivers
    if step.walk is Walk.SCATTERED:
        return [Driver.SCATTER_SUMS] if step.scatter_into else [Driver.SCATTER_SUMS, Driver.FINISH_SUMS]
    return [{Walk.ROWS: Driver.BY_ROW, Walk.UNSORTED: Driver.BY_EDGE, Walk.ENTRIES: Driver.BY_ENTRY}[step.walk]]


def kernels(problem: Problem, gas: bool) -> tuple[Kernel, ...]:
    """The launches of one call, in order."""
    passes = (gas and problem.op.scattered_passes(problem.signature)) or problem.passes
    return tuple(Kernel(f"{step.name}_{driver.value}", driver, step) for step in passes for driver in _drivers(step))


def variant(
    problem: Problem, geometry: Geometry, launches: tuple[Kernel, ...], copies: tuple[Copy, ...] = ()
) -> Variant:
    def entry(kernel: Kernel) -> str:
        name, driver, struct = kernel.name, kernel.driver, struct_name(kernel.step)
        if driver is Driver.BY_ENTRY:
            return f"ENTRY_KERNEL({name}, {struct})"
        if driver is Driver.SUM_TOTALS:
            return f"TOTALS_KERNEL({name}, {struct})"
        if not kernel.step.sorted:
            return f"UNSORTED_KERNEL({name}, {driver.value}, {struct})"
        resident = resident_blocks(kernel.step, problem, geometry) if driver is Driver.BY_ITEM else 1
        return f"PLANNED_KERNEL({name}, {driver.value}, {struct}, {resident})"

    stored, headers = _TYPES[problem.dtype]
    defines: dict[str, int | str] = {"STORED": stored, "BLOCK": BLOCK}
    defines["RESULTS(X)"] = " ".join(f"X({x.name})" for x in problem.op.outputs if x in problem.present)
    defines |= {name.upper(): count for name, count in geometry._asdict().items()}
    parts = (
        FOLDER / "lanes.cuh",
        FOLDER / "atomics.cuh",
        *(FOLDER / f"{stem}.cuh" for stem in problem.op.vocabulary),
        *problem.parts(kernel.step for kernel in launches),
        FOLDER / "traverse.cuh",
        FOLDER / "unsorted.cuh",
        "\n".join(map(entry, launches)),
        FOLDER / "pad.cuh",
        "\n".join(f"PAD_KERNEL({copy.kernel}, {copy.width})" for copy in copies),
    )
    return Variant(problem.name, parts, (*problem.defines(), *defines.items()), headers)


def item_blocks(layout: Layout, teams: Teams, groups: int, has_total: bool) -> int:
    """The grid of `by_item`. It follows from sizes alone, since it decides how sums are rounded."""
    bound = max(teams.spare_blocks, layout.slots) + divide_up(layout.rows + layout.slots, groups)
    return min(bound, _TOTAL_BLOCKS) if has_total else bound
