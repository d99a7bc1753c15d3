"""Compiles the search's kernels, and launches their steps on either kind of processor."""

from __future__ import annotations

import functools
import struct
from pathlib import Path
from typing import Any

from gnnops._arrays.arrays import Array
from gnnops._arrays.dtypes import LIMIT
from gnnops._backends import cpu
from gnnops._backends.cuda import runtime
from gnnops._backends.cuda.planning import divide_up
from gnnops._backends.selection import host
from gnnops._backends.variant import Variant
from gnnops._operators.base import Library
from gnnops._search.request import FLATNESS, Failure
from gnnops.kernels_cu import FOLDER

#: The members of the kernels' `Job`, which every step gets. Those that are not set are 0.
_MEMBERS = (
    ("const void*", "pos query"),  # as in `Inputs`; float64 if `doubles`
    ("const double*", "cell"),
    ("const int*", "pbc samples"),
    ("long long", "sources queries dims doubles cells sample_count"),
    ("long long", "cosine no_loops most by_distance axes"),  # from the request
    ("double", "bound growth"),  # `growth` takes one target's squared reach to a guess for the next
    ("int*", "order groups query_order query_groups"),  # rows by group, and the group at each place
    ("double*", "points lattices tree scratch"),  # `points` has the sources, and from `first_query` the targets
    ("int*", "wraps"),  # by how many cells each point was moved
    ("long long", "first_query shift_bits scratch_size"),
    ("long long*", "status sums counted"),  # `STATUS`; and `SUMS` of this attempt, and of one that only counted
    ("long long*", "counts starts ends"),  # a row's length, its start in the stash, and its end in the result
    ("KEY*", "stash"),
    ("long long", "stash_size stash_chunk longest"),
    ("int*", "edges shifts"),
    ("long long", "capacity workers task stride span last_span level"),
)
_TYPES = {name: kind for kind, names in _MEMBERS for name in names.split()}
_ZEROS = {name: 0.0 if kind == "double" else 0 for name, kind in _TYPES.items()}
_pack = struct.Struct("".join("d" if kind == "double" else "q" for kind in _TYPES.values())).pack

STATUS = ("FAILURE", "ANY_WRAPPED")
SUMS = ("TOTAL", "LONGEST", "STASHED")
TILE, UNCUT, LATTICE_WORDS = 32, 64, 33
#: Up to this many dimensions, boxes rule out most points. Beyond it, `TOGETHER` targets scan their whole group.
FEW_DIMS, TOGETHER = 9, 4
#: Below this many coordinates, only the steps that search repay waking a CPU's threads.
_WORTH_THREADS, _SEARCHING = 2**17, ("list_all", "list_nearest", "choose_farthest")
_BLOCK_WARPS, _MOST_WARPS = 4, 8192


@functools.cache
def variant(on_host: bool, farthest: bool, fixed_dims: int, periodic: bool) -> Variant:
    members = [f"{kind} {name}" for name, kind in _TYPES.items()]
    declarations = (
        f"struct Job {{ {'; '.join(members)}; }};\n"
        f"#define JOB_PARAMETERS {', '.join(members)}\n"
        f"#define JOB_ARGUMENTS {', '.join(_TYPES)}\n"
        f"enum {{ {', '.join(STATUS)} }};\n"
        f"enum {{ {', '.join(SUMS)} }};\n"
        f"enum {{ NO_FAILURE, {', '.join(Failure.__members__)} }};"
    )
    folder = FOLDER / "search"
    vocabulary = (cpu.HERE / "threads.h", Path(__file__).with_name("vectors.h")) if on_host else (folder / "warp.cuh",)
    sampling = ("farthest.h",) if on_host else ("farthest.h", "farthest.cuh")
    steps = ("points.h", "order.h", "tree.h", *(sampling if farthest else ("row.h", "neighbours.h")))
    defines: dict[str, int | str] = {
        "FIXED_DIMS": fixed_dims,
        "PERIODIC": periodic,
        "KEY": "long long" if periodic else "int",
        "TILE_BITS": TILE.bit_length() - 1,
        "UNCUT": UNCUT,
        "TOGETHER_IN_MANY_DIMS": TOGETHER,
        "LATTICE_WORDS": LATTICE_WORDS,
        "FLATNESS": repr(FLATNESS),
        "LIMIT": f"{LIMIT}LL",
    }
    return Variant("search", (declarations, *vocabulary, *(folder / name for name in steps)), tuple(defines.items()))


@functools.cache
def _host_library(*choices: Any) -> Any:
    return cpu.load(variant(True, *choices))


class Job:
    """The arguments of one search's steps. It keeps their arrays alive."""

    def __init__(self, xp: Library, farthest: bool, dims: int, periodic: bool) -> None:
        self.xp, self.on_host, self.is_wide = xp, xp.device == "cpu", dims > FEW_DIMS
        self.most_workers = host().threads() if self.on_host else _MOST_WARPS
        self.numbers: dict[str, Any] = {**_ZEROS, "dims": dims}
        self.arrays: dict[str, Array] = {}
        self._choices = farthest, 0 if self.is_wide else dims, periodic

    def attach(self, **arrays: Array) -> None:
        for name, array in arrays.items():
            if array is not None:
                self.arrays[name] = array = self.xp.contiguous(array)
                self.numbers[name] = self.xp.address(array)

    def allocate(self, name: str, size: int, dtype: str = "float64") -> None:
        self.arrays[name] = array = self.xp.empty((size,), dtype)
        self.numbers[name] = self.xp.address(array)

    def run(self, step: str, tasks: int, block_warps: int = _BLOCK_WARPS, **numbers: int) -> None:
        """`tasks` is how many workers the step could keep busy. On a GPU, a worker is a warp."""
        workers = min(tasks, self.most_workers) or 1
        size = (self.numbers["sources"] + self.numbers["queries"]) * self.numbers["dims"]
        if self.on_host and size < _WORTH_THREADS and step not in _SEARCHING:
            workers = 1
        self.numbers.update(numbers, workers=workers)
        if self.on_host:
            getattr(_host_library(*self._choices), step)(_pack(*self.numbers.values()))
        else:
            kernel = runtime.kernel(variant(False, *self._choices), step, int(self.xp.device.partition(":")[2]))
            grid = (divide_up(workers, block_warps),)
            kernel(grid, (32 * block_warps,), tuple(self.numbers.values()), stream=self.xp.stream())
