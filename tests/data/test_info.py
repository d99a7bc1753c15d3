"""`gnnops info`, and the data options that all commands share."""

import argparse
import inspect
import json
import subprocess
import sys

import pytest

from gnnops._commands import _data_options, info
from gnnops.data import load
from tests.data.helpers import edges, write


def parse(*arguments):
    parser = argparse.ArgumentParser()
    info.add_arguments(parser)
    return parser.parse_args(list(map(str, arguments)))


def bare_command(*arguments):
    """Run the command where none of the extras can be imported."""
    code = """
import runpy, sys

class Absent:
    def find_spec(name, *_):
        if name in ("pandas", "networkx", "torch", "jax"):
            raise ModuleNotFoundError(f"No module named {name!r}", name=name)

sys.meta_path.insert(0, Absent)
runpy.run_module("gnnops", run_name="__main__")
"""
    return subprocess.run([sys.executable, "-c", code, *map(str, arguments)], capture_output=True, text=True)


def test_summary(tmp_path):
    graph = write(tmp_path, "g.csv", "Calls\nfrom,to\na,b\na,b\nc,b\nc,c\n")
    labels = write(tmp_path, "l.csv", "id,y\na,x\nb,\x1b[2J\nd,x\n")
    result = info.run(parse(graph, "--labels", labels, "--encoding", "utf-8"))
    expected = {"num_nodes": 4, "num_edges": 4, "max_in_degree": 3, "max_out_degree": 2, "self_loops": 1}
    expected |= {"repeated_edges": 1, "isolated_nodes": 1, "symmetric": False, "num_labelled": 3}
    assert json.loads(json.dumps(result)).items() >= expected.items()
    text = info.describe(result)
    assert "max in degree     3" in text
    assert "skipped as a title" in text
    assert "\x1b" not in text
    assert info.run(parse(graph, "--undirected")).items() >= {"num_edges": 5, "symmetric": True}.items()


def test_without_a_path_it_describes_the_machine():
    result = info.run(parse())
    assert result["backend"] in ("cuda", "cpu", "reference")
    assert len(info.describe(result).splitlines()) == len(result)
    with pytest.raises(ValueError, match="--undirected"):
        info.run(parse("--undirected"))


def test_every_option_of_load_is_on_the_command_line():
    options = set(inspect.signature(load).parameters) - {"name_or_path", "root"}
    assert set(vars(parse())) == options | {"path", "data_path"}


def test_options_reach_the_reader_and_notes_reach_the_user(tmp_path, capsys):
    write(tmp_path, "g.txt", "9 9 9\nTitle\n1:2:3\n4:5:6\n")
    arguments = ["--skip-rows", 1, "--separator", ":", "--no-header", "--columns", "3,1", "--max-bytes", "1K"]
    args = parse("--data_path", tmp_path, *arguments)
    assert args.max_bytes == 1024
    assert edges(_data_options.load_from_arguments("g.txt", args)) == [(3, 1), (6, 4)]
    assert capsys.readouterr() == ("", "note: line 2 of g.txt was skipped as a title: 'Title'\n")


def test_a_bare_install_reads_files_and_says_what_karate_needs(tmp_path):
    done = bare_command("info", write(tmp_path, "g.csv", "from;to\nann;bob\n"), "--json")
    assert (done.returncode, json.loads(done.stdout)["num_edges"]) == (0, 1)
    done = bare_command("info", "karate")
    assert (done.returncode, done.stdout) == (2, "")
    assert "pip install networkx" in done.stderr


def test_a_broken_file_exits_2_with_its_line(tmp_path):
    done = bare_command("info", write(tmp_path, "g.csv", "0,1\n1,2\n2,x\n"))
    assert (done.returncode, len(done.stderr.splitlines())) == (2, 1)
    assert "g.csv, line 3" in done.stderr
