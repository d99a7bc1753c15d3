"""Neighbour search beside brute force, on every back end."""

import math

import numpy as np
import pytest

import gnnops
from gnnops._search import job, launch
from gnnops._verify import brute
from gnnops._verify.search import listed
from tests import nvrtc
from tests.datasets import require
from tests.operators.test_streams import capture


def on(backend, options):
    return {name: backend.put(x) if isinstance(x, np.ndarray) else x for name, x in options.items()}


def check_radius(backend, pos, radius, most=None, **options):
    found = gnnops.radius_graph(backend.put(pos), radius, max_neighbors=most, **on(backend, options))
    assert not isinstance(found, tuple) or found[1].dtype == np.int32
    np.testing.assert_array_equal(listed(backend, found), brute.edges(pos, radius, most, **options))


def check_knn(backend, pos, k, reach=None, **options):
    found = gnnops.knn_graph(backend.put(pos), k, **on(backend, options))
    expected = brute.edges(pos, most=k, nearest_first=True, reach=reach, **options)
    np.testing.assert_array_equal(listed(backend, found), expected)


def cloud(rng, kind, count, dims=3):
    pos = {
        "uniform": lambda: rng.random((count, dims)) * 4,
        "ties": lambda: rng.integers(0, 5, (count, dims)),
        "piles": lambda: rng.integers(0, 2, (count, 1)) * np.ones(dims),
        "far": lambda: rng.random((count, dims)) * 4 + 3e6,  # float32 has steps of a quarter there
        "clusters": lambda: rng.normal(size=(count, dims)) * 0.3 + rng.integers(0, 3, (count, 1)) * 1e7,
    }[kind]()
    return pos.astype(rng.choice(["float32", "float64"]))


KINDS = ("uniform", "ties", "piles", "far", "clusters")


def rounds(backend):
    return 12 if backend.backend == "cpu" else 2


def groups(rng, count, query_count):
    """In any order, with some that are empty on either side."""
    options = {"loop": bool(rng.integers(2))} if query_count is None else {}
    if rng.integers(2):
        options["batch"] = rng.choice([0, 2, 3, 3, 3, 3, 5], count)
        if query_count is not None:
            options["query_batch"] = rng.choice([1, 2, 3, 5], query_count)
    return options


@pytest.mark.parametrize(("kind", "dims"), [*((kind, 3) for kind in KINDS), ("ties", 20), ("piles", 20)])
def test_open_space(backend, kind, dims):
    rng = np.random.default_rng(KINDS.index(kind))
    for round in range(rounds(backend)):
        pos = cloud(rng, kind, int(rng.integers(70, 200) if round < 2 else rng.integers(400)), dims)
        query = cloud(rng, kind, 30, dims).astype(pos.dtype) if round % 2 else None
        options = {**groups(rng, len(pos), query if query is None else len(query)), "query": query}
        radius = float(rng.integers(1, 3)) if dims == 3 else 9.0
        check_radius(backend, pos, radius, **options)
        check_radius(backend, pos, radius, int(rng.choice([1, 7, 40])), **options)
        check_knn(backend, pos, int(rng.choice([1, 5, 33, 150])), **options)


CELLS = {
    "cubic": np.eye(3) * 4,
    "triclinic": [[4, 0, 0], [1.5, 3.5, 0], [-1, 2, 3]],
    "skewed": [[2, 0, 0], [7, 2, 0], [-5, 3, 2.5]],
    "obtuse": [[3, 0, 0.5], [-1.5, 2.5, 0.5], [-1.5, -2.5, 0.5]],
    "tiny": [[0.5, 0, 0], [0.25, 0.75, 0], [0, 0, 1]],
}


