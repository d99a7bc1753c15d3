"""On a GPU, odd widths are gathered 16 bytes at a time from padded copies."""

import re

import pytest

from gnnops._backends.cuda import padding, planning
from gnnops._backends.problem import Problem
from gnnops._structure.structure import Sizes
from gnnops._verify import graphs
from gnnops._verify.cases import case, dot_attention, dst, edge, gat, gatv2, src
from gnnops._verify.trial import Trial
from tests import emulator, nvrtc
from tests.backends.test_nvrtc import operators
from tests.datasets import require


def problem_of(name, width):
    op, operands, _ = operators(1, width, "float32")[name]
    return Problem.of(op, tuple(operands.get(name) for name in op.input_names))


def test_only_odd_widths_on_large_dense_graphs_are_padded():
    def pays(width, name="gcn", nodes=10_000, edges=1_000_000, gas=False):
        return padding.pays(problem_of(name, width), Sizes(nodes, nodes, edges, gas))

    assert [width for width in (1, 2, 5, 7, 16, 41, 47, 50) if pays(width)] == [7, 41, 47, 50]
    assert pays(41, "gat") and pays(41, "dot_backward")
    assert not pays(41, "dot_terms") and not pays(41, "aggregate")  # they read a row for each edge
    assert not pays(41, nodes=500_000)
    assert not pays(41, nodes=10, edges=1000)
    assert not pays(41, gas=True)


@pytest.mark.parametrize(
    ("name", "width"), [("gcn", 7), ("gcn", 41), ("gcn", 47), ("gat", 47), ("gat_backward", 7), ("dot", 41)]
)
def test_padded_kernels_load_16_bytes_and_do_not_spill(name, width):
    require(nvrtc.available(), "NVRTC is not installed; it comes with the nvrtc extra")
    problem = problem_of(name, width)
    geometry = planning.Geometry.of(problem, planning.WHOLE_PASS, padded=True)
    variant = planning.variant(problem, geometry, planning.kernels(problem, False), padding.copies(problem))
    result = nvrtc.compile_source(variant.source(), 90)
    assert "warning" not in result.log
    assert not any(kernel.spill_bytes for kernel in result.kernels.values())
    walks = [body for body in result.ptx.split(".entry ")[1:] if body.partition("(")[0].endswith("by_item")]
    assert walks
    for body in walks:
        assert len(re.findall(r"ld\.global\.nc\.(v4\.\w32|v2\.\w64)", body)) > geometry.in_flight


@pytest.mark.parametrize(
    ("call", "copies"),
    [
        (case("spmm", x=src(7), edge_weight=edge(), self_weight=dst()), "x"),
        (case("spmm", x=src(41), reduce="max"), "x"),
        (case("spmm", x=src(131)).but(dtype="float64"), "x"),
        (gat(1, 47, self_loops=True, dropout=0.25), "v g"),
        (gatv2(3, 7).but(dtype="bfloat16"), "q k g"),
        (dot_attention(2, 8, v=src(2, 7)), "v g"),
    ],
    ids=str,
)
def test_padding_gives_the_right_results(emulated_backend, monkeypatch, call, copies):
    """The emulator refuses a misaligned load, and any access outside an array."""
    monkeypatch.setattr(padding, "_LEAST_EDGES", 0)
    monkeypatch.setattr(padding, "_LEAST_DEGREE", 0)
    with emulator.record() as log:
        Trial(call, graphs.random("one hub", 81, 81, 60, hubs=[20, 1026]), emulated_backend).check_gradients()
    assert {launch.name[4:] for launch in log.launches if launch.name.startswith("pad_")} == set(copies.split())
