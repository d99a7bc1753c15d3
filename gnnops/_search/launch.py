"""Answers a request on known arrays: builds the tree, and then lists edges or chooses points."""

from __future__ import annotations

import numpy as np

from gnnops._arrays.arrays import Array
from gnnops._arrays.dtypes import LIMIT
from gnnops._arrays.owned import capturing
from gnnops._backends.cuda.planning import divide_up
from gnnops._backends.selection import select
from gnnops._operators.base import Library
from gnnops._search import reference
from gnnops._search.job import LATTICE_WORDS, STATUS, SUMS, TILE, TOGETHER, UNCUT, Job
from gnnops._search.request import Failure, Inputs, Request, check_total
from gnnops._structure.topology import IndexRangeError, Topology

#: One worker makes all the cuts in a block of this many points: on a CPU, as many as stay in its cache.
_HOST_BLOCK, _DEVICE_BLOCK = 8192, 1024
#: On a CPU: the targets in a task, and the least room that a task takes in the stash.
_HOST_TASK, _HOST_CHUNK = 64, 256
#: A GPU's workers share this many numbers of scratch, unless one of them needs more.
_MOST_SCRATCH = 2**24
#: A first attempt has room for rows of `_LONG_ROW` that average `_USUAL_ROW`. If that is more than `_MOST_GUESSED`
#: edges, it counts those of one task in `_STRIDE` beforehand.
_USUAL_ROW, _LONG_ROW, _MOST_GUESSED, _STRIDE = 128, 1024, 2**20, 64
_MOST_ATTEMPTS = 3
#: On a GPU, up to this many warps choose one group's farthest points together. They test every tile's box for each
#: point. So if the groups' mean size is above the second number, each is left to one warp, which walks the tree.
_MOST_SAMPLING_WARPS, _LARGEST_SHARED_GROUP = 16, 2**21


def run(xp: Library, request: Request, inputs: Inputs) -> list[Array]:
    """The results that `Request.shapes` describes. `xp` is a library that can allocate for kernels."""
    with xp.untraced():
        inputs = Inputs(*(_adopted(xp, x) for x in inputs))
        bound = LIMIT - 1 if inputs.cell is None or len(inputs.cell) == 1 else len(inputs.cell)
        order, groups = _grouped(xp, "batch", inputs.pos, inputs.batch, bound)
        queries = None if inputs.query is None else _grouped(xp, "query_batch", inputs.query, inputs.query_batch, bound)
        if select(xp.device).name == "reference":
            return reference.run(request, inputs)
        job = _start(xp, request, inputs)
        query_order, query_groups = queries or (order, groups)
        job.attach(order=order, groups=groups, query_order=query_order, query_groups=query_groups)
        _place(job, inputs)
        if len(inputs.pos) > UNCUT and (request.kind == "farthest" or not job.is_wide):
            _cut(job, len(inputs.pos))
        _fill_tree(job, len(inputs.pos))
        if queries is None:
            job.numbers["query_order"] = job.numbers["order"]
        return _sample(job, request, inputs) if request.kind == "farthest" else _list(job, request, inputs)


def _adopted(xp: Library, x: Array) -> Array:
    if isinstance(x, np.ndarray):  # JAX leaves NumPy's indices on the host
        return xp.from_numpy(x)
    return None if x is None else xp.adopt(x)


def _sorted(xp: Library, rows: Array, row_bound: int, keys: Array, key_bound: int, check: bool) -> tuple[Array, Array]:
    """The positions in the order of (row, key), and the keys in that order. It is the sort of a graph's edges."""
    edges = Topology.build(xp, select(xp.device), rows, keys, row_bound, key_bound, False, check)
    _, ordered_keys, positions = edges.reverse().csr(xp)
    return positions, ordered_keys


def _grouped(xp: Library, name: str, points: Array, batch: Array, bound: int) -> tuple[Array, Array]:
    if batch is None or not len(points):
        return xp.arange(len(points)), None
    try:
        return _sorted(xp, None, 1, batch, bound, not capturing(xp))
    except IndexRangeError as error:
        raise IndexRangeError(name, error.found, error.count) from None


