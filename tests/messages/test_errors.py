"""What is refused, and how."""

import json
import re

import numpy as np
import pytest
import torch

import gnnops
from gnnops import messages as M
from gnnops._compiler.expr import program
from gnnops._compiler.expr.leaves import STORED, read
from gnnops._compiler.expr.products import store
from gnnops._compiler.schedule.fused import Fused
from gnnops._messages import Unsupported, define
from gnnops._operators.declarations import EDGE, SRC
from gnnops._runtime.libraries import NUMPY

pytestmark = pytest.mark.usefixtures("reference_backend")

ARRAY, TENSOR = np.ones(4), torch.ones(4)


@pytest.fixture
def graph():
    return gnnops.Graph([0, 1, 2], [1, 1, 0], (3, 2))


def repeated(x):
    for _ in range(2000):
        x = M.sin(x)
    return x


MISTAKES = {
    "captured array": (lambda x: x * ARRAY, TypeError, "pass it as an argument annotated gnnops.messages.Shared"),
    "captured array first": (lambda x: ARRAY * x, TypeError, "Shared"),
    "captured tensor first": (lambda x: TENSOR * x, TypeError, "Shared"),
    "captured matrix": (lambda x: x @ np.eye(4), TypeError, "Shared"),
    "branch": (lambda x: x if x.sum() > 0 else -x, TypeError, "use gnnops.messages.where"),
    "number": (lambda x: x * float(x[0]), TypeError, "not known when the message is traced"),
    "torch function": (lambda x: torch.sigmoid(x), TypeError, "PyTorch's sigmoid"),
    "numpy function": (lambda x: np.exp(x), TypeError, "a function of NumPy's"),
    "torch method": (lambda x: x.unsqueeze(-1), AttributeError, "no attribute unsqueeze; expected shape"),
    "shapes": (lambda x: x + x[:3], ValueError, r"\(4,\).*\(3,\)"),
    "reshape": (lambda x: x.reshape(3), ValueError, "cannot reshape"),
    "index": (lambda x: x[4], IndexError, "out of bounds"),
    "fancy index": (lambda x: x[[0, 1]], TypeError, "expected integers, slices"),
    "axis": (lambda x: x.sum(1), ValueError, "axis 1"),
    "matrix of the edge": (lambda x: x @ x.reshape(4, 1), TypeError, "expected a Shared matrix"),
    "reduction": (lambda x: M.reduce(x, "median"), ValueError, "how is 'median'"),
    "initial of a sum": (lambda x: M.reduce(x, "sum", initial=1), ValueError, "initial was given"),
    "initial of the edge": (lambda x: M.reduce(x, "max", initial=x), ValueError, "initial differs"),
    "probability": (lambda x: M.dropout(x, 1.5), ValueError, "p is 1.5"),
    "seed": (lambda x: M.dropout(x, 0.5, x), TypeError, "seed is"),
    "result": (lambda x: (x, 1), TypeError, "the message returns"),
    "too many elements": (lambda x: M.broadcast_to(x, (2**23, 4)), Unsupported, r"at most 2\^24"),
    "too many statements": (
        lambda x: M.sin(M.broadcast_to(x[:, None], (4, 10_000)).reshape(-1))[::2],
        Unsupported,
        "statements in one",
    ),
    "too long a sum": (lambda x: M.broadcast_to(x[0], (2**15,)).sum(), Unsupported, "32768 along one axis"),
}


@pytest.mark.parametrize("name", MISTAKES)
def test_an_error_names_the_cause_and_the_line(graph, name):
    function, kind, words = MISTAKES[name]
    with pytest.raises(kind, match=words) as raised:
        define(function, [M.Src])(graph, np.ones((3, 4)))
    text = "\n".join([str(raised.value), *getattr(raised.value, "__notes__", ())])
    assert f'File "{__file__}", line {function.__code__.co_firstlineno}' in text


def test_a_long_message_is_refused_while_it_is_traced(graph):
    with pytest.raises(Unsupported, match=r"(?s)more than 1000 operations.*x = M.sin\(x\)"):
        define(repeated, [M.Src])(graph, np.ones(3))


def test_a_long_sum_is_within_the_limit(graph):
    op = define(lambda x, y: M.reduce(sum([x, y] * 400), "sum"), [M.Src, M.Dst])
    assert op(graph, np.ones(3), np.ones(2)).tolist() == [800, 1600]


