"""`gnnops run` and `install`, each in a process of its own."""

import os
import signal
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parents[2]


def python(*arguments, path=ROOT):
    environment = {**os.environ, "PYTHONPATH": os.pathsep.join(map(str, (path, ROOT)))}
    return subprocess.run([sys.executable, *arguments], capture_output=True, text=True, env=environment)


def test_an_unchanged_program_has_every_feature_and_is_fused():
    done = python("-m", "gnnops", "run", Path(__file__).with_name("program.py"), "--help", "a b")
    assert (done.returncode, done.stdout) == (3, "['--help', 'a b']\n"), done.stderr
    assert "Model: 1 x GCNConv: fused" in done.stderr and "SchNet: 1 x CFConv: not fused: " in done.stderr
    assert all(f"{name}: fused in a compiled function" in done.stderr for name in ("Summing", "SummingAlone"))
    assert "Recommender: fused in methods other than forward" in done.stderr


def test_a_module_runs_as_under_python(tmp_path):
    (tmp_path / "sitecustomize.py").write_text("greeting = 'hello'")
    (tmp_path / "stops.py").write_text(
        "import os, signal, sitecustomize, sys\n"
        "print(sitecustomize.greeting, 'torch' in sys.modules, __name__, flush=True)\n"
        "os.kill(os.getpid(), signal.SIGTERM)"
    )
    done = python("-m", "gnnops", "run", "-m", "stops", path=tmp_path)
    assert (done.returncode, done.stdout) == (-signal.SIGTERM, "hello False __main__\n"), done.stderr


def test_install_after_pyg_and_beside_a_real_package(tmp_path):
    (tmp_path / "torch_cluster.py").touch()
    code = """
import torch
from torch_geometric import nn, transforms
from torch_geometric.data import Data
from gnnops.adapters.torch import install, sparse

assert install() == install() == ["torch_scatter", "torch_sparse", "pyg_lib"]
x = torch.rand(5, 3)
data = transforms.ToSparseTensor()(Data(x=x, edge_index=nn.knn_graph(x, 2)))
assert isinstance(data.adj_t, sparse.SparseTensor) and nn.GCNConv(3, 3)(x, data.adj_t).shape == (5, 3)
nn.SplineConv(3, 3, 1, 2), nn.Node2Vec(nn.knn_graph(x, 2), 3, 3, 2)
"""
    done = python("-c", code, path=tmp_path)
    assert done.returncode == 0, done.stderr