@pytest.mark.parametrize("name", CELLS)
def test_cells(backend, name):
    """Coordinates are multiples of 1/64, so that distances are exact and ties are real."""
    rng = np.random.default_rng(list(CELLS).index(name))
    for round in range(min(rounds(backend), 5)):
        count = 80 if name == "cubic" and round == 0 else int(rng.integers(1, 9))
        pos = (rng.integers(-8, 9, (count, 3)) / rng.choice([4, 64]) + rng.choice([0, 4096])).astype(np.float32)
        query = pos[:3] + np.float32(2.25) if round % 3 == 1 else None
        options = {**groups(rng, count, query if query is None else len(query)), "query": query}
        options["cell"], options["pbc"] = np.array(CELLS[name], np.float32), True
        if round and "batch" in options:
            options["cell"] = options["cell"] * rng.choice([1, 1.5], (6, 1, 1))
            options["pbc"] = rng.random((6, 3)) < 0.7
        elif round:
            options["pbc"] = tuple(map(bool, rng.integers(0, 2, 3)))
        check_radius(backend, pos, 2.0, **options)
        check_radius(backend, pos, 2.0, 5, **options)
        if name != "tiny" or round == 0:
            check_knn(backend, pos, 4, reach=2 if name == "tiny" else 13, **options)


def test_a_slab_needs_no_third_vector(backend):
    pos = np.array([[0, 0, 0], [0.5, 0.5, 1]])
    check_radius(backend, pos, 1.5, cell=np.diag([1.0, 1, 0]), pbc=(True, True, False))


@pytest.mark.parametrize("kind", ["uniform", "ties"])
def test_a_tree_of_three_levels(compiled_backend, kind):
    """A GPU sorts its longest pieces, and rows are too long for the first attempt."""
    rng = np.random.default_rng(0)
    pos = cloud(rng, kind, 2500)
    options = {"query": pos[:6] + 0, "batch": (rng.random(2500) < 0.9) * 7, "query_batch": np.array([7, 0] * 3)}
    check_radius(compiled_backend, pos, 4.0, **options)
    check_radius(compiled_backend, pos, 4.0, 1100, **options)
    check_knn(compiled_backend, pos, 1200, **options)


def test_a_sample_that_misses_a_cluster(compiled_backend, monkeypatch):
    monkeypatch.setattr(launch, "_MOST_GUESSED", 0)
    pos = np.concatenate([np.arange(70.0)[:, None] * [9, 0, 0], np.full((90, 3), 999.0)])
    check_radius(compiled_backend, pos, 1.0)


def test_threads_change_nothing():
    pos, before = np.random.default_rng(0).random((25_000, 3)), gnnops.get_num_threads()
    results = []
    for threads in (1, 3):
        gnnops.set_num_threads(threads)
        found = gnnops.radius_graph(pos, 0.05), gnnops.knn_graph(pos, 5)
        results.append([*(graph.edge_index for graph in found), gnnops.farthest_points(pos, 0.01)])
    gnnops.set_num_threads(before)
    assert all(map(np.array_equal, *results))
    assert np.array_equal(results[0][1][0, :500], brute.edges(pos, most=6, nearest_first=True, query=pos[:100])
                          [:, 0].reshape(100, 6)[:, 1:].ravel())  # fmt: skip


def test_cosine(backend):
    pos = np.random.default_rng(0).normal(size=(40, 19))
    pos[7] = 0
    graph = gnnops.knn_graph(backend.put(pos * np.arange(1, 41)[:, None]), 25, cosine=True)
    unit = pos / np.maximum(np.linalg.norm(pos, axis=1, keepdims=True), 1e-30)
    similarity = unit @ unit.T - 9 * np.eye(40)
    found = similarity[backend.get(graph.dst), backend.get(graph.src)].reshape(40, 25)
    np.testing.assert_allclose(found, -np.sort(-similarity)[:, :25], atol=1e-12)


def test_the_radius_is_never_reached(backend):
    pos = backend.put([[0.0, 0, 0], [1, 1, 0]])
    assert gnnops.radius_graph(pos, math.sqrt(2)).num_edges == 0
    assert gnnops.radius_graph(pos, math.nextafter(math.sqrt(2), 2)).num_edges == 2
    assert gnnops.radius_graph(pos, 0, loop=True).num_edges == 0