def test_values_do_not_outlive_their_trace(graph):
    kept = []
    op = define(lambda x: kept.append(x) or kept[0] + x, [M.Src])
    op(graph, np.ones(3))
    with pytest.raises(TypeError, match="another call"):
        op(graph, np.ones((3, 2)))
    with pytest.raises(TypeError, match="outside a message"):
        M.exp(1.0)


def test_every_parameter_needs_a_role():
    with pytest.raises(TypeError, match="the parameter x has no annotation; expected one of"):
        gnnops.message(lambda x: x)
    with pytest.raises(TypeError, match=r"the parameter \*xs"):
        gnnops.message(lambda *xs: xs)
    with pytest.raises(TypeError, match="the message is a method"):
        gnnops.message(lambda self: self)


@gnnops.message
def op(x: M.Src, y: M.Dst, relation: M.PerType):
    return M.reduce(x * y * relation, "sum")


@pytest.mark.parametrize(
    ("changes", "kind", "words"),
    [
        ({"x": np.ones(2)}, ValueError, "x has shape (2,); expected [num_src, ...] = [3, ...]"),
        ({"y": np.ones(3)}, ValueError, "y has shape (3,); expected [num_dst, ...]"),
        ({"relation": np.ones(3)}, ValueError, "relation has shape (3,); expected [num_types, ...] = [2, ...]"),
        ({"x": np.ones(3, np.float16)}, TypeError, "y has type float64; expected float16, like x, or float32"),
        ({"x": np.ones(3, complex)}, TypeError, "x has type complex128"),
        ({"x": 1.0}, TypeError, "x is "),
        ({"x": torch.ones(3)}, TypeError, "y is a NumPy array"),
        ({"z": np.ones(3)}, TypeError, "unexpected keyword argument 'z'"),
        ({"graph": gnnops.Graph([2], [1], (3, 2))}, ValueError, "the PerType argument relation"),
    ],
)
def test_bad_arguments(graph, changes, kind, words):
    good = {"graph": graph.with_types([0, 1, 0]), "x": np.ones(3), "y": np.ones(2), "relation": np.ones(2)}
    with pytest.raises(kind, match=re.escape(words)):
        op(**{**good, **changes})
    assert op(**good).tolist() == [1, 2]


def test_a_call_without_the_graph_says_so():
    with pytest.raises(TypeError, match="graph is of type ndarray"):
        op(np.ones(3), np.ones(2), np.ones(2))


@pytest.mark.emulate
def test_a_prepared_call_still_refuses_bad_tensors(default_torch_device):
    @gnnops.message
    def mapped(x: M.Src, y: M.Dst, w: M.Shared):
        return M.reduce(x @ w * y, "sum")

    graph = gnnops.Graph(torch.tensor([0, 1, 2]), torch.tensor([1, 1, 0]), (3, 2))
    x, y, w = torch.ones(3, 2), torch.ones(2, 1), torch.ones(2, 1)
    assert mapped(graph, x, y, w).tolist() == [[2], [4]]
    with pytest.raises(ValueError, match="x has shape"):
        mapped(graph, x[:2], y, w)
    with pytest.raises(TypeError, match="y has type sparse"):
        mapped(graph, x, y.to_sparse(), w)
    with pytest.raises((TypeError, ValueError), match="meta"):
        mapped(graph, x, y, w.to("meta"))
    assert mapped(graph, x, y, w).tolist() == [[2], [4]]


GOOD = program.write([store(read(0, SRC, STORED, (2,)), EDGE, STORED)])[0]


@pytest.mark.parametrize(
    ("old", "new"),
    [('"store"', '"abort()"'), ('"store"', '"field"'), ("0,0,0,2]", '0,0,0,"2"]'), ("[1,[[", "[2,[["), ("]]", "]")],
)
def test_only_the_table_and_integers_get_into_a_program(graph, old, new):
    x = np.ones((3, 1, 2), np.float32)
    assert old in GOOD and json.loads(GOOD)
    assert NUMPY.apply(Fused(GOOD, "float32"), graph._structure, x)[0].shape == (3, 1, 2)
    with pytest.raises(ValueError, match="not one that this version of gnnops wrote"):
        NUMPY.apply(Fused(GOOD.replace(old, new), "float32"), graph._structure, x)


def test_a_program_refuses_other_arrays_than_it_was_traced_with(graph):
    with pytest.raises(ValueError, match="input 0 of a message has rows of"):
        NUMPY.apply(Fused(GOOD, "float32"), graph._structure, np.ones((3, 1, 1), np.float32))
