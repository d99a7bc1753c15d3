"""Which cases a run has, and how rows are judged."""

import pytest

from gnnops._bench import chart, plans, report, targets
from gnnops._bench.cases import LIMIT, OPERATORS, PEERS, Case, blank_row
from tests.bench.tools import BARE, CPU, GPU, WITH_DGL
from tests.datasets import data_path


def rows_of(case, **seconds):
    """A value that is not a number is a status."""
    rows = []
    for name, value in seconds.items():
        timed = not isinstance(value, str)
        row = blank_row(case, name, "ok" if timed else value)
        rows.append(row | ({"seconds": value, "peak_bytes": value, "ratio": value} if timed else {}))
    return rows


def spmm_rows(*peers, ours=1):
    cases = (Case("spmm", "g", width, target="spmm") for width in range(1, 9))
    names = ("torch A @ x", "torch.sparse.mm")
    return [row for case, pair in zip(cases, peers) for row in rows_of(case, gnnops=ours, **dict(zip(names, pair)))]


@pytest.mark.parametrize(
    ("rows", "ratios", "met"),
    [
        (spmm_rows((2, 9), (9, 8)), [4, 2], [True, True]),
        (spmm_rows((0.5, 9), (9, 8)), [2, 0.5], [True, False]),
        (spmm_rows((1.5, 9)), [1.5, 1.5], [False, True]),
        (spmm_rows((2, 9), (9, "out of memory")), [2, 2], [None, None]),
        (spmm_rows((0.5, 9), (9, "failed")), [0.5, 0.5], [None, False]),
        (spmm_rows((2, 9), ours="wrong"), [None, None], [False, False]),
        (spmm_rows((), ours="skipped"), [None, None], [None, None]),
        ([], [None, None], [None, None]),
    ],
)
def test_spmm_is_judged_against_the_better_product(rows, ratios, met):
    lines = targets.summary(["spmm"], rows, gpu=False)
    assert [line["ratio"] for line in lines] == pytest.approx(ratios)
    assert [line["met"] for line in lines] == met


@pytest.mark.parametrize(("dgl", "limit", "met"), [(13, 5, True), (9, 9, True), (11, 8, False), ("failed", 9, None)])
def test_a_sum_must_lead_dgl_or_be_near_the_limit(dgl, limit, met):
    rows = rows_of(Case("sum", "g", target="sum"), gnnops=10, **{LIMIT: limit, "DGL": dgl})
    assert targets.summary(["sum"], rows, gpu=False)[1]["met"] is met


@pytest.mark.parametrize(("ours", "met"), [(70, True), (74, False)])
def test_growth_is_judged_against_the_growth_of_the_limit(ours, met):
    larger = {"10x edges and nodes": ours, LIMIT: 1, f"{LIMIT}, 10x edges and nodes": 20}
    rows = rows_of(Case("spmm", "g", compare="scaling", target="scaling"), gnnops=3, **larger)
    line = targets.summary(["scaling"], rows, gpu=False)[-1]
    assert (line["ratio"], line["met"]) == (pytest.approx(ours / 60), met)


def test_the_chart_leaves_out_the_limit():
    (cases,) = chart.bars(rows_of(Case("sum", "g"), gnnops=1, DGL=2, **{LIMIT: 0.5})).values()
    assert cases == [(2, "DGL")]


@pytest.mark.parametrize(("ours", "met"), [(9, True), (11, False)])
def test_the_tiny_call_has_an_upper_bound(ours, met):
    rows = rows_of(Case("call", "g", target="call"), gnnops=ours, **{"torch.mul": 1})
    line = targets.summary(["call"], rows, gpu=False)[0]
    assert (line["ratio"], line["met"]) == (pytest.approx(ours), met)


@pytest.mark.parametrize("machine", [CPU, GPU])
def test_every_goal_has_cases_with_their_peers(machine):
    names = [name for name in targets.NAMES if not (machine.gpu and name in targets.CPU_ONLY)]
    cases = targets.cases(names, machine)
    beside_built_in = [case for case in cases if case.work == "message" and case.model in ("spmm", "gat")]
    with_own_peers = [*beside_built_in, *(case for case in cases if case.work in ("search", "fuse"))]
    assert all(case.peers for case in cases if case.compare == "peers" and case not in with_own_peers)
    lines = targets.summary(names, [blank_row(case, "gnnops", "skipped") for case in cases], machine.gpu)
    assert {line["target"] for line in lines} == set(names)
    assert all(line["cases"] for line in lines)
    assert next(line["cases"] for line in lines if line["target"] == "spmm") == 6 * 5


def test_the_targets_name_the_real_files():
    for name in targets.FILES.values():
        assert data_path(name).exists() or data_path(f"{name}.graph").exists()


def test_the_default_run_follows_the_machine():
    on_cpu, on_gpu, bare = map(plans.default, (WITH_DGL, GPU, BARE))
    assert {case.work for case in on_cpu} == {*OPERATORS, "prepare", "message", "call", "step", "batch"}
    assert {peer for case in on_cpu + on_gpu for peer in case.peers} == set(PEERS) - {
        "torch-products",
        "gnnops-compiled",
    }
    assert {case.graph for case in on_cpu} == {plans.TINY, *(f"{name}:1M" for name in plans.DEFAULT_SHAPES)}
    assert "reddit:114615892" in {case.graph for case in on_gpu}
    assert {(case.arrays, peer) for case in bare for peer in case.peers} == {("numpy", "scipy"), ("numpy", "limit")}
    assert plans.sized("products", GPU._replace(memory=6 << 30)) == "products:14724k"


def test_layers_and_models_are_set_beside_compiled_pyg():
    cases = plans.chosen(CPU, [], {}, work=["spmm", "gat", "step", "batch"])
    assert {case.work for case in cases if "pyg-compiled" in case.peers} == {"gat", "step", "batch"}


def test_the_chart_takes_the_fastest_peer():
    (cases,) = chart.bars(spmm_rows((2, 9), (9, 8), ("failed", "failed"))).values()
    assert cases == [(2, "torch A @ x"), (8, "torch.sparse.mm")]


def test_names_stay_text():
    rows = rows_of(Case("spmm", "a|b <i>\x1b[2J_x_y", 4), gnnops="failed")
    machine = {"name": "m", "device": "cpu", "threads": 1, "bandwidth": None}
    result = {"machine": machine, "versions": {}, "rows": rows, "targets": []}
    assert "\x1b" not in report.text(result) + report.markdown(result)
    assert r"a\|b \<i>" in report.markdown(result)