def _start(xp: Library, request: Request, inputs: Inputs) -> Job:
    sources, width = inputs.pos.shape
    job = Job(xp, request.kind == "farthest", width + request.cosine, inputs.cell is not None)
    job.numbers.update(
        sources=sources,
        queries=sources if inputs.query is None else len(inputs.query),
        first_query=0 if inputs.query is None else sources,
        doubles=int(xp.dtype(inputs.pos) == "float64"),
        cosine=int(request.cosine),
        no_loops=int(inputs.query is None and not request.loop),
        axes=request.axes,
        most=request.most,
        bound=request.bound if request.most else 0.0,
        by_distance=int(request.kind == "nearest"),
    )
    words = len(STATUS) + _MOST_ATTEMPTS * len(SUMS)  # each attempt's sums follow the status
    job.attach(pos=inputs.pos, query=inputs.query, status=xp.full((words,), 0, "int64"))
    return job


def _place(job: Job, inputs: Inputs) -> None:
    count = job.numbers["first_query"] + job.numbers["queries"]
    job.allocate("points", count * job.numbers["dims"])
    if inputs.cell is not None:
        job.attach(cell=job.xp.astype(inputs.cell, "float64"), pbc=inputs.pbc)
        job.allocate("lattices", len(inputs.cell) * LATTICE_WORDS)
        job.allocate("wraps", 3 * count, "int32")
        job.run("reduce_cells", divide_up(len(inputs.cell), 32), cells=len(inputs.cell))
    job.run("place_points", divide_up(count, 32))


def _cut(job: Job, count: int) -> None:
    """Puts `order` in the tree's order, from the longest pieces down."""
    span, own_block = 1 << (count - 1).bit_length(), _HOST_BLOCK if job.on_host else _DEVICE_BLOCK
    while not job.on_host and span > own_block:
        job.allocate("edges", 2 * count, "int32")
        job.run("key_pieces", divide_up(count, 32), span=span)
        keys, pieces = job.arrays["edges"].reshape(2, count)
        positions, _ = _sorted(job.xp, pieces, count, keys, 2**30, False)
        job.attach(order=job.arrays["order"][positions])
        span //= 4  # a sorted piece is cut at every place, and two cuts along one axis still leave compact cells
    # Four arrays for each block, with a tile of room in each.
    job.allocate("scratch", 4 * (divide_up(count, span) * span + divide_up(count, min(span, own_block)) * TILE))
    while span > TILE:
        last_span = span // 2 if span > own_block else TILE
        job.run("cut_pieces", divide_up(count, span), span=span, last_span=last_span)
        span = last_span


def _tiles(count: int) -> list[int]:
    """How many tiles each level has."""
    tiles = [divide_up(count, TILE)]
    while tiles[-1] > 1:
        tiles.append(divide_up(tiles[-1], TILE))
    return tiles


def _fill_tree(job: Job, count: int) -> None:
    tiles, dims = _tiles(count), job.numbers["dims"]
    job.allocate("tree", TILE * (tiles[0] * (1 + dims) + sum(tiles[1:]) * (1 + 2 * dims)))
    for level, level_tiles in enumerate(tiles):
        job.run("fill_level", level_tiles, level=level)


