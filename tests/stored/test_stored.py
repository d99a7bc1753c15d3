"""What each release stored still loads and computes the same. `write.py` wrote most of the files."""

import io
import pickle
import pickletools
import re
import subprocess
import sys
from pathlib import Path

import pytest
import torch
import torch_geometric.nn as pyg
from torch.testing import assert_close

from gnnops.adapters.torch import accelerate, describe, restore
from tests.layers.support import deterministic
from tests.stored import write

FOLDER = Path(__file__).parent
every_release = pytest.mark.parametrize("release", ["5e1bf50", "365da03"])
pytestmark = [pytest.mark.usefixtures("reference_backend"), pytest.mark.filterwarnings("ignore:TypedStorage")]


def results_of(release):
    saved = torch.load(FOLDER / release / "results.pt")
    return saved["given"], saved["expected"]


def assert_same(found, expected):
    assert_close(found, expected, rtol=1e-4, atol=1e-5)


@every_release
@pytest.mark.parametrize("again", [False, True], ids=["as stored", "stored again"])
def test_whole_models(release, again):
    saved, (given, expected) = torch.load(FOLDER / release / "models.pt", weights_only=False), results_of(release)
    saved = pickle.loads(pickle.dumps(saved)) if again else saved
    for name, (layer, names) in saved["layers"].items():
        arguments = given | {"edge_index": given["edge_index"].flip(0)} if "cached" in name else given
        arguments = [arguments[key] for key in ("x", "edge_index", *names)]
        with deterministic():
            assert_same(write.outcome(layer, *arguments), expected[name])
            assert all(row.fused for row in describe(layer, *arguments).rows)
        assert_same(write.outcome(restore(layer), *arguments), expected[name])
    assert saved["lazy"](given["x"], given["edge_index"]).shape == given["x"].shape


@every_release
def test_more_accelerated_layers(release):
    saved = torch.load(FOLDER / release / "accelerated.pt", weights_only=False)
    layers, x = saved["layers"], saved["x"]
    assert type(layers["GATConv"]) is not pyg.GATConv
    for change in (lambda model: model, accelerate, restore):
        for name, layer in change(layers).items():
            index = saved["edge_index"].flip(0) if name == "cached" else saved["edge_index"]
            found = layer(x, index, *([saved["edge_attr"]] if name == "GINEConv" else []))
            assert_close(found, saved["results"][name])


@pytest.mark.parametrize("path", sorted(FOLDER.glob("*/*.package")), ids=lambda path: f"{path.parent.name} {path.stem}")
def test_packages(path):
    layer, (given, expected) = (
        torch.package.PackageImporter(path).load_pickle("models", "layer.pkl"),
        results_of(path.parent.name),
    )
    assert_same(write.outcome(layer, given["x"], given["edge_index"]), expected[path.stem.replace("_", " ")])
    stored_class = type(layer)
    assert type(restore(layer)) is not stored_class


@pytest.mark.parametrize("path", sorted(FOLDER.glob("*/*.pt2")), ids=lambda path: f"{path.parent.name} {path.stem}")
def test_exported_programs(path):
    program, (given, expected) = torch.export.load(path), results_of(path.parent.name)
    assert_same(write.outcome(program.module(), *given.values()), expected[path.stem])


def test_old_names_are_found_before_gnnops_is_imported():
    program = "import sys, torch; print(len(torch.load(sys.argv[1], weights_only=False)['layers']))"
    done = subprocess.run(
        [sys.executable, "-c", program, FOLDER / "5e1bf50" / "models.pt"], capture_output=True, text=True
    )
    assert done.stdout == "20\n", done.stderr


def test_new_files_name_nothing_private():
    saved = torch.load(FOLDER / "365da03" / "models.pt", weights_only=False)
    names = [value for _, value, _ in pickletools.genops(pickle.dumps(saved)) if isinstance(value, str)]
    modules = {name for name in names if name.startswith("gnnops")}
    assert modules == {"gnnops.stored", "gnnops.adapters.torch.nn", "gnnops.adapters.torch.fusegnn"}
    given, _ = results_of("365da03")
    program = torch.export.export(write.Operators(given["edge_index"]), tuple(given.values()))
    torch.export.save(program, file := io.BytesIO())
    assert b"Reduce" in file.getvalue() and not re.search(rb"gnnops[\w.]*\._", file.getvalue())
