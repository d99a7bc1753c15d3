"""The cpu back end's surroundings: its disk cache, other processors, forks, and a missing compiler."""

import os
import platform
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
SUM = """
import numpy as np, gnnops
graph = gnnops.Graph([0, 1], [2, 2])
assert gnnops.spmm(graph, np.float32([1, 2, 4])).tolist() == [0, 0, 3]
assert gnnops.spmm(graph, np.float32([1, 2, 4]), reduce="mean").tolist() == [0, 0, 1.5]
print(gnnops.backend())
"""


def start(program, **variables):
    environment = {**os.environ, "PYTHONPATH": str(ROOT), "GNNOPS_BACKEND": "", **variables}
    if environment.get("OMP_NUM_THREADS") == "":
        del environment["OMP_NUM_THREADS"]  # LLVM's OpenMP aborts on an empty value
    command = [sys.executable, "-W", "always", "-c", program]
    return subprocess.Popen(command, env=environment, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True)


def finish(process):
    try:
        out, err = process.communicate(timeout=300)
    finally:
        process.kill()
    assert process.returncode == 0, err
    return out.strip(), err


def test_the_cache_survives_a_race_and_damage(tmp_path):
    racers = [start(SUM, GNNOPS_CACHE_DIR=str(tmp_path)) for _ in range(3)]
    assert [finish(racer) for racer in racers] == [("cpu", "")] * 3
    entries = sorted((tmp_path / "kernels").iterdir())
    assert [entry.name.partition("-")[0] for entry in entries] == ["probe", "reduce", "reduce", "sort"]

    whole = [entry.read_bytes() for entry in entries]
    untouched = entries[3].stat().st_mtime_ns
    entries[0].write_bytes(b"")
    entries[1].write_bytes(whole[1][: len(whole[1]) // 2])
    entries[2].write_bytes(whole[2][:5000] + bytes(500) + whole[2][5500:-1] + b"?")
    assert finish(start(SUM, GNNOPS_CACHE_DIR=str(tmp_path))) == ("cpu", "")
    assert [entry.stat().st_size for entry in entries] == [len(data) for data in whole]
    assert entries[3].stat().st_mtime_ns == untouched


def test_an_unwritable_home_warns_once_and_leaves_nothing(tmp_path):
    (tmp_path / "home").write_text("a file, so that not even root can make a folder in it")
    (tmp_path / "tmp").mkdir()
    places = {"HOME": str(tmp_path / "home"), "TMPDIR": str(tmp_path / "tmp")}
    out, err = finish(start(SUM, GNNOPS_CACHE_DIR="", XDG_CACHE_HOME="", **places))
    assert out == "cpu" and err.count("cannot write its kernel cache") == 1
    assert not list((tmp_path / "tmp").iterdir())


@pytest.mark.parametrize("compiler", ["/no/such/compiler", "false"])
def test_no_compiler_warns_once_and_uses_the_reference(compiler):
    out, err = finish(start(SUM, CXX=compiler))
    assert out == "reference" and err.count("slow reference back end") == 1


def test_a_forked_worker_runs_after_its_parent_used_threads():
    program = """
import multiprocessing, numpy as np, gnnops
rng = np.random.default_rng(0)
edges, x = rng.integers(1000, size=(2, 100_000)), rng.random((1000, 16), np.float32)
def work(_):
    return gnnops.get_num_threads(), gnnops.spmm(gnnops.Graph.from_edge_index(edges), x)
threads, want = work(0)
assert threads == 2
with multiprocessing.get_context("fork").Pool(2) as pool:
    for threads, got in pool.map_async(work, range(2)).get(120):
        assert threads == 1 and np.array_equal(got, want)
print("done")
"""
    assert finish(start(program, OMP_NUM_THREADS="2"))[0] == "done"


# The portable code is what a processor without AVX runs, an Arm one included.
@pytest.mark.skipif(platform.machine() != "x86_64", reason="the flags are x86's")
@pytest.mark.parametrize("flags", ["-march=x86-64", "-march=x86-64-v3"])
def test_narrower_instruction_sets_match_the_reference(flags):
    if flags.endswith("v3") and "avx2" not in Path("/proc/cpuinfo").read_text():
        pytest.skip("this processor has no AVX2")
    program = """
import os, ml_dtypes, numpy as np, gnnops
rng = np.random.default_rng(0)
graph = gnnops.Graph(*rng.integers(50, size=(2, 400)))
def draw(dtype, *shape):
    return rng.standard_normal(shape).astype(dtype)
halves = np.arange(65536, dtype=np.uint16).view(np.float16)
loops = gnnops.Graph(np.arange(65536), np.arange(65536))
np.testing.assert_array_equal(gnnops.spmm(loops, halves), halves)
for tolerance, op, *arguments in [
    (1e-5, gnnops.gatv2, draw("f4", 50, 6, 2), draw("f4", 50, 6, 2), draw("f4", 6, 2)),
    (1e-12, gnnops.dot_attention, draw("f8", 50, 2, 7), draw("f8", 50, 2, 7), draw("f8", 50, 2, 3)),
    (1e-5, gnnops.dot_attention, draw("f4", 50, 9, 7), draw("f4", 50, 9, 7), draw("f4", 50, 9, 4)),
    (1e-12, gnnops.dot_attention, draw("f8", 50, 5, 2), draw("f8", 50, 5, 2), draw("f8", 50, 5, 1)),
    (1e-2, gnnops.spmm, draw(ml_dtypes.bfloat16, 50, 75)),
]:
    results = []
    for os.environ["GNNOPS_BACKEND"] in ("cpu", "reference"):
        out, pullback = gnnops.vjp(op, graph, *arguments)
        results.append([x.astype(float) for x in (out, *pullback(np.ones_like(out)))])
    for got, want in zip(*results):
        np.testing.assert_allclose(got, want, rtol=tolerance, atol=tolerance * 10)
print("done")
"""
    assert finish(start(program, GNNOPS_CXXFLAGS=flags)) == ("done", "")
