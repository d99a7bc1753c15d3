"""Other compilers and systems than the usual one, played by scripts around g++, and the count of threads."""

import io
import os
import platform
import shutil
import subprocess
import uuid

import pytest

from gnnops._backends import compiler, threads
from gnnops._backends.cpu.launch import variant
from gnnops._backends.problem import Problem
from tests.backends.test_host import SUM, finish, start
from tests.backends.test_nvrtc import operators

# Enough work for two threads.
THREADED_SUM = """
import numpy as np, gnnops
rng = np.random.default_rng(0)
(src, dst), x = rng.integers(1000, size=(2, 100_000)), rng.integers(9, size=(1000, 16)).astype(np.float32)
want = np.zeros_like(x)
np.add.at(want, dst, x[src])
assert np.array_equal(gnnops.spmm(gnnops.Graph(src, dst), x), want)
print(gnnops.backend(), gnnops.get_num_threads())
"""
# The two calls of macOS's thread pool. Each use leaves a dot on standard error.
DISPATCH = """
#include <cstdio>
#include <thread>
#include <vector>
extern "C" void* dispatch_get_global_queue(long, unsigned long) { return stderr; }
extern "C" void dispatch_apply_f(size_t count, void* queue, void* context, void (*work)(void*, size_t)) {
  std::vector<std::thread> pool;
  for (size_t index = 0; index < count; ++index) pool.emplace_back(work, context, index);
  for (std::thread& thread : pool) thread.join();
  fputc('.', (FILE*)queue);
}
"""
NO_OPENMP = 'case "$*" in *-fopenmp*) echo "error: unsupported option -fopenmp" >&2; exit 1;; esac'
CLANG = shutil.which("clang++")
GCC_8 = "-D__builtin_convertvector=not_declared"

pytestmark = pytest.mark.skipif(not shutil.which("g++"), reason="needs g++")


@pytest.fixture
def wrapper(tmp_path):
    """Writes a compiler that runs `first` and then g++ with more flags."""

    def write(name, flags="", first=""):
        path = tmp_path / name
        path.write_text(f'#!/bin/sh\n{first}\nexec {shutil.which("g++")} {flags} "$@"\n')
        path.chmod(0o755)
        return str(path)

    return write


def test_too_old_a_compiler_warns_once_and_uses_the_reference(wrapper, tmp_path):
    out, err = finish(start(SUM, CXX=wrapper("old", GCC_8), GNNOPS_CACHE_DIR=str(tmp_path)))
    assert out == "reference" and err.count("Warning") == 1
    assert "GCC 9" in err and "error" in err and len(err) < 1000


def test_too_old_a_compiler_gives_way_to_the_next_one(wrapper, tmp_path):
    wrapper("g++", GCC_8)
    wrapper("c++")
    program = "from gnnops._backends import compiler; print(compiler.toolchain().command[0])"
    path = f"{tmp_path}:{os.environ['PATH']}"
    assert finish(start(program, CXX="", PATH=path, GNNOPS_CACHE_DIR=str(tmp_path))) == ("c++", "")


def test_kernels_that_fail_for_this_processor_are_built_portably(wrapper, tmp_path):
    faulty = wrapper("faulty", first='case "$*" in *=native*reduce-*) echo "error: bad register" >&2; exit 1;; esac')
    out, err = finish(start(SUM, CXX=faulty, GNNOPS_CACHE_DIR=str(tmp_path)))
    assert out == "cpu" and err.count("Warning") == 1 and "bad register" in err


def test_a_compiler_that_passes_only_the_probe_leads_to_the_reference(wrapper, tmp_path):
    faulty = wrapper("faulty", first='case "$*" in *probe-*|--version) ;; *) echo "error: too hard" >&2; exit 1;; esac')
    out, err = finish(start(SUM, CXX=faulty, GNNOPS_CACHE_DIR=str(tmp_path)))
    assert out == "reference" and err.count("Warning") == 1 and "too hard" in err


