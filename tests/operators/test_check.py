"""`gnnops check` passes on sound kernels and fails on wrong ones; importing gnnops loads no framework."""

import importlib.util
import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import gnnops
from gnnops._cli import main
from gnnops._runtime.execute import PreparedLaunch
from gnnops._verify.cases import BASIC, SCATTERED, TYPES
from gnnops._verify.search import SEARCHES


def check(capsys, *arguments):
    status = main(["check", "--json", *arguments])
    return status, json.loads(capsys.readouterr().out)


def test_every_operator_has_a_case():
    others = {"Graph", "__version__", "backend", "get_num_threads", "set_num_threads", "vjp", "jvp", "messages"}
    assert {call.operator for call in BASIC} | set(SEARCHES) == set(gnnops.__all__) - others


def test_it_passes(backend, capsys):
    in_full = backend.backend in ("cpu", "cuda")  # the others are slow, and `test_types` has the same cases
    status, result = check(capsys, "--device", backend.name, *([] if in_full else ["--dtype", "float32"]))
    assert (status, result["failed"], result["failures"]) == (0, 0, [])
    cases = len(BASIC) * len(TYPES) + len(SEARCHES) * 2 if in_full else len(BASIC) + len(SEARCHES)
    assert result["passed"] == cases + len(SCATTERED) * (backend.name != "cpu")
    assert result["backends"] == {backend.name: backend.backend.replace("emulated", "cuda")}


def test_it_visits_the_host_and_each_gpu(emulated_backend, capsys):
    status, result = check(capsys, "--operator", "gatv2", "--dtype", "float32")
    assert (status, result["passed"], list(result["backends"])) == (0, 3, ["cpu", "cuda:0", "cuda:1"])


def _one_entry_of_a_long_row(outputs):
    if len(outputs[0]) > 100:
        outputs[0].flat[np.abs(outputs[0]).argmax()] *= 1.01


def _crash(outputs):
    raise RuntimeError("launch failed")


@pytest.mark.parametrize(
    ("operator", "kernel", "spoil", "message"),
    [
        ("spmm", "reduce", _one_entry_of_a_long_row, "on the graph 'hubs': result 0 is"),
        ("spmm", "edge_map", lambda outputs: outputs[0].fill(np.nan), "the gradient of edge_weight is nan"),
        ("gatv2", "attention_backward", _one_entry_of_a_long_row, "the gradient of dst_x"),
        ("scatter", "reduce", lambda outputs: outputs[1].fill(0), "result 1 is 0"),
        ("gat", "attention", _crash, "RuntimeError: launch failed"),
    ],
)
def test_it_can_fail(reference_backend, capsys, monkeypatch, operator, kernel, spoil, message):
    sound = PreparedLaunch.run

    def faulty(launch, *arguments):
        outputs = sound(launch, *arguments)
        if launch.op.kernel == kernel:
            named = zip(launch.bound.outputs, outputs)
            spoil([x.reshape(launch.operand_shape(name)) for name, x in named if isinstance(x, np.ndarray)])
        return outputs

    monkeypatch.setattr(PreparedLaunch, "run", faulty)
    arguments = "--device", "cpu", "--dtype", "float32", "--operator", operator, "dropout"
    status, result = check(capsys, *arguments)
    assert (status, result["passed"], result["failed"]) == (1, 1, 1)
    assert result["failures"][0]["operator"] == operator and message in result["failures"][0]["message"]
    assert main(["check", *arguments]) == 1
    text = capsys.readouterr().out
    assert message in text and "1 passed and 1 failed on cpu" in text


def test_a_wrong_search_fails(reference_backend, capsys, monkeypatch):
    sound = gnnops.knn_graph
    monkeypatch.setattr(gnnops, "knn_graph", lambda pos, k, batch: sound(pos, k))
    status, result = check(capsys, "--device", "cpu", "--dtype", "float32", "--operator", "knn_graph", "radius_graph")
    assert (status, result["passed"]) == (1, 1) and "of brute force" in result["failures"][0]["message"]


def test_it_says_what_it_left_out(reference_backend, capsys, monkeypatch):
    find = importlib.util.find_spec
    monkeypatch.setattr(importlib.util, "find_spec", lambda name: None if name == "ml_dtypes" else find(name))
    _, result = check(capsys, "--device", "cpu", "--operator", "dropout")
    assert result["passed"] == 3 and "bfloat16 was not checked" in result["notes"][0]
    assert main(["check", "--device", "cpu", "--dtype", "bfloat16"]) == 2
    assert "pip install ml_dtypes" in capsys.readouterr().err


def test_a_missing_device_is_an_error(capsys):
    assert main(["check", "--device", "cuda:99"]) == 2
    assert "--device is 'cuda:99'" in capsys.readouterr().err


def test_no_framework_is_loaded():
    program = """
import sys, numpy as np, gnnops
graph = gnnops.Graph([0], [1])
out, pullback = gnnops.vjp(gnnops.gcn, graph, np.ones((2, 16), np.float32))
pullback(out)
print(sorted({"cupy", "torch", "jax"} & set(sys.modules)))
"""
    root = Path(__file__).parents[2]
    assert subprocess.check_output([sys.executable, "-c", program], cwd=root, text=True) == "[]\n"
