"""Generated kernels, compiled by NVRTC for real architectures. Nothing here runs them."""

import os
import re

import numpy as np
import pytest

import gnnops
from gnnops._backends import reference
from gnnops._backends.cuda import planning
from gnnops._backends.problem import Problem
from gnnops._bench.message_examples import EXAMPLES
from gnnops._compiler.schedule.fused import Fused
from gnnops._verify import graphs
from gnnops._verify.trial import parts
from tests import nvrtc
from tests.datasets import require
from tests.messages.random_messages import random_message
from tests.messages.support import compare_function

SLOW = bool(os.environ.get("GNNOPS_SLOW_TESTS"))
ARCHITECTURES = (90, 80, 120, 75)


@pytest.fixture
def launched(reference_backend, monkeypatch):
    """The problems of the messages that run on the reference back end."""
    require(nvrtc.available(), "NVRTC is not installed; it comes with the dev extra")
    problems, schedule = {}, reference.ReferenceLaunch.schedule

    def noted(launch, *args):
        if isinstance(launch.op, Fused):
            problems[Problem.of(launch.op, launch.signature)] = None
        return schedule(launch, *args)

    monkeypatch.setattr(reference.ReferenceLaunch, "schedule", noted)
    return problems


def compile_without_spills(problems, arch):
    assert problems
    compiled = []
    for problem in problems:
        geometry = planning.Geometry.of(problem, planning.WHOLE_PASS)
        result = nvrtc.compile_source(
            planning.variant(problem, geometry, planning.kernels(problem, False)).source(), arch
        )
        assert "warning" not in result.log
        assert not any(kernel.spill_bytes for kernel in result.kernels.values()), (
            result.kernels,
            problem.passes,
            geometry,
        )
        compiled.append(result)
    return compiled


def step(backend, name, dtype, width=64):
    example, one = EXAMPLES[name], np.zeros(1, int)
    names = list(example.function.__signature__.parameters)[1:]
    arguments = example.arguments(width)
    arrays = [backend.put(np.ones((1,) * bool(x.rows) + x.shape), dtype) for x in arguments]
    learned = [name for name, x in zip(names, arguments) if x.learned]
    results, pullback = gnnops.vjp(example.function, gnnops.Graph(one, one, 1).with_types(one), *arrays, wrt=learned)
    pullback(parts(results))


@pytest.mark.parametrize("name", EXAMPLES)
def test_the_examples_do_not_spill(reference_backend, launched, name):
    step(reference_backend, name, "float32")
    for arch in ARCHITECTURES if SLOW else [ARCHITECTURES[list(EXAMPLES).index(name) % 4]]:
        compile_without_spills(launched, arch)


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_a_plain_sum_loads_16_bytes(reference_backend, launched, dtype):
    step(reference_backend, "spmm", dtype)
    for result in compile_without_spills(launched, 90):
        assert re.search(r"ld\.global\.nc\.v4\.\w32", result.ptx)


@pytest.mark.parametrize("seed", range(24 if SLOW else 3))
def test_random_messages_do_not_spill(reference_backend, launched, seed):
    compare_function(reference_backend, *random_message(seed), graphs.standard()["small"], "float32", 1, seed)
    compile_without_spills(launched, ARCHITECTURES[seed % 4])