@pytest.mark.skipif(not CLANG or platform.machine() != "x86_64", reason="needs clang++ on x86")
@pytest.mark.parametrize("name", ["gat_backward", "dot_backward"])
def test_clang_compiles_attention_for_avx_512(name):
    """At 4 heads of 16, clang 23 put a partial load in a register that it then could not name. Nothing runs here."""
    op, operands, _ = operators(4, 16, "float32")[name]
    source = variant(Problem.of(op, tuple(map(operands.get, op.input_names))), 0, False).source()
    command = [CLANG, *compiler._FLAGS, "-march=x86-64-v4", "-w", "-c", "-x", "c++", "-", "-o", os.devnull]
    done = subprocess.run(command, input=source, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


def test_without_openmp_one_thread_runs_and_says_so(wrapper, tmp_path):
    variables = {"CXX": wrapper("plain", first=NO_OPENMP), "GNNOPS_CACHE_DIR": str(tmp_path)}
    out, err = finish(start(THREADED_SUM, OMP_NUM_THREADS="2", **variables))
    assert out == "cpu 1" and err.count("one thread") == 1


def test_macos_has_threads_without_openmp(wrapper, tmp_path):
    pool = compiler.load(DISPATCH, "dispatch")._name
    apple = wrapper("apple", f"-D__APPLE__ -Wl,--no-as-needed {pool}", NO_OPENMP)
    out, err = finish(start(THREADED_SUM, CXX=apple, OMP_NUM_THREADS="2", GNNOPS_CACHE_DIR=str(tmp_path)))
    assert out == "cpu 2" and set(err) == {"."} and len(err) > 2


def test_a_sound_cache_entry_is_never_replaced(tmp_path):
    sound = tmp_path / "sound.so"
    shutil.copy(compiler.load("int unused;", "empty")._name, sound)
    entry = shutil.copy(sound, tmp_path / "entry.so")
    mapped = entry.stat().st_ino
    compiler._publish(sound, entry)
    assert entry.stat().st_ino == mapped


def test_every_thread_follows_pytorchs_count():
    program = """
import concurrent.futures, gnnops, torch
for count in (3, 1):
    torch.set_num_threads(count)
    print(gnnops.get_num_threads(), concurrent.futures.ThreadPoolExecutor().submit(gnnops.get_num_threads).result())
gnnops.set_num_threads(5)
print(gnnops.get_num_threads())
"""
    assert finish(start(program, OMP_NUM_THREADS="2"))[0].split() == ["3", "3", "1", "1", "5"]


@pytest.mark.parametrize(
    ("files", "cores"),
    [
        ({}, None),
        ({"cpu.max": "max 100000\n"}, None),
        ({"cpu.max": "250000 100000\n"}, 3),
        ({"cpu.max": "200000 100000\n", "job/cpu.max": "800000 100000\n"}, 2),
        ({"job/cpu.max": "10000 100000\n"}, 1),
        ({"cpu/cpu.cfs_quota_us": "400000\n", "cpu/cpu.cfs_period_us": "100000\n"}, 4),
        ({"cpu/cpu.cfs_quota_us": "-1\n", "cpu/cpu.cfs_period_us": "100000\n"}, None),
        ({"cpu/cpu.cfs_period_us": "100000\n"}, None),
    ],
)
def test_a_containers_quota_is_read(tmp_path, monkeypatch, files, cores):
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(text)
    monkeypatch.setattr(threads, "_GROUPS", tmp_path)
    monkeypatch.setattr(threads, "control_groups", lambda: [tmp_path / "job", tmp_path])
    assert threads.quota() == cores


@pytest.mark.parametrize(("named", "expected"), [("", ["1", "1"]), ("2", ["2", "2"])])
def test_a_quota_limits_threads_unless_the_user_names_a_count(named, expected):
    program = """
import sys, types, gnnops
from gnnops._backends import threads
threads.quota = lambda: 1
threads.state.__init__()
print(gnnops.get_num_threads())
sys.modules["torch"] = types.SimpleNamespace(get_num_threads=lambda: 2)
print(gnnops.get_num_threads())
"""
    assert finish(start(program, OMP_NUM_THREADS=named))[0].split() == expected


@pytest.mark.parametrize("is_terminal", [True, False])
def test_a_terminal_is_told_of_a_compilation(is_terminal, monkeypatch):
    screen = io.StringIO()
    screen.isatty = lambda: is_terminal
    monkeypatch.setattr("sys.stderr", screen)
    source = f"// {uuid.uuid4()}"
    compiler.load(source, "empty")
    shown = screen.getvalue()
    compiler.load(source, "empty")
    assert ("gnnops: compiling kernel" in shown) == is_terminal and screen.getvalue() == shown
