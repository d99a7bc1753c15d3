"""Fixtures that run one test on every back end. `-k emulated`, for one, selects that back end.

A process has one CuPy: the real one where there is a GPU, and otherwise the emulator's stand-in.
`GNNOPS_EMULATE=1` picks the stand-in even beside a GPU. docs/testing.md describes the fixtures and markers.
"""

import contextlib
import functools
import gc
import importlib.machinery
import os
import shutil
import subprocess
import sys
from pathlib import Path
from unittest import mock

import pytest

from gnnops._backends.cuda import runtime
from gnnops._runtime.execute import PreparedLaunch
from gnnops._verify.devices import Device


@functools.cache
def has_gpu():
    if os.environ.get("GNNOPS_EMULATE") or not importlib.machinery.PathFinder.find_spec("cupy"):
        return False
    # In a child, since importing CuPy here would leave no room for the stand-in.
    probe = "import cupy; assert cupy.cuda.runtime.getDeviceCount()"
    return subprocess.run([sys.executable, "-c", probe], capture_output=True).returncode == 0


def _cupy_modules():
    return {name: module for name, module in sys.modules.items() if name.split(".")[0] in ("cupy", "cupyx")}


@contextlib.contextmanager
def stand_in():
    """Makes the stand-in `cupy` for a while. Other tests must not find a GPU afterwards."""
    if has_gpu():
        pytest.skip("the real CuPy is in use; set GNNOPS_EMULATE=1")
    if sys.platform != "linux" or not shutil.which("g++"):
        pytest.skip("the emulator needs Linux and g++")
    from tests import emulator

    before = {name: sys.modules.pop(name) for name in _cupy_modules()}
    try:
        yield emulator.install()
    finally:
        for name in _cupy_modules():
            del sys.modules[name]
        sys.modules.update(before)


@contextlib.contextmanager
def use_backend(name):
    """Yields the back end's `Device`. Beside a GPU, real or emulated, host arrays go to `reference`."""
    with mock.patch.dict(os.environ, GNNOPS_BACKEND="cpu" if name == "cpu" else "reference"):
        if name == "emulated":
            with stand_in() as cupy:
                yield Device(cupy)
        elif name == "cuda":
            if not has_gpu():
                pytest.skip("no GPU")
            yield Device(importlib.import_module("cupy"))
        else:
            yield Device()


def _fixture(*names):
    @pytest.fixture(params=names)
    def fixture(request):
        with use_backend(request.param) as device:
            device.backend = request.param
            yield device

    return fixture


# Without a GPU the real back end is left out, which reads better than a thousand skips.
_GPUS = ("cuda",) if has_gpu() else ("emulated",)

backend = _fixture("reference", "cpu", *_GPUS)
reference_backend = _fixture("reference")
compiled_backend = _fixture("cpu", *_GPUS)
gpu_backend = _fixture(*_GPUS)
emulated_backend = _fixture("emulated")
real_gpu_backend = _fixture("cuda")


def _proves_the_gpu(node):
    return Path(__file__).with_name("gpu") in node.path.parents


def pytest_generate_tests(metafunc):
    if "place" in metafunc.fixturenames:
        test = metafunc.definition
        host = () if _proves_the_gpu(test) else ("host",)
        gpus = () if test.get_closest_marker("host_only") else _GPUS
        metafunc.parametrize("place", [*host, *gpus], indirect=True)


def pytest_collection_modifyitems(items):
    """The emulator is slow, so by default it runs only those tests of the adapters that are marked for it."""

    def is_optional(item):
        emulated = hasattr(item, "callspec") and item.callspec.params.get("place") == "emulated"
        return (emulated or _proves_the_gpu(item)) and not item.get_closest_marker("emulate")

    if not (has_gpu() or os.environ.get("GNNOPS_SLOW_TESTS") or os.environ.get("GNNOPS_EMULATE") == "all"):
        items[:] = [item for item in items if not is_optional(item)]


def pytest_collection_finish():
    """The imported modules and the tests live to the end, so no garbage collection needs to visit them."""
    gc.freeze()


def pytest_runtest_setup(item):
    if item.get_closest_marker("real_gpu") and not has_gpu():
        pytest.skip("needs a real GPU")


@contextlib.contextmanager
def on_a_gpu_of(memory):
    def total(device):
        return memory

    in_pytorch = mock.patch("gnnops.adapters.torch._device.total_bytes", total)
    with mock.patch.object(runtime, "total_memory", total), in_pytorch:
        yield


def on_a_small_gpu():
    """With 2 GB, calls are fused from the tests' sizes on. An H100 would leave those to the user's code."""
    return on_a_gpu_of(2**31)


@pytest.fixture
def place(request):
    """Where a framework's arrays are: "host", "cuda" or "emulated"."""
    with stand_in() if request.param == "emulated" else contextlib.nullcontext(), on_a_small_gpu():
        yield request.param


@pytest.fixture
def torch_device(place):
    """The `torch.device` to put tensors and models on. On the emulator it is the CPU, and gnnops sees cuda:0."""
    import torch

    if place == "cuda" and not torch.cuda.is_available():
        pytest.skip("this PyTorch cannot use the GPU")
    with _adapter_at(place, "tests.emulator.pytorch"):
        yield torch.device("cuda:0" if place == "cuda" else "cpu")


def _adapter_at(place, emulator):
    return importlib.import_module(emulator).on_the_emulator() if place == "emulated" else contextlib.nullcontext()


@pytest.fixture
def default_torch_device(torch_device):
    """`torch_device`, which is also where new tensors and modules go."""
    if torch_device.type == "cpu":
        yield torch_device
        return
    import torch

    parameter = torch.nn.Parameter.__new__

    def on_the_device(cls, data=None, requires_grad=True):
        """PyG makes some parameters with `Tensor(size)`, which ignores the default device."""
        return parameter(cls, data.to(torch_device) if type(data) is torch.Tensor else data, requires_grad)

    with torch_device, mock.patch.object(torch.nn.Parameter, "__new__", on_the_device):
        yield torch_device


@pytest.fixture
def jax_device(place):
    """The JAX device, which is also where new arrays go."""
    import jax

    if place == "cuda" and jax.default_backend() != "gpu":
        pytest.skip("this JAX has no CUDA plugin")
    device = jax.devices("gpu" if place == "cuda" else "cpu")[0]
    # By default a GPU rounds the factors of a product to ten bits.
    precision = jax.default_matmul_precision("highest") if place == "cuda" else contextlib.nullcontext()
    with jax.default_device(device), precision, _adapter_at(place, "tests.emulator.xla"):
        yield device


@pytest.fixture
def emulated_torch():
    """`torch_device` on the emulator alone, for tests that read its record."""
    import torch

    with stand_in(), _adapter_at("emulated", "tests.emulator.pytorch"), on_a_small_gpu():
        yield torch.device("cpu")


@pytest.fixture
def launches(monkeypatch):
    """The operators that ran, in order."""
    log, launch = [], PreparedLaunch.run_at

    def logged(self, *args):
        log.append(self.op)
        return launch(self, *args)

    monkeypatch.setattr(PreparedLaunch, "run_at", logged)
    return log
