"""The CUDA kernels, compiled by NVRTC for real architectures. Nothing here runs them."""

import re

import pytest

from gnnops._arrays.dtypes import accumulator
from gnnops._backends.cuda import planning, sorting, watch
from gnnops._backends.problem import Problem
from gnnops._bench.peers import gpu_limit
from gnnops._operators.attention import Attention, AttentionBackward
from gnnops._operators.degree import Degree
from gnnops._operators.dropout import Dropout
from gnnops._operators.gcn_weights import GcnWeights
from gnnops._operators.reduce import EdgeMap, Reduce
from gnnops._operators.softmax import Softmax
from tests import nvrtc
from tests.datasets import require

ARCHITECTURES = (75, 80, 90, 120)
PARTS_OF_12_0 = ("MAJOR", 12), ("MINOR", 0)


@pytest.fixture(autouse=True)
def _compiler():
    require(nvrtc.available(), "NVRTC is not installed; it comes with the nvrtc extra")


def operators(heads, width, dtype):
    """By name: an operator, its operands, and whether the graph is unsorted."""
    wide = accumulator(dtype)
    rows, flat, per_head = ((heads, width), dtype), ((1, heads * width), dtype), ((heads,), wide)
    one, seed, winner = ((1,), wide), ((1,), "int64"), (flat[0], "int32")
    gat = {"q": per_head, "k": per_head, "v": rows}
    gatv2 = {"q": rows, "k": rows, "att": ((heads, width), wide)}
    dot = {"q": rows, "k": rows, "v": rows}
    back = {"out": rows, "g": rows, "stats": ((heads, 2), wide)}
    terms = {"edge_x": rows, "edge_score": per_head, "seed": seed}
    return {
        "gcn": (Reduce(ordered=True), {"x": flat, "weight": one, "self_weight": one}, False),
        "mean": (Reduce("mean"), {"x": rows, "weight": per_head}, False),
        "max": (Reduce("max", arg=True), {"x": flat}, False),
        "sddmm": (EdgeMap("dot"), {"src_x": rows, "dst_x": rows}, False),
        "gat": (Attention("gat", 0.2, True, 0.5, jacobian=True), {**gat, "seed": seed}, False),
        "gat_backward": (
            AttentionBackward("gat", 0.2, True, 0.5, "q k v"),
            {**gat, **back, "jacobian": rows, "seed": seed},
            False,
        ),
        "gatv2": (Attention("gatv2", 0.2), gatv2, False),
        "gatv2_backward": (AttentionBackward("gatv2", 0.2, wanted="q k att"), {**gatv2, **back}, False),
        "dot": (Attention("dot", 0.2), dot, False),
        "dot_backward": (AttentionBackward("dot", 0.2, wanted="q k v"), {**dot, **back}, False),
        "softmax": (Softmax(), {"scores": flat}, False),
        "logsumexp": (Softmax(log=True), {"scores": flat}, False),
        "max_backward": (Reduce(winner_at_src=True), {"x": flat, "winner": winner}, False),
        "aggregate": (Reduce("min", "add", True), {"x": flat, "edge_x": flat}, False),
        "gate": (
            EdgeMap("gate_mul"),
            {"src_x": flat, "dst_x": flat, "edge_x": flat, "winner": winner},
            False,
        ),
        "dot_terms": (Attention("dot", 0.2, True, 0.5, attention=True), {**dot, **terms}, False),
        "dot_terms_backward": (
            AttentionBackward("dot", 0.2, True, 0.5, "q k v edge_x edge_score"),
            {**dot, **terms, **back, "g_attention": per_head, "offset": per_head},
            False,
        ),
        "dropout": (Dropout(0.5, mask=True), {"x": ((heads,), dtype), "seed": seed}, False),
        "degree": (Degree(), {}, False),
        "gcn_weights": (GcnWeights(1.0, wide), {"weight": one}, False),
        "gas_mean": (Reduce("mean"), {"x": flat, "weight": one}, True),
        "gas_softmax": (Softmax(), {"scores": flat}, True),
        "gas_degree": (Degree(), {}, True),
    }


NAMES = list(operators(1, 1, "float32"))
HOT = NAMES[: NAMES.index("softmax") + 1]


