"""Every operator, option, type and width against float64, on graphs of every shape."""

import itertools

import numpy as np
import pytest

import gnnops
from gnnops._verify import graphs
from gnnops._verify.cases import BASIC, NAMED, SCATTERED, TYPES, basic, case, edge, gat, src
from gnnops._verify.trial import Trial
from tests import emulator

from .catalogue import MIXED, OPTIONS, WIDTHS
from .tools import check


def trials(case, backend, choices=None):
    for edges in choices or graphs.standard().values():
        if case.accepts(edges):
            yield Trial(case, edges, backend)


@pytest.mark.parametrize("case", [case.but(dtype=dtype) for dtype in TYPES for case in BASIC], ids=str)
def test_types(backend, case):
    check(trials(case, backend))


@pytest.mark.parametrize("case", OPTIONS + MIXED, ids=str)
def test_options(backend, case):
    check(trials(case, backend))


@pytest.mark.parametrize("case", WIDTHS, ids=str)
def test_widths(backend, case):
    split = {"reference": 40, "cpu": 2050}.get(backend.backend, 1026)
    # Tolerances assume roundings that do not all lean one way, so a hub needs many distinct neighbours.
    choices = [graphs.standard()["more targets"], graphs.random("one hub", 80, 80, 20, hubs=[20, split])]
    for trial in trials(case, backend, choices):
        trial.check_gradients()


@pytest.mark.parametrize("case", SCATTERED, ids=str)
def test_gas(backend, case):
    check(trials(case, backend))


@pytest.mark.parametrize("case", [SCATTERED[0], SCATTERED[3], case("spmm", x=src(2)).but(strategy="gas")], ids=str)
@pytest.mark.parametrize("capability", ["80", "90"])
def test_gas_with_and_without_wide_atomics(emulated_backend, case, capability):
    with emulator.configure(compute_capability=capability):
        check(trials(case, emulated_backend, [graphs.standard()["medium with dropped edges"]]), tangents=False)


@pytest.mark.parametrize("dtype", TYPES[1:])
def test_gas_types(gpu_backend, dtype):
    for call in (SCATTERED[0], SCATTERED[3]):
        check(trials(call.but(dtype=dtype), gpu_backend))


@pytest.mark.parametrize("case", BASIC, ids=str)
def test_random_graphs(backend, case):
    rng = np.random.default_rng(5)
    for seed in range(12):
        sizes = rng.integers(4, 70, 2) if seed % 2 else [rng.integers(4, 70)] * 2
        hubs = rng.choice([1, 3, 4, 5, 15, 16, 17, 31, 33, 64, 65, 255, 256], rng.integers(3))
        edges = graphs.random(f"seed {seed}", *map(int, sizes), int(2 ** rng.uniform(0, 9)), hubs, seed)
        edges = graphs.damaged(edges, seed) if seed % 3 == 0 else edges
        if case.accepts(edges):
            check([Trial(case, edges, backend, seed)])


BOUNDARIES = graphs.random("boundaries", 600, 600, 900, hubs=[1023, 1024, 1025, 2047, 2048, 2049, 4097, 6200])


@pytest.mark.parametrize("case", [case.but(dtype="float64") for case in BASIC if case.operator != "dropout"], ids=str)
def test_rows_at_the_limits_of_each_path(compiled_backend, case):
    assert BOUNDARIES.num_edges > 32_000  # past the single-launch sort
    for trial in trials(case, compiled_backend, [BOUNDARIES, graphs.damaged(BOUNDARIES)]):
        trial.check_gradients()


@pytest.mark.parametrize("degree", [500, 2000])
def test_a_hubs_sum_does_not_drift(compiled_backend, degree):
    """Equal terms round the same way every time."""
    x = np.linspace(0.1, 0.9, 16, dtype=np.float32)[None]
    graph = gnnops.Graph(*(compiled_backend.put(np.zeros(degree, np.int32)) for _ in range(2)))
    total = compiled_backend.get(gnnops.spmm(graph, compiled_backend.put(x, "float32")))
    np.testing.assert_allclose(total, x.astype(np.float64) * degree, rtol=8 * 2**-23)