def test_nothing_to_find(backend):
    none, some = np.zeros((0, 3)), np.zeros((4, 3))
    for pos, query in ((none, None), (none, some), (some, none)):
        for cell in (None, np.eye(3)):
            check_radius(backend, pos, 1.0, query=query, cell=cell)
            check_knn(backend, pos, 2, query=query, cell=cell)
    check_knn(backend, some, 0, cell=np.eye(3), reach=1)
    check_radius(backend, some, 1.0, 0)
    assert gnnops.knn_graph(backend.put(some), 2, query=backend.put(none)).shape == (0, 4)
    assert gnnops.farthest_points(backend.put(none), 0.5).shape == (0,)


@pytest.mark.parametrize("kind", KINDS)
def test_farthest_points(backend, kind):
    rng = np.random.default_rng(KINDS.index(kind))
    for round in range(rounds(backend)):
        pos = cloud(rng, kind, 1500 if round == 0 else int(rng.integers(1, 150)))
        ratio = 0.02 if round == 0 else rng.choice([0.3, 1])
        batch = rng.choice([1, 4, 4, 9], len(pos)) if round % 2 else np.zeros(len(pos), np.int8)
        starts = np.array([rng.choice(np.flatnonzero(batch == group)) for group in np.unique(batch)])
        options = {"batch": batch, "start": starts} if round % 2 else {}
        found = gnnops.farthest_points(backend.put(pos), ratio, **on(backend, options))
        np.testing.assert_array_equal(backend.get(found), brute.farthest(pos, ratio, batch, options.get("start")))


@pytest.mark.parametrize(
    ("sizes", "ratio", "dims"),
    [([17_000], 0.0005, 2), ([1200, *[1] * 29, 35], 0.02, 3), ([70, 33, 90], 1, 12), ([20, 5, 40], 1, 3)],
)
def test_farthest_points_in_groups_of_any_size(backend, sizes, ratio, dims):
    """A GPU deals a group to several warps, by the groups' mean size. The coordinates are few, so distances tie."""
    batch = np.repeat(np.arange(len(sizes)), sizes)
    pos = np.random.default_rng(0).integers(6, size=(len(batch), dims)).astype(np.float32)
    found = gnnops.farthest_points(backend.put(pos), ratio, batch=backend.put(batch))
    np.testing.assert_array_equal(backend.get(found), brute.farthest(pos, ratio, batch, None))


def test_a_ratio_and_a_start_for_each_group():
    pos, batch = np.arange(8.0)[:, None] * [1, 1, 1], np.array([0, 0, 0, 0, 2, 2, 2, 2])
    assert gnnops.farthest_points(pos, [0.5, 0, 0.25], batch=batch, start=1).tolist() == [1, 3, 5]


def test_the_graph_serves_operators(backend):
    pos = np.random.default_rng(0).random((50, 3))
    for graph in (gnnops.radius_graph(backend.put(pos), 0.3), gnnops.knn_graph(backend.put(pos), 3)):
        src, dst = backend.get(graph.edge_index)
        expected = [np.lexsort((src, dst)), np.lexsort((dst, src))]
        np.testing.assert_array_equal([backend.get(sort()[2]) for sort in (graph.csr, graph.csc)], expected)


def test_capacity(backend):
    pos, cell = backend.put([[0.0, 0, 0], [0.5, 0, 0]]), backend.put(np.diag([1.0, 9, 9]))
    exact = listed(backend, gnnops.radius_graph(pos, 0.6, cell=cell))
    graph, shifts = gnnops.radius_graph(pos, 0.6, cell=cell, capacity=6)
    assert listed(backend, (graph, shifts)).tolist() == [*exact.tolist(), *[[-1, -1, 0, 0, 0]] * 2]
    assert backend.get(graph.in_degree).tolist() == [2, 2]
    with pytest.raises(ValueError, match="capacity is 3; expected at least the 4 edges"):
        gnnops.radius_graph(pos, 0.6, cell=cell, capacity=3)


