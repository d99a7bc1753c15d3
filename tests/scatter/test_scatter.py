"""The `scatter` module against loops that spell out torch_scatter's rules."""

import itertools
import math
import subprocess
import sys

import pytest
import torch
from torch.testing import assert_close

import gnnops
from gnnops.adapters.torch import scatter as ts
from gnnops.adapters.torch.scatter import _host
from tests.layers.support import deterministic

pytestmark = pytest.mark.usefixtures("default_torch_device", "route")
NAN, INF = math.nan, math.inf


@pytest.fixture(params=["pytorch", "kernels", "host loops"])
def route(request, monkeypatch):
    torch.manual_seed(0)
    if request.param != "host loops":
        monkeypatch.setattr(_host, "_kernel", lambda dtype, how: None)
    with deterministic(request.param == "kernels"):
        yield request.param


def by_loop(src, index, dim, size, reduce):
    """The values, through which gradients flow, and the winners' positions."""
    src, index = src.movedim(dim, -1), index.movedim(dim, -1)
    values, arg = [], []
    for place in itertools.product(*map(range, src.shape[:-1]), range(size)):
        (members,) = torch.where(index[place[:-1]] == place[-1])
        group = src[place[:-1]][members]
        winner = getattr(group, f"arg{reduce}")() if len(group) and reduce in ("min", "max") else None
        arg.append(src.shape[-1] if winner is None else int(members[winner]))
        if winner is not None:
            values.append(group[winner])
        else:
            values.append(group.prod() if reduce == "mul" else group.sum() / max(len(group) * (reduce == "mean"), 1))
    return [part.view(*src.shape[:-1], size).movedim(-1, dim) for part in (torch.stack(values), torch.tensor(arg))]


def gradient(result, src):
    return torch.autograd.grad((result * torch.arange(result.numel()).view(result.shape)).sum(), src)[0]


@pytest.mark.parametrize("reduce", ["sum", "mul", "mean", "min", "max"])
@pytest.mark.parametrize(
    ("shape", "dim", "index_shape"),
    [((9,), -1, (9,)), ((9, 4), 0, (9,)), ((2, 9, 2), -2, (9,)), ((2, 9, 2), 1, (2, 9)), ((9, 4), 0, (9, 4))],
)
def test_values_winners_and_gradients(reduce, shape, dim, index_shape):
    src = torch.randint(1, 4, shape).double().requires_grad_()  # with ties
    index = torch.randint(4, index_shape)
    expected, arg = by_loop(src, ts.broadcast(index, src, dim), dim, 5, reduce)
    found = ts.scatter(src, index, dim, None, torch.tensor(5), reduce)
    assert_close(found, expected)
    assert_close(gradient(found, src), gradient(expected, src))
    named = getattr(ts, f"scatter_{reduce}")(src, index, dim, dim_size=5)
    assert_close(named, (expected, arg) if reduce in ("min", "max") else expected)


@pytest.mark.parametrize("reduce", ["sum", "mean", "min", "max"])
def test_segments(reduce):
    src = torch.randn(2, 6, 4, dtype=torch.float64, requires_grad=True)
    index, indptr = torch.tensor([[0, 0, 2, 2, 2, 3]]), torch.tensor([[0, 2, 2, 5, 6]])
    for rows, dim, choice in ((src, 1, slice(1)), (src[0], 0, 0)):
        expected, arg = by_loop(rows, ts.broadcast(index[choice], rows, dim), dim, 4, reduce)
        for kind, groups in (("coo", index[choice]), ("csr", indptr[choice])):
            found = getattr(ts, f"segment_{kind}")(rows, groups, reduce=reduce)
            assert_close(found, expected)
            named = getattr(ts, f"segment_{reduce}_{kind}")(rows, groups)
            assert_close(named, (expected, arg) if reduce in ("min", "max") else expected)
            assert_close(getattr(ts, f"gather_{kind}")(found, groups), found.index_select(dim, index[0]))


def t(*values):
    return torch.tensor(values)