def _sums(job: Job) -> list[int]:
    """Those of the last attempt. Waits for the device, and raises if a step has failed."""
    words = job.arrays["status"].tolist()
    if words[0]:
        raise ValueError(list(Failure)[words[0] - 1].value)
    return words[(job.numbers["sums"] - job.numbers["status"]) // 8 :][: len(SUMS)]


def _attempt(job: Job, request: Request, longest: int, edges: int, stride: int = 1) -> None:
    """Searches with room for rows of `longest`, and for `edges` in all. With room for none it only counts."""
    numbers = job.numbers
    tasks = divide_up(numbers["queries"], numbers["task"] * stride)
    keeps = edges > 0 and longest > 0 and (request.kind == "nearest" or request.most <= longest)
    # `list` in neighbours.h divides the scratch.
    share = 2 * (1 + (TOGETHER if job.is_wide else 1)) * ((2 * longest + UNCUT if keeps else longest) + 2 * TILE)
    scratch = max(share, min(share * min(tasks, job.most_workers), LIMIT if job.on_host else _MOST_SCRATCH))
    job.allocate("scratch", scratch)
    job.allocate("stash", edges, "int64" if numbers["cells"] else "int32")
    numbers["sums"] = numbers["sums"] + 8 * len(SUMS) if numbers["sums"] else numbers["status"] + 8 * len(STATUS)
    step = "list_nearest" if keeps else "list_all"
    job.run(step, tasks, stride=stride, longest=longest, stash_size=edges, scratch_size=scratch)


def _search(job: Job, request: Request, longest: int) -> int:
    """Fills the stash, and returns the number of edges. No row can be longer than `longest`."""
    queries, task = job.numbers["queries"], job.numbers["task"]
    guess = longest if request.kind == "nearest" or longest <= _LONG_ROW else _LONG_ROW
    edges = queries * min(guess, _USUAL_ROW)
    if guess > _LONG_ROW or (guess >= _USUAL_ROW and edges > _MOST_GUESSED):
        _attempt(job, request, 0, 0, _STRIDE)
        sampled, found, _ = _sums(job)
        edges, guess = sampled * min(_STRIDE, divide_up(queries, task)), min(max(guess, 2 * found), longest)
    edges = edges * 5 // 4 + job.numbers["stash_chunk"] * divide_up(queries, task)
    edges = edges if edges < LIMIT else 0  # such a search is likely to be refused
    _attempt(job, request, guess, edges)
    total, found, stashed = _sums(job)
    check_total(request, total)
    if found > guess or stashed > edges:
        _attempt(job, request, found, stashed)
        _sums(job)
    return total


def _list(job: Job, request: Request, inputs: Inputs) -> list[Array]:
    numbers, periodic = job.numbers, inputs.cell is not None
    numbers.update(task=_HOST_TASK if job.on_host else TOGETHER, stash_chunk=_HOST_CHUNK if job.on_host else 0)
    # A key is a whole number in a double, so the source and its three shifts share 53 bits.
    numbers["shift_bits"] = (53 - len(inputs.pos).bit_length()) // 3
    # Among uniform points, a ball this much larger than the last holds enough all but a few times in a hundred.
    numbers["growth"] = (1 + 3 / max(request.most, 1) ** 0.5) ** (2 / numbers["dims"])
    job.allocate("counts", numbers["queries"], "int64")
    job.allocate("starts", numbers["queries"], "int64")
    longest, capacity = min(request.most, LIMIT if periodic else len(inputs.pos)), request.capacity
    if capacity is None or not capturing(job.xp):
        total = _search(job, request, longest)
        capacity = total if capacity is None else capacity
    else:
        if request.kind == "within" and longest > _LONG_ROW:
            _attempt(job, request, 0, 0)
            numbers["counted"], longest = numbers["sums"], min(longest, capacity)
        _attempt(job, request, longest, capacity)
    results = [job.xp.empty(shape, "int32") for shape in request.shapes(periodic, capacity)]
    job.attach(**dict(zip(("edges", "shifts"), results)), ends=job.arrays["counts"].cumsum(0))
    job.run("write_rows", divide_up(numbers["queries"], numbers["task"]), capacity=capacity)
    return results


def _sample(job: Job, request: Request, inputs: Inputs) -> list[Array]:
    groups = len(inputs.samples)
    chosen = job.xp.empty(request.shapes(False)[0], "int32")
    job.attach(samples=inputs.samples, edges=chosen)
    tiles, usual_size = _tiles(len(inputs.pos)), len(inputs.pos) // max(groups, 1)
    if job.on_host or not TILE < usual_size <= _LARGEST_SHARED_GROUP:
        job.allocate("scratch", 2 * TILE * sum(count + groups for count in (*tiles, 1)))
        job.run("choose_farthest", groups, sample_count=groups)
    else:  # `Share` in farthest.cuh divides the scratch
        warps = min(divide_up(usual_size, TILE), _MOST_SAMPLING_WARPS)
        sheets = (tiles[0] + groups) // TILE + groups * (warps + 1)
        job.allocate("scratch", TILE * (tiles[0] + groups + 2 * (1 + job.numbers["dims"]) * sheets))
        job.run("choose_farthest_in_blocks", groups * warps, warps, sample_count=groups)
    _sums(job)
    return [chosen]