@pytest.mark.parametrize("periodic", [False, True])
def test_a_cuda_graph_searches_again(gpu_backend, periodic):
    first, second = np.random.default_rng(0).random((2, 40, 3)) * 3
    options = {"batch": np.arange(40) % 2, **({"cell": np.eye(3) * 3} if periodic else {})}
    pos, placed = gpu_backend.put(first), on(gpu_backend, options)

    def work():
        found = gnnops.radius_graph(pos, 1.0, capacity=400, **placed), gnnops.knn_graph(pos, 3, **placed)
        return [(x[0] if periodic else x).edge_index for x in found]

    work()
    (within, nearest), replay = capture(gpu_backend, work)
    pos[...] = gpu_backend.put(second)
    replay()
    expected = brute.edges(second, 1.0, **options)[:, :2].T
    padded = np.pad(expected, ((0, 0), (0, 400 - expected.shape[1])), constant_values=-1)
    np.testing.assert_array_equal(gpu_backend.get(within), padded)
    expected = brute.edges(second, most=3, nearest_first=True, reach=3, **options)[:, :2].T
    np.testing.assert_array_equal(gpu_backend.get(nearest), expected)


def test_an_overflow_stops_a_cuda_graph(emulated_backend):
    pos = emulated_backend.put(np.zeros((5, 3)))
    _, replay = capture(emulated_backend, lambda: gnnops.radius_graph(pos, 1.0, capacity=19))
    with pytest.raises(Exception, match="trap"):
        replay()


POS, CELL = np.zeros((2, 3)), np.eye(3)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"pos": np.array([[0, 0, np.nan]])}, "pos holds NaN"),
        ({"query": np.array([[0, np.inf, 0]])}, "query holds NaN"),
        ({"cell": np.array([[1.0, 2, 3], [0, 1, 1], [1, 3, 4]])}, "cell is flat"),
        ({"cell": np.diag([1.0, 1, 0])}, "cell is flat"),
        ({"cell": CELL * np.nan}, "cell is flat"),
        ({"batch": np.array([0, -1])}, "batch holds -1"),
        ({"batch": np.array([0, 2]), "cell": np.stack([CELL, CELL])}, "batch holds 2"),
        ({"cell": np.stack([CELL, CELL])}, "batch is None"),
        ({"cell": CELL, "pbc": (True, False)}, "pbc has shape"),
        ({"pbc": (True, False, True)}, "without a cell"),
        ({"cell": CELL, "pos": np.zeros((2, 2))}, "pos has shape"),
        ({"query": POS, "loop": True}, "loop is True"),
        ({"query": POS, "batch": np.array([0, 1])}, "both or neither"),
        ({"query_batch": np.array([0, 1])}, "without query"),
        ({"radius": -1}, "radius is -1"),
    ],
)
def test_bad_input(backend, options, message):
    with pytest.raises(ValueError, match=message):
        gnnops.radius_graph(**on(backend, {"pos": POS, "radius": 1, **options}))


def test_too_many_edges():
    for search in (
        lambda: gnnops.radius_graph(np.zeros((50_000, 3)), 1),
        lambda: gnnops.knn_graph(np.zeros((50_000, 3)), 45_000),
        lambda: gnnops.radius_graph(POS, 1, cell=CELL / 1000),
    ):
        with pytest.raises(ValueError, match=r"2\^31 edges or more"):
            search()


@pytest.mark.parametrize(
    ("choices", "architecture"),
    [((False, 3, True), 90), ((False, 0, False), 120), ((True, 3, False), 75)],
)
def test_nvrtc_compiles_the_kernels(choices, architecture):
    require(nvrtc.available(), "NVRTC is not installed; it comes with the nvrtc extra")
    compiled = nvrtc.compile_source(job.variant(False, *choices).source(), architecture)
    assert {"cut_pieces", "choose_farthest_in_blocks" if choices[0] else "list_nearest"} <= set(compiled.kernels)
    assert not any(kernel.spill_bytes for kernel in compiled.kernels.values())
