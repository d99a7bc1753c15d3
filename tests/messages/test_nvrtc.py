"""Generated kernels, compiled by NVRTC for real architectures. Nothing here runs them."""

import functools
import itertools
import os
import re

import numpy as np
import pytest

import gnnops
from gnnops import messages as M
from gnnops._backends import reference
from gnnops._backends.cuda import planning
from gnnops._backends.problem import Problem
from gnnops._bench.works.message_examples import EXAMPLES
from gnnops._compiler.schedule.fused import Fused, plan_of
from gnnops._messages import define, trace
from gnnops._verify import graphs
from gnnops._verify.trial import parts
from tests import nvrtc
from tests.datasets import require
from tests.emulator import kernels
from tests.messages.random_messages import random_message
from tests.messages.support import compare_function

SLOW = bool(os.environ.get("GNNOPS_SLOW_TESTS"))
ARCHITECTURES = (90, 80, 120, 75)


@pytest.fixture
def launched(reference_backend, monkeypatch):
    """The problems of the messages that run on the reference back end, planned as for a GPU."""
    require(nvrtc.available(), "NVRTC is not installed; it comes with the dev extra")
    problems, schedule = {}, reference.ReferenceLaunch.schedule

    def noted(launch, *args):
        if isinstance(launch.op, Fused):
            problems[Problem.of(launch.op, launch.signature)] = None
        return schedule(launch, *args)

    monkeypatch.setattr(reference.ReferenceLaunch, "schedule", noted)
    monkeypatch.setattr(trace, "plan_of", lambda results, on_gpu: plan_of(results, True))
    monkeypatch.setattr(trace, "_planned", trace._planned.__wrapped__)
    return problems


def compile_without_spills(problems, arch):
    """Each is compiled again, as a launch would, until its loop over the edges has enough registers."""
    compiled = []
    for problem in problems:
        geometry = planning.Geometry.of(problem, planning.WHOLE_PASS)

        @functools.cache
        def build(problem, geometry=geometry):
            variant = planning.variant(problem, geometry, planning.kernels(problem, False))
            return nvrtc.compile_source(variant.source(), arch)

        result = build(planning.without_spills(problem, lambda p: build(p).kernels["message_by_item"].stack_bytes))
        assert "warning" not in result.log
        assert not any(kernel.spill_bytes for kernel in result.kernels.values()), (result.kernels, geometry)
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


WIDTHS = (32, 64, 128, 256)
#: By default each example at one width, and the two that need the most registers where they need the most.
SAMPLE = [(name, WIDTHS[at % 4]) for at, name in enumerate(EXAMPLES)] + [("egnn", 32), ("painn", 64), ("painn", 256)]


@pytest.mark.parametrize(("name", "width"), itertools.product(EXAMPLES, WIDTHS) if SLOW else dict.fromkeys(SAMPLE))
def test_the_examples_do_not_spill(reference_backend, launched, name, width):
    step(reference_backend, name, "float32", width)
    assert launched or name == "spmm"  # which runs on the built-in sum
    for arch in ARCHITECTURES if SLOW else [ARCHITECTURES[list(EXAMPLES).index(name) % 4]]:
        compile_without_spills(launched, arch)


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_a_gated_sum_loads_16_bytes_and_has_no_slow_division(reference_backend, launched, dtype):
    op = define(lambda x: M.reduce(M.sigmoid(x), "sum"), [M.Edge])
    op(gnnops.Graph([0], [0]), reference_backend.put(np.ones((1, 64)), dtype))
    (result,) = compile_without_spills(launched, 90)
    assert re.search(r"ld\.global\.nc\.v4\.\w32", result.ptx) and not re.search(r"(div|rcp)\.rn", result.ptx)


def test_a_launch_compiles_again_after_a_spill(emulated_backend, monkeypatch):
    tried, variant = [], planning.variant

    def noted(problem, *others):
        tried.append(problem.passes[0].resident_blocks)
        return variant(problem, *others)

    monkeypatch.setattr(planning, "variant", noted)
    monkeypatch.setattr(kernels.RawKernel, "local_size_bytes", property(lambda _: 64 if tried[-1] > 2 else 16))
    op, zero = define(lambda x: M.reduce(x * x + x, "sum"), [M.Src]), emulated_backend.put([0])
    assert op(gnnops.Graph(zero, zero), emulated_backend.put([[2.0] * 7], "float32")).get().tolist() == [[6] * 7]
    assert (tried[0], min(tried), tried[-1]) == (4, 1, 2)


@pytest.mark.parametrize("seed", range(24 if SLOW else 3))
def test_random_messages_do_not_spill(reference_backend, launched, seed):
    compare_function(reference_backend, *random_message(seed), graphs.standard()["small"], "float32", 1, seed)
    assert launched
    compile_without_spills(launched, ARCHITECTURES[seed % 4])