def compiled(name, arch, heads, width, dtype="float32", pass_bytes=planning.HALF_PASS):
    op, operands, gas = operators(heads, width, dtype)[name]
    problem = Problem.of(op, tuple(operands.get(name) for name in op.input_names))
    kernels = planning.kernels(problem, gas)
    variant = planning.variant(problem, planning.Geometry.of(problem, pass_bytes), kernels)
    result = nvrtc.compile_source(variant.source(), arch)
    assert set(result.kernels) == {kernel.name for kernel in kernels}
    assert "warning" not in result.log
    return result


def assert_lean(result):
    for body in re.split(r"\.entry ", result.ptx)[1:]:
        name = body.partition("(")[0]
        assert result.kernels[name].spill_bytes == 0, name
        if name.endswith("by_item"):
            assert re.search(r"ld\.global\.nc\.(v4\.\w32|v2\.\w64)", body), f"{name} has no 16-byte load"


@pytest.mark.parametrize("arch", ARCHITECTURES)
@pytest.mark.parametrize(("heads", "width"), [(1, 16), (8, 8), (4, 32)])
@pytest.mark.parametrize("name", HOT)
def test_float32_loads_16_bytes_and_does_not_spill(name, heads, width, arch):
    assert_lean(compiled(name, arch, heads, width))


@pytest.mark.parametrize("arch", ARCHITECTURES)
@pytest.mark.parametrize("name", NAMES[len(HOT) :])
def test_the_other_operators_compile_without_spills(name, arch):
    result = compiled(name, arch, 4, 32)
    assert not any(kernel.spill_bytes for kernel in result.kernels.values())


@pytest.mark.parametrize("turn", range(len(NAMES)), ids=NAMES)
def test_other_types_and_odd_widths_compile(turn):
    dtype = ("float16", "bfloat16", "float64")[turn % 3]
    heads, width = ((3, 7), (2, 16), (1, 41), (1, 260), (8, 8))[turn % 5]
    result = compiled(NAMES[turn], ARCHITECTURES[turn % 4], heads, width, dtype)
    assert max(kernel.shared_bytes for kernel in result.kernels.values()) <= 48 * 1024


@pytest.mark.parametrize("name", HOT)
def test_whole_passes_do_not_spill(name):
    assert_lean(compiled(name, 90, 4, 32, pass_bytes=planning.WHOLE_PASS))


def test_narrow_passes_load_16_bytes():
    assert_lean(compiled("gcn", 90, 1, 128, pass_bytes=128))


@pytest.mark.parametrize(("arch", "wide"), [(80, False), (90, True)])
def test_scatter_adds_16_bytes_where_the_gpu_can(arch, wide):
    ptx = compiled("gas_mean", arch, 1, 64).ptx
    assert bool(re.search(r"(atom|red)\.global\S*\.v4\.f32", ptx)) == (wide and nvrtc.version() > (12, 0))


def test_scatter_adds_4_bytes_under_cuda_12_0_which_declares_no_wider_atomic(monkeypatch):
    older = "".join(f"#undef __CUDACC_VER_{part}__\n#define __CUDACC_VER_{part}__ {n}\n" for part, n in PARTS_OF_12_0)
    compile_source = nvrtc.compile_source
    monkeypatch.setattr(nvrtc, "compile_source", lambda source, arch: compile_source(older + source, arch))
    ptx = compiled("gas_mean", 90, 1, 64).ptx
    assert re.search(r"(atom|red)\.global\S*\.f32", ptx) and not re.search(r"(atom|red)\S*\.v[24]\.", ptx)


@pytest.mark.parametrize("arch", ARCHITECTURES)
def test_graph_preparation_compiles(arch):
    for variant in (
        sorting.SORT,
        watch.COMPARE,
        gpu_limit.variant(11, 8),
        sorting.pack_variant("uint8", "int64"),
        sorting.pack_variant(None, "uint64"),
    ):
        result = nvrtc.compile_source(variant.source(), arch)
        assert result.kernels and "warning" not in result.log
        assert max(kernel.shared_bytes for kernel in result.kernels.values()) <= 48 * 1024


@pytest.mark.parametrize("dtype", ["int32", "int64"])
@pytest.mark.parametrize("op", [Reduce(), Reduce("min", arg=True, initial=7)], ids=["sum", "min"])
def test_integers_compile_without_spills(op, dtype):
    problem = Problem.of(op, (((1, 64), dtype), None, None, None, None))
    variant = planning.variant(problem, planning.Geometry.of(problem, 512), planning.kernels(problem, False))
    result = nvrtc.compile_source(variant.source(), 90)
    assert "warning" not in result.log
    assert not any(kernel.spill_bytes for kernel in result.kernels.values())