@pytest.mark.parametrize("case", [call for call in BASIC if call.operator not in ("gcn_norm", "dropout")], ids=str)
def test_clustered_graphs(backend, case):
    for edges in graphs.standard().values():
        if case.accepts(edges):
            Trial(case, edges, backend, graph=backend.graph(edges).clustered()).check_gradients()


@pytest.mark.parametrize(
    "case", [NAMED["spmm"], NAMED["aggregate"], gat(edge_score=edge(2)), *basic("gatv2", "dot_attention")], ids=str
)
def test_each_derivative_alone(backend, case):
    """A kernel that computes fewer gradients is another kernel."""
    trial = Trial(case, graphs.standard()["hubs"], backend)
    for name in case.arrays:
        trial.check_gradients([name])
        trial.check_tangents([name])


def test_more_long_rows_than_blocks(gpu_backend):
    """Where the host has not read the plan, and for GATv2's `att`, a block loops over several rows."""
    dst = np.repeat(np.arange(1100), 17)
    edges = graphs.listed("many long rows", np.random.default_rng(0).integers(0, 50, len(dst)), dst, 50, 1300)
    Trial(NAMED["gatv2"], edges, gpu_backend, graph=gpu_backend.graph(edges, validate=False)).check_gradients()


def test_narrow_passes_over_features_that_exceed_the_cache(emulated_backend):
    edges = graphs.random("dense", 30, 30, 1500, hubs=[1100])
    with emulator.configure(l2_bytes=8192):
        check(trials(case("spmm", x=src(256)), emulated_backend, [edges]), tangents=False)
        check(trials(gat(4, 32), emulated_backend, [edges]), tangents=False)


def _strided(xp, x):
    return xp.stack([x, x], -1)[..., 0]


def _backwards(xp, x):
    return x[::-1].copy()[::-1]


def _column_major(xp, x):
    return x.T.copy().T


def _misaligned(xp, x):
    flat = x.ravel()
    return xp.concatenate([flat[:1], flat])[1:].reshape(x.shape)


@pytest.mark.parametrize(
    "case", [*BASIC, NAMED["spmm"].but(dtype="float16"), NAMED["dot_attention"].but(dtype="float64")], ids=str
)
def test_views(backend, case):
    class Viewing(type(backend)):
        def put(self, x, dtype=None):
            return view(self.xp, super().put(x, dtype))

    # Indices, gradients and tangents go through `put` as well.
    for view in (_strided, _backwards, _column_major, _misaligned):  # noqa: B007
        check([Trial(case, graphs.standard()["small"], Viewing(backend.xp))])


def test_broadcast_read_only_and_byte_swapped_inputs(backend):
    edges, call = graphs.standard()["small"], NAMED["spmm"]
    row = np.arange(16.0) / 8
    trial = Trial(call, edges, backend, inputs={"x": np.broadcast_to(row, (edges.num_src, 16))})
    trial.arrays["x"] = backend.xp.broadcast_to(backend.put(row, "float32"), (edges.num_src, 16))
    if backend.xp is np:
        trial.arrays["edge_weight"] = trial.arrays["edge_weight"].astype(">f4")
        odd = b"\0" + trial.arrays["self_weight"].tobytes()
        trial.arrays["self_weight"] = np.frombuffer(odd, np.float32, offset=1)
    check([trial])


def test_zero_width(backend):
    calls = [case("spmm", x=src(0), edge_weight=edge()), case("edge_softmax", scores=edge(0))]
    calls += [
        NAMED["sddmm"].but(arrays={name: rows._replace(tail=(0,)) for name, rows in NAMED["sddmm"].arrays.items()})
    ]
    check(itertools.chain(*(trials(call, backend, [graphs.standard()["small"]]) for call in calls)))