CASES = {
    "the size follows the index": (lambda: ts.scatter_add(t(1.0, 2), t(2, 2)), [0, 0, 3]),
    "no index": (lambda: ts.scatter_max(t(), t().long())[0], []),
    "an empty product": (lambda: ts.scatter_mul(t(2.0, 3), t(1, 1)), [1, 6]),
    "a product of nothing at all": (lambda: ts.scatter_mul(t(), t().long(), dim_size=2), [0, 0]),
    "max skips NaN": (lambda: ts.scatter_max(t(NAN, 1, -INF, NAN), t(0, 0, 1, 2)), [[1, 0, 0], [1, 4, 4]]),
    "min skips NaN": (lambda: ts.scatter_min(t(NAN, 1, INF, -INF), t(0, 0, 1, 2)), [[1, 0, -INF], [1, 4, 3]]),
    "a sum joins out": (lambda: ts.scatter_sum(t(1.0, 2), t(0, 0), 0, t(10.0, 20)), [13, 20]),
    "a mean joins out": (lambda: ts.scatter_mean(t(1.0, 2), t(0, 0), 0, t(10.0, 20)), [6.5, 20]),
    "a product joins out": (lambda: ts.scatter_mul(t(3.0, 2), t(0, 0), 0, t(10.0, 20)), [60, 20]),
    "out is unbeaten": (lambda: ts.scatter_max(t(5.0, 7), t(0, 1), 0, t(5.0, 6, -1)), [[5, 7, -1], [2, 1, 2]]),
    "runs overwrite out": (lambda: ts.segment_csr(t(1.0, 2), t(0, 2, 2), t(10.0, 20)), [3, 0]),
    "a later first group": (lambda: ts.segment_coo(t(1.0, 2), t(1, 1), t(10.0, 20)), [10, 23]),
    "integers round down": (lambda: ts.scatter_mean(t(-1, -2), t(0, 0)), [-2]),
    "segments round to zero": (lambda: ts.segment_mean_csr(t(-1, -2), t(0, 2)), [-1]),
    "int64 is exact": (lambda: ts.segment_coo(t(2**60, 1), t(0, 0)) - 2**60, [1]),
    "an integer max": (lambda: ts.scatter_max(t(-3, -2, -2), t(1, 1, 1)), [[0, -2], [3, 1]]),
    "inner pointers": (lambda: ts.segment_max_csr(t(9.0, 1, 2, 9), t(1, 3, 3)), [[2, 0], [2, 4]]),
    "softmax": (lambda: ts.scatter_softmax(t(1e3, 1e3, -INF, 0, -INF), t(0, 0, 1, 1, 2)), [0.5, 0.5, 0, 1, NAN]),
    "log_softmax": (lambda: ts.scatter_log_softmax(t(1e3, 1e3, 5), t(0, 0, 1)), [-math.log(2)] * 2 + [0]),
    "logsumexp": (lambda: ts.scatter_logsumexp(t(50.0, 50, -INF), t(0, 0, 2)), [50 + math.log(2), 0, 0]),
    "logsumexp joins out": (lambda: ts.scatter_logsumexp(t(1.0), t(0), 0, t(1.0, 7)), [1 + math.log(2), 7]),
    "std": (lambda: ts.scatter_std(t(1.0, 3, 5), t(0, 0, 2)), [math.sqrt(2), 0, 0]),
    "biased std": (lambda: ts.scatter_std(t(1.0, 3), t(0, 0), unbiased=False), [1]),
}


@pytest.mark.parametrize("name", CASES)
def test_small_cases(name):
    call, expected = CASES[name]
    found = call()
    found = torch.stack([part.float() for part in found]) if isinstance(found, tuple) else found.float()
    assert_close(found, torch.tensor(expected).float(), equal_nan=True)


def test_out_is_changed_in_place_and_carries_gradients():
    src, out = torch.ones(2, 8, requires_grad=True), torch.zeros(2, 8)
    assert all(ts.scatter(src, t(1, 1), 0, out, None, "add") is out for _ in range(2))
    assert_close(torch.autograd.grad(out.sum(), src)[0], torch.full((2, 8), 2.0))
    squares = torch.zeros(1)
    assert ts.scatter_std(t(1.0, 3), t(0, 0), 0, squares) is not squares and squares == 2


@pytest.mark.parametrize("reduce", ["sum", "mul", "mean", "min", "max"])
def test_an_empty_source_gets_a_gradient(reduce):
    src = torch.ones(0, 3, requires_grad=True)
    found = ts.scatter(src, t().long(), 0, None, 2, reduce)
    assert_close(found, torch.zeros(2, 3))
    assert gradient(found, src).shape == (0, 3)


