"""The order of measuring, on a clock that the test moves; and the memory meter and limit."""

import ctypes
import platform
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import numpy as np
import pytest

from gnnops._bench.cases import Case, Contender, Entry, Trial, WrongResult
from gnnops._bench.timing import host, measure, supervisor
from gnnops._bench.timing.host import Host
from gnnops._bench.timing.measure import Race, diagnose
from gnnops._bench.timing.worker import Job
from tests.bench.tools import CPU, Hasty

needs_glibc = pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="the meter needs Linux and glibc")
MIB = 1 << 20


class Scripted(Hasty):
    def __init__(self):
        self.now, self.log = 0.0, []

    def seconds(self, run, calls):
        start = self.now
        for _ in range(calls):
            run()
        return self.now - start

    def settle(self):
        self.log.append("settle")

    def contender(self, name, costs, variant=None, error=None, needs_warm_up=False):
        """Its calls take `costs` in turn, and then the last of them for ever."""
        costs = list(costs)

        def run():
            self.log.append(name)
            self.now += costs.pop(0) if len(costs) > 1 else costs[0]

        def verify(result):
            if error:
                raise error

        return Contender(name, lambda: Entry(run, run, verify, None, needs_warm_up), variant, traffic=100)

    def race(self, *contenders, seconds=0):
        return Race(Case("spmm", "g"), Trial(list(contenders), 1, 1), self).run(seconds, bandwidth=200)


def test_medians_leave_out_compilation_and_a_stray_round():
    device = Scripted()
    ours, peer = device.race(device.contender("a", [30.25, 0.25, 0.25, 0.25, 50, 0.25]), device.contender("b", [0.75]))
    assert (ours["seconds"], ours["compile_seconds"], ours["rounds"]) == (0.25, 30, 3)
    assert ours["seconds_high"] > 1  # the stray one was in a round
    assert (peer["ratio"], ours["bandwidth_share"]) == (3, 2)


def test_a_second_compilation_is_no_round():
    device = Scripted()
    (row,) = device.race(device.contender("a", [30.25, 10.25, 0.25], needs_warm_up=True))
    assert (row["seconds"], row["seconds_high"], row["compile_seconds"]) == (0.25, 0.25, 40)


def test_rounds_interleave_rotate_wait_for_threads_and_warm_up():
    device = Scripted()
    device.race(*(device.contender(name, [0.5]) for name in "abc"))
    assert device.log[-27:] == [word for name in "abcbcacab" for word in ("settle", name, name)]


def test_a_very_slow_contender_is_called_four_times():
    device = Scripted()
    (row,) = device.race(device.contender("a", [20, 9, 7, 8]))
    assert (row["seconds"], row["rounds"], device.log.count("a")) == (8, 3, 4)


def test_a_slow_peer_does_not_cut_the_others_rounds_short(monkeypatch):
    device = Scripted()
    monkeypatch.setattr(measure, "time", SimpleNamespace(perf_counter=lambda: device.now))
    ours, peer = device.race(device.contender("a", [0.125]), device.contender("b", [5]), seconds=1)
    assert (ours["rounds"], peer["rounds"]) == (8, 3)


def test_a_wrong_result_is_reported_and_not_timed():
    device = Scripted()
    ours, peer = device.race(device.contender("a", [1], error=WrongResult("off")), device.contender("b", [1]))
    assert (ours["status"], ours["detail"], ours["seconds"]) == ("wrong", "off", None)
    assert device.log.count("a") == 1
    assert (peer["seconds"], peer["ratio"]) == (1, None)


def test_a_peer_is_reported_at_its_best_right_variant():
    device = Scripted()
    variants = [("fast", 1, WrongResult("off")), ("slow", 8, None), ("best", 4, None)]
    peers = [device.contender("b", [cost], variant, error) for variant, cost, error in variants]
    _, peer = device.race(device.contender("a", [2]), *peers)
    assert (peer["variant"], peer["ratio"]) == ("best", 2)
    assert "fast was left out (wrong" in peer["detail"]


def with_malloc(size):
    libc = ctypes.CDLL(None)
    libc.malloc.restype = ctypes.c_void_p
    block = ctypes.c_void_p(libc.malloc(size))
    ctypes.memset(block, 1, size)
    libc.free(block)


def with_torch(size):
    import torch

    torch.ones(size, dtype=torch.uint8)


def with_numpy(size):
    np.ones(size, np.uint8)


@needs_glibc
@pytest.mark.parametrize("allocate", [with_malloc, with_torch, with_numpy])
@pytest.mark.parametrize("size", [12 * MIB, 40 * MIB])
def test_the_meter_sees_freed_and_reused_memory(allocate, size):
    device = Host(1, None)
    allocate(2 * size)  # an earlier, higher peak must not count
    for _ in range(3):
        allocate(size)
    assert device.peak(lambda: allocate(size)) == pytest.approx(size, abs=3 * MIB)
    assert device.peak(lambda: None) < 3 * MIB


@needs_glibc
def test_the_meter_sees_xla_scratch_in_the_worker_environment():
    script = """
import jax, jax.numpy as jnp
from gnnops._bench.timing.host import Host
x, product = jnp.ones((2048, 2)), jax.jit(lambda x: jnp.sin(jax.lax.optimization_barrier(x @ x.T)) @ x)
planned = product.lower(x).compile().memory_analysis().temp_size_in_bytes
device, run = Host(1, None), lambda: product(x).block_until_ready()
run()
print(planned, *[device.peak(run) for _ in range(4)])
"""
    environment = supervisor._environment(Job([Case("spmm", "g", arrays="jax")], {}, CPU, 0, 0))
    seen = subprocess.run([sys.executable, "-c", script], env=environment, capture_output=True, check=True)
    planned, *peaks = map(int, seen.stdout.split())
    assert planned >= 16 * MIB and peaks == pytest.approx([planned] * 4, abs=3 * MIB)


@needs_glibc
@pytest.mark.parametrize("allocate", [with_torch, with_numpy])
def test_the_limit_turns_too_much_memory_into_an_error(allocate):
    with ThreadPoolExecutor(1) as thread:  # a failure moves its thread to an arena that the meter cannot see
        thread.submit(allocate, 1).result()
        with Host(1, 64 * MIB).limited(), pytest.raises((MemoryError, RuntimeError)) as caught:
            thread.submit(allocate, 4 << 30).result()
    assert diagnose(caught.value)[0] == "out of memory"
    assert np.empty(256 * MIB, np.uint8).size  # the limit is gone


@needs_glibc
def test_a_spinning_thread_is_noticed():
    libc, lock = ctypes.CDLL(None), ctypes.c_int()
    libc.pthread_spin_init(ctypes.byref(lock), 0)
    libc.pthread_spin_lock(ctypes.byref(lock))
    thread = threading.Thread(target=libc.pthread_spin_lock, args=[ctypes.byref(lock)])
    thread.start()
    try:
        assert any(host._others_running() for _ in range(10_000))
    finally:
        libc.pthread_spin_unlock(ctypes.byref(lock))
        thread.join()
    assert not all(host._others_running() for _ in range(100_000))
