"""The launch rule, as pure functions. Its thresholds were measured with prototype kernels on an H100."""

from __future__ import annotations

from typing import NamedTuple

from gnnops._backends.layout import Layout
from gnnops._dtypes import ITEMSIZE, accumulator
from gnnops._operators.base import Operator
from gnnops.kernels_cu._variant import FOLDER, Problem, Variant, struct_name

BLOCK = 256
#: Blocks that stand by for heavy items where the host has not read how many there are.
_HEAVY_BLOCKS = 1024
#: The grid of a pass that leaves a partial total for each block.
_TOTAL_BLOCKS = 1024
_MOST_TILES = 65535
_TYPES = {
    "float32": ("float", ()),
    "float64": ("double", ()),
    "float16": ("__half", ("cuda_fp16.h",)),
    "bfloat16": ("__nv_bfloat16", ("cuda_bf16.h",)),
}


def divide_up(a: int, b: int) -> int:
    return -(-a // b)


def _power_of_two(n: int) -> int:
    return 1 << max(n - 1, 0).bit_length()


def light_length(rows: int, edges: int, clustered: bool) -> int:
    """Longer rows get a whole block. With groups alone, real graphs ran at as little as 0.6 of cuSPARSE."""
    if clustered:
        return 256
    if edges < 200_000 or rows < 8192:
        return 16
    return 64 if edges < 1_500_000 else 128 if edges < 20_000_000 else 1024


def pass_bytes(problem: Problem, num_src: int, num_dst: int, edges: int, l2_bytes: int, whole: bool) -> int:
    """How much of a row one pass gathers. Slices that stay in L2 were 1.3 times faster on a dense graph.

    Clustered and scattered graphs ask for `whole` rows.
    """
    gathered = num_src * problem.heads * problem.value_width * ITEMSIZE[problem.dtype]
    gathers = "x" in problem.present or not problem.divisible
    if whole or not gathers or gathered <= l2_bytes or edges <= 32 * num_dst:
        return 512
    # Each slice of attention reads the scores again, which pays only if the slice fits.
    return 128 if problem.divisible or num_src * 128 <= 0.8 * l2_bytes else 512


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
    def of(cls, problem: Problem, pass_bytes: int) -> Geometry:
        size, widths = ITEMSIZE[problem.dtype], (problem.key_width, problem.value_width)
        packs = [min(16 // size, width & -width) for width in widths]
        counts = [width // pack for width, pack in zip(widths, packs)]
        group_lanes = pass_bytes // 16
        head_lanes = min(_power_of_two(max(counts)), group_lanes if problem.divisible else 32)
        loads = [divide_up(count, head_lanes) for count in counts]
        if problem.divisible:  # a lane takes 16 bytes, in several loads where the packs are narrower
            loads = [min(loads[0], 16 // (packs[0] * size))] * 2
        chunks = divide_up(counts[1], loads[1] * head_lanes)
        tile_heads = min(_power_of_two(problem.heads), max(group_lanes // head_lanes, 1))
        tiles = divide_up(problem.heads, tile_heads) * chunks
        if tiles > _MOST_TILES:
            raise ValueError(
                f"the features are {problem.heads} x {problem.value_width} wide, which takes {tiles} passes on a "
                f"GPU; expected at most {_MOST_TILES}. Split them along the feature axis"
            )
        cells = max(pack * count for pack, count in zip(packs, loads))
        lane_bytes = cells * size
        state = (2 * cells + 4) * ITEMSIZE[accumulator(problem.dtype)]
        held = lane_bytes * _gathers(problem) + 12 * (problem.kernel == "attention_backward")
        in_flight = 4 if held <= 32 else 3 if held <= 44 else 2 if held <= 64 else 1
        return cls(*packs, *loads, head_lanes, tile_heads, chunks, tiles, in_flight, divide_up(state, 16) * 16)  # type: ignore[call-arg]

    @property
    def lanes(self) -> int:
        return self.tile_heads * self.head_lanes

    @property
    def groups(self) -> int:
        return BLOCK // self.lanes


def _gathers(problem: Problem) -> int:
    """Rows of features that an edge in flight holds."""
    kind = dict(problem.defines).get("KIND")
    both_ends = kind == "DOT" or (kind == "GATV2" and problem.kernel == "attention_backward")
    return 1 + both_ends + len(problem.present & {"edge_x", "winner"})


def resident_blocks(problem: Problem, geometry: Geometry) -> int:
    """Blocks for each multiprocessor, which caps the registers: as many as compile without spills."""
    cells = max(geometry.key_pack * geometry.key_loads, geometry.value_pack * geometry.value_loads)
    words = cells * ITEMSIZE[accumulator(problem.dtype)] // 4
    if words > 8:
        return 1
    defines = dict(problem.defines)
    if problem.kernel.startswith("attention"):
        extras = problem.present & {"edge_x", "edge_score", "seed", "g_attention"}
        heavy = problem.kernel == "attention_backward" and defines["KIND"] != "GAT"
        return max(2, 4 - heavy - bool(extras) - (words > 4 or problem.dtype == "float64"))
    plain = problem.kernel == "reduce" and defines["REDUCE"] in ("SUM", "MEAN") and _gathers(problem) == 1
    return 6 if plain and problem.dtype != "float64" and words <= 4 else 4 if plain or words <= 4 else 3


class Kernel(NamedTuple):
    name: str
    #: The function of `traverse.cuh` or `unsorted.cuh` that drives it, and the pass that it drives.
    driver: str
    step: str
    transposed: bool = False

    @property
    def planned(self) -> bool:
        return self.driver in ("by_item", "by_split_row", "by_row")


def scatters(op: Operator, gas: bool) -> bool:
    """Whether `op` runs in its scatter form, which needs no sort."""
    if not gas:
        return False
    if op.kernel == "reduce":
        return getattr(op, "reduce", None) in ("sum", "mean")
    return op.kernel in ("degree", "edge_map") or (op.kernel == "softmax" and not getattr(op, "log", False))


def sums_apart(op: Operator, problem: Problem) -> bool:
    """Whether scattered sums need a buffer of their own and a finishing launch."""
    plain = getattr(op, "reduce", None) == "sum" and "self_weight" not in problem.present
    return op.kernel == "reduce" and not (plain and problem.dtype == accumulator(problem.dtype))


def kernels(op: Operator, problem: Problem, gas: bool) -> tuple[Kernel, ...]:
    """The launches of one call, in order."""

    def one(driver: str, step: str, transposed: bool = False) -> Kernel:
        return Kernel(f"{step}_{driver}", driver, step, transposed)

    if op.kernel == "dropout":
        return (one("by_entry", "dropout"),)
    if scatters(op, gas):
        drivers = {
            "degree": ["scatter_count"],
            "edge_map": ["by_edge"],
            "reduce": ["scatter_sum", "finish_sum"] if sums_apart(op, problem) else ["scatter_sum"],
            "softmax": ["scatter_top", "scatter_mass", "by_edge"],
        }
        return tuple(one(driver, op.passes()[-1].name) for driver in drivers[op.kernel])
    has = problem.present
    targets_walk = has & {"d_att", "d_edge_x", "d_edge_score"} or ("d_q" in has and "tilt" not in has)
    found = []
    for step in op.passes():
        if not step.sorted:
            order = ["by_edge"]
        elif step.name == "degree" or (step.name == "targets" and not targets_walk):
            order = ["by_row"]
        else:
            order = ["by_item"] if step.name in ("edge_map", "weigh") else ["by_item", "by_split_row"]
        order += ["sum_totals"] if step.name == "targets" and "d_att" in has else []
        found += [one(driver, step.name, step.transposed) for driver in order]
    return tuple(found)


def variant(problem: Problem, geometry: Geometry, launches: tuple[Kernel, ...]) -> Variant:
    def entry(kernel: Kernel) -> str:
        arguments = f"{kernel.name}, {kernel.driver}, {struct_name(kernel.step)}"
        if kernel.planned:
            resident = resident_blocks(problem, geometry) if kernel.driver == "by_item" else 1
            return f"PLANNED_KERNEL({arguments}, {resident})"
        special = {"by_entry": "ENTRY_KERNEL", "sum_totals": "TOTALS_KERNEL"}.get(kernel.driver)
        return f"{special}({kernel.name})" if special else f"UNSORTED_KERNEL({arguments})"

    stored, headers = _TYPES[problem.dtype]
    defines = {
        "STORED": stored,
        "BLOCK": BLOCK,
        **{name.upper(): n for name, n in geometry._asdict().items()},
    }
    files = *problem.files(FOLDER / "lanes.cuh", FOLDER / "traverse.cuh"), FOLDER / "unsorted.cuh"
    return Variant(problem.name, files, (*problem.defines, *defines.items()), tuple(map(entry, launches)), headers)


def item_blocks(layout: Layout, counts: tuple[int, ...] | None, groups: int, has_total: bool) -> int:
    """The grid of `by_item`. A total's rounding follows the grid, so that one ignores what the host has read."""
    if counts is not None and not has_total:
        return counts[1] + divide_up(counts[2] - counts[1], groups)
    heavy = min(layout.edges // light_length(layout.rows, layout.edges, False), layout.rows + layout.slots)
    bound = min(heavy, _HEAVY_BLOCKS) + divide_up(layout.rows, groups)
    return min(bound, _TOTAL_BLOCKS) if has_total else bound
