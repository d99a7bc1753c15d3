"""A PyTorch or JAX release that drops a private name costs speed or gives a clear error, and never a wrong result."""

import ast
import json
import re
import sys
from pathlib import Path

import pytest

from gnnops.adapters.torch import _internals
from tests.backends.test_host import ROOT, finish, start

PRIVATE = re.compile(
    r"(?<!adapters\.)\b(torch|jax)(\.\w+)*\._[A-Za-z]|^from (torch|jax)\S* import .*\b_[A-Za-z]|forward_ad\._"
    r"|\._version\b|\bjax\.(core|experimental|extend|interpreters)\b|(?<!adapters\.)\btorch\.jit\b"
)


def test_private_names_stay_in_one_module_of_each_adapter():
    found = [
        f"{path.relative_to(ROOT)}: {line.strip()}"
        for path in (ROOT / "adapters").rglob("*.py")
        if path.name != "_internals.py"
        for line in path.read_text().splitlines()
        if PRIVATE.search(re.sub(r'"[^"]*"|`[^`]*`', "", line))
    ]
    assert found == []
    assert PRIVATE.search("x = torch._C._is_tracing()") and PRIVATE.search("from torch import Tensor, _C")


def private_attributes(source):
    """Those that `source` reads or writes, as `x._name` or in a call such as `getattr(x, "_name")`."""
    for node in ast.walk(ast.parse(source)):
        names = [node.attr] if isinstance(node, ast.Attribute) else []
        if isinstance(node, ast.Call) and re.search(r"(attr|attrgetter|\.get|\.pop)$", ast.unparse(node.func)):
            names = [arg.value for arg in node.args if isinstance(arg, ast.Constant) and isinstance(arg.value, str)]
        yield from (name for name in names if re.match("_[a-zA-Z]", name))


def own_names(source):
    """The functions and class attributes that `source` defines, and what it assigns on `self`."""
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.FunctionDef | ast.ClassDef):
            yield node.name
        elif isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
            yield node.id
        elif isinstance(node, ast.Attribute) and isinstance(node.ctx, ast.Store) and ast.unparse(node.value) == "self":
            yield node.attr


def test_private_attributes_of_other_libraries_objects_stay_behind_the_fences():
    fences = ("_internals.py", "private.py")
    paths = [path for path in (ROOT / "adapters").rglob("*.py") if path.name not in fences]
    own = {
        name
        for path in (*paths, *(ROOT / "gnnops").rglob("*.py"))
        if path.name not in fences
        for name in own_names(path.read_text())
    }
    own |= {"_replace", "_asdict", "_fields", "_gnnops_original"}
    found = [(path.name, name) for path in paths for name in private_attributes(path.read_text()) if name not in own]
    assert found == []
    assert set(private_attributes('a._forward_hooks or getattr(a, "_explain")')) - own == {"_forward_hooks", "_explain"}


def test_nothing_inspects_frames_or_bytecode():
    pattern = re.compile(r"_getframe|currentframe|inspect\.stack|^import dis$|co_names|co_consts|f_globals", re.M)
    assert [path.name for path in (ROOT / "adapters").rglob("*.py") if pattern.search(path.read_text())] == []


def test_layers_and_capture_without_torchscript():
    program = """
import torch, torch.nn.functional
del torch.jit.is_tracing, torch.jit.ScriptModule, torch.jit.ScriptFunction
from gnnops.adapters.torch import fuse, nn, scatter
x, edges = torch.ones(3, 2), torch.tensor([[0, 1], [2, 2]])
print(fuse(lambda x: scatter.scatter(x[edges[0]], edges[1], 0))(x)[2].tolist(), len(nn.GCNConv(2, 2)(x, edges)))
"""
    assert finish(start(program))[0] == "[2.0, 2.0] 3"


@pytest.mark.skipif(sys.platform != "linux", reason="forks")
def test_pytorch_without_each_private_name():
    program = Path(__file__).with_name("without_internals.py").read_text()
    reports = [json.loads(line) for line in finish(start(program, GNNOPS_BACKEND="reference"))[0].splitlines()]
    assert {path for path, _, _ in reports} == set(_internals.PATHS)
    for path, warnings, (eager, in_a_layer, *others) in reports:
        name = path.replace(":", ".")
        assert eager == in_a_layer == "right", (path, eager, in_a_layer)
        assert len(warnings) <= 1 and all(name in warning and "2.11 to" in warning for warning in warnings)
        assert all(outcome == "right" or (name in outcome and "2.11 to" in outcome) for outcome in others), (
            path,
            others,
        )
    assert any(warnings for _, warnings, _ in reports) and any(set(last) != {"right"} for *_, last in reports)


def test_jax_without_an_unstable_name():
    program = """
import jax, jax.interpreters.batching, numpy as np, gnnops
del jax.interpreters.batching.fancy_primitive_batchers
graph = gnnops.Graph([0], [1])
print(gnnops.spmm(graph, np.float32([3, 4])).tolist())
try:
    gnnops.spmm(graph, jax.numpy.ones(2))
except ImportError as error:
    print(error)
"""
    with_numpy, with_jax = finish(start(program))[0].splitlines()
    assert with_numpy == "[0.0, 3.0]" and "fancy_primitive_batchers" in with_jax and "0.10 to" in with_jax
