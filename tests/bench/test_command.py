"""`gnnops bench` from its flags to its files, through real worker processes."""

import json
import platform
import subprocess
import sys

import pytest

from gnnops._bench.timing import supervisor
from gnnops._cli import main

SMALL = "bench --device cpu --threads 1 --seconds 0 --memory 256M --work spmm --passes forward --width 4"
NUMPY = [*SMALL.split(), "--arrays", "numpy", "--peers", "scipy"]


def bench(capsys, *flags):
    status = main([*map(str, flags), "--json"])
    return status, json.loads(capsys.readouterr().out)


def in_worker(monkeypatch, code):
    start = "import os, signal, time, numpy, gnnops; from gnnops._bench.peers import peers"
    start += "; from gnnops._bench.timing import worker"
    monkeypatch.setattr(supervisor, "_COMMAND", [sys.executable, "-c", f"{start}\n{code}\nworker.main()"])


def test_a_file_and_a_shape_to_every_output(tmp_path, capsys):
    (tmp_path / "edges.txt").write_text("0 1\n1 2\n2 0\n2 3\n")
    stored, table, picture = (tmp_path / name for name in ("r.json", "r.md", "r.svg"))
    flags = "--graph", tmp_path / "edges.txt", "star:100", "--undirected"
    status, result = bench(capsys, *NUMPY, *flags, "--out", stored, "--markdown", table, "--chart", picture)
    assert (status, result["version"], result["machine"]["threads"]) == (0, 1, 1)
    assert result["machine"]["backend"] == "reference" and "numpy" in result["versions"]
    found = [(row["graph"], row["contender"], row["status"], row["num_edges"]) for row in result["rows"]]
    sizes = ("edges", 8), ("star:100", 100)
    assert found == [(graph, name, "ok", size) for graph, size in sizes for name in ("gnnops", "SciPy")]
    assert result["rows"][0]["traffic_bytes"] == 2 * 4 * 4 * 4 + 5 * 4 + 8 * 8
    assert json.loads(stored.read_text()) == result
    assert "| spmm 4 | star:100 | gnnops |" in table.read_text()
    assert main(["bench", "--load", str(stored), "--chart", str(tmp_path / "again.svg")]) == 0
    assert "SciPy (one thread)" in capsys.readouterr().out
    assert (tmp_path / "again.svg").read_text() == picture.read_text()


def test_it_runs_with_numpy_and_scipy_alone(tmp_path, monkeypatch):
    absent = ["torch", "torch_geometric", "jax", "cupy", "matplotlib", "pandas", "ml_dtypes"]
    (tmp_path / "sitecustomize.py").write_text(f"import sys; sys.modules.update(dict.fromkeys({absent}))")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path), prepend=":")
    flags = "bench --graph arxiv:200 --seconds 0 --memory 256M --threads 1 --passes backward --json"
    done = subprocess.run([sys.executable, "-m", "gnnops", *flags.split()], capture_output=True, check=True)
    rows = json.loads(done.stdout)["rows"]
    assert {(row["contender"], row["status"]) for row in rows} == {
        (name, "ok") for name in ("gnnops", "SciPy", "gather limit")
    }
    assert len({row["work"] for row in rows}) == 8


@pytest.mark.skipif(platform.system() != "Linux", reason="the memory limit needs Linux")
def test_a_peer_that_runs_out_of_memory_or_dies_costs_its_own_row(monkeypatch, capsys):
    code = """
real = peers._scipy
ends = {50: lambda: numpy.ones(1 << 27), 60: lambda: os.kill(os.getpid(), signal.SIGKILL)}
ends[70] = lambda: os._exit(7)
peers._scipy = lambda problem: ends.get(problem.edges.num_edges, lambda: real(problem))()
"""
    in_worker(monkeypatch, code)
    status, result = bench(capsys, *NUMPY, "--graph", "ring:50", "ring:60", "ring:70", "ring:80")
    ours, theirs = result["rows"][::2], result["rows"][1::2]
    assert status == 0 and [row["status"] for row in ours] == ["ok"] * 4
    assert [row["status"] for row in theirs] == ["out of memory", "out of memory", "failed", "ok"]
    assert "status 7" in theirs[2]["detail"]


def test_a_wrong_gnnops_fails_the_command(monkeypatch, capsys):
    in_worker(monkeypatch, "real = gnnops.spmm; gnnops.spmm = lambda *inputs: 1.01 * real(*inputs)")
    status, result = bench(capsys, *NUMPY, "--graph", "ring:50")
    assert (status, result["rows"][0]["status"], result["rows"][0]["seconds"]) == (1, "wrong", None)


def test_ctrl_c_keeps_the_finished_cases(monkeypatch, capsys):
    messages = supervisor._messages

    def interrupted(*args):
        for message in messages(*args):
            yield message
            if "rows" in message:
                raise KeyboardInterrupt

    monkeypatch.setattr(supervisor, "_messages", interrupted)
    status, result = bench(capsys, *NUMPY, "--graph", "ring:50", "ring:60")
    assert [row["status"] for row in result["rows"]] == ["ok", "ok", "skipped"]
    assert status == 130 and "interrupted" in result["rows"][-1]["detail"]


def test_the_limit_ends_a_run(monkeypatch, capsys):
    in_worker(monkeypatch, "time.sleep(3600)")
    _, result = bench(capsys, *NUMPY, "--graph", "ring:50", "ring:60", "--limit", "0.1")
    assert [row["status"] for row in result["rows"]] == ["skipped"] * 2


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        ("--work spam", "found 'spam'"),
        ("--width 0", "from 1"),
        ("--heads 8", "8x8"),
        ("--seconds nan", "seconds"),
        ("--device tpu", "--device"),
        ("--graph arxiv:many", "arxiv:500k"),
        ("--graph absent.csv", "no such file"),
        ("--work gat --width 4", "--width applies to none"),
        ("--work spmm --heads 2x4", "--heads applies to none"),
        ("--work prepare --dtype float64", "--dtype applies to none"),
        ("--work spmm --model gat", "--model gat applies to none"),
        ("--work gat --peers scipy", "--peers scipy applies to none"),
        ("--work spmm --peers cusparse", "not installed for cpu"),
        ("--peers none,scipy", "none alone"),
        ("--work epoch", "features and class labels"),
        ("--work epoch --model gin", "epoch has gcn, gat"),
        ("--work batch --graph arxiv", "a collection"),
        ("--work step --arrays numpy", "PyTorch"),
        ("--compare scaling --graph star", "arxiv, reddit or products"),
        ("--undirected", "names no file"),
        ("--only spmm", "needs --targets"),
        ("--targets . --width 4", "--width cannot change the targets"),
        ("--targets absent", "expected a folder"),
        ("--targets . --only epoch", "ind.cora"),
        ("--out absent/r.json", "--out"),
        ("--out r.json --markdown r.json", "its own file"),
        ("--chart r.bmp", ".png"),
        ("--load later.json --seed 1", "--seed has no use"),
        ("--load later.json", "version 2"),
        ("--load other.json", "not a benchmark result"),
        ("--load damaged.json", "damaged"),
    ],
)
def test_bad_input_is_refused_before_anything_runs(flags, words, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(supervisor, "_messages", None)
    (tmp_path / "other.json").write_text("[]")
    for name, version in (("later", 2), ("damaged", 1)):
        (tmp_path / f"{name}.json").write_text(json.dumps({"format": "gnnops-bench", "version": version}))
    try:
        status = main(["bench", *["--device", "cpu"] * ("--load" not in flags), *flags.split()])
    except SystemExit as exit:
        status = exit.code
    assert status == 2 and words in capsys.readouterr().err