@pytest.mark.emulate
@pytest.mark.parametrize("route", ["kernels"], indirect=True)
@pytest.mark.parametrize("reduce", ["mean", "max"])
def test_float32_rows_on_each_device(reduce):
    src, index = torch.randint(1, 4, (2, 9, 4)).float().requires_grad_(), torch.randint(4, (9,))
    expected, arg = by_loop(src, ts.broadcast(index, src, 1), 1, 5, reduce)
    found = getattr(ts, f"scatter_{reduce}")(src, index, 1, dim_size=5)
    assert_close(found, (expected, arg) if reduce == "max" else expected)
    assert_close(gradient(found[0], src), gradient(expected if reduce == "max" else expected[0], src))


def test_a_zero_in_a_product_gets_no_gradient():
    src = t(0.0, 3, 2, 5).requires_grad_()
    assert_close(torch.autograd.grad(ts.scatter_mul(src, t(0, 0, 1, 1)).sum(), src)[0], t(0.0, 0, 5, 2))


@pytest.mark.parametrize("name", ["sum", "mean", "softmax", "log_softmax", "logsumexp", "std"])
def test_second_derivatives(name):
    src = torch.randn(6, 2, dtype=torch.float64, requires_grad=True)
    function = getattr(ts, f"scatter_{name}")
    assert torch.autograd.gradgradcheck(lambda src: function(src, t(0, 1, 0, 1, 1, 0), 0).square(), src)


def test_kernels_run_when_they_should(route, monkeypatch):
    calls, original = [], gnnops.scatter
    monkeypatch.setattr(gnnops, "scatter", lambda *args, **kwargs: calls.append(0) or original(*args, **kwargs))
    ts.scatter_sum(torch.ones(4, 8, dtype=torch.float16), t(0, 1, 0, 1), 0)
    assert len(calls) == (route == "kernels")


@pytest.mark.parametrize("reduce", ["mean", "max"])
def test_threads_share_the_groups(reduce):
    src, index, before = torch.randn(2, 2**13, 17), torch.randint(50, (2**13,)), gnnops.get_num_threads()
    expected = src.new_zeros(2, 50, 17).index_reduce(1, index, src, reduce.replace("max", "amax"), include_self=False)
    gnnops.set_num_threads(3)
    found = ts.scatter(src, index, 1, dim_size=50, reduce=reduce)
    gnnops.set_num_threads(before)
    assert_close(found, expected)


def test_errors():
    with pytest.raises(ValueError, match="reduce is 'mul'"):
        ts.segment_coo(t(1.0), t(0), reduce="mul")
    with pytest.raises(ValueError, match="floating point"):
        ts.scatter_softmax(t(1), t(0))
    with pytest.raises(IndexError, match="dim is 1"):
        ts.scatter_sum(t(1.0), t(0), 1)


@pytest.mark.filterwarnings("ignore:.*torch.jit.script")
def test_every_function_can_be_scripted():
    for name in set(ts.__all__) - {"install", "broadcast"}:
        function, groups = getattr(ts, name), t(0, 1, 2, 3) if name.endswith("csr") else t(0, 0, 2)
        assert_close(torch.jit.script(function)(t(1.0, 4, 2), groups), function(t(1.0, 4, 2), groups))


@pytest.mark.host_only
@pytest.mark.parametrize("route", ["pytorch"], indirect=True)
def test_install(tmp_path):
    code = f"""
import importlib, pathlib, sys, warnings
from gnnops.adapters.torch import scatter

def install(source):
    for name in [name for name in sys.modules if name.startswith("torch_scatter")]:
        del sys.modules[name]
    if source:
        pathlib.Path({str(tmp_path)!r}, "torch_scatter.py").write_text(source)
    importlib.invalidate_caches()
    with warnings.catch_warnings(record=True) as caught:
        return scatter.install(), importlib.import_module("torch_scatter") is scatter, len(caught)

sys.path.insert(0, {str(tmp_path)!r})
assert install("real = True") == (False, False, 0)
assert install("raise OSError('undefined symbol')") == (True, True, 1)
from torch_scatter.composite import scatter_softmax
from torch_scatter.utils import broadcast
from torch_scatter import scatter as function
assert function is scatter.scatter and scatter.install()
"""
    subprocess.run([sys.executable, "-B", "-c", code], check=True)
