"""Measure time and memory beside the installed peers."""

import argparse
import datetime
import json
import math
import os
import platform
import time
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

from gnnops._arrays.dtypes import FLOATS
from gnnops._bench import chart, machine, plans, report, targets
from gnnops._bench.cases import COMPARISONS, MODELS, PEERS, WORKS, Case
from gnnops._bench.inputs import shapes
from gnnops._bench.timing.supervisor import INTERRUPTED, supervise
from gnnops._bench.timing.worker import Job
from gnnops._commands._data_options import _size, add_data_arguments, given_data_options, load_from_arguments
from gnnops.data import Dataset, load

_MODELS = tuple(dict.fromkeys(model for models in MODELS.values() for model in models))
_CHOICES = ("work", "width", "heads", "model", "passes", "dtype", "arrays", "compare", "peers")
_SETTINGS = ("device", "threads", "seconds", "limit", "memory", "seed")
_GPU_LIMIT = 280.0  # seconds; with start-up and the report, five minutes


def _typed(kind: type, least: float, expected: str, most: float = math.inf) -> Callable[[str], Any]:
    def parse(text: str) -> Any:
        try:
            if least <= (value := kind(text)) < most:
                return value
        except ValueError:
            pass
        raise argparse.ArgumentTypeError(f"expected {expected}, found {text!r}")

    return parse


_count = _typed(int, 1, "a whole number from 1 to 4096", 4097)


def _heads(text: str) -> tuple[int, int]:
    if text.count("x") != 1:
        raise argparse.ArgumentTypeError(f"expected heads and their width, such as 8x8, found {text!r}")
    heads, width = map(_count, text.split("x"))
    return heads, width


def _several(parse: Callable[[str], Any]) -> dict[str, Any]:
    return {
        "type": lambda text: [parse(part) for part in text.split(",")],
        "action": "extend",
        "metavar": "LIST",
    }


def _among(names: Iterable[str], remark: str = "") -> dict[str, Any]:
    def parse(text: str) -> str:
        if text not in names:
            raise argparse.ArgumentTypeError(f"expected some of {', '.join(names)}; found {text!r}")
        return text

    return _several(parse) | {"help": ", ".join(names) + remark}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the command's arguments."""
    add = parser.add_argument_group("what to time (a LIST has commas; with no choice, a tour of it all)").add_argument
    add("--work", **_among(WORKS))
    add(
        "--graph",
        nargs="+",
        action="extend",
        help=f"files, known names, or {', '.join(shapes.SHAPES)}[:EDGES]",
    )
    add("--width", help="of spmm, max, sddmm, message, rgcn and call (default 64)", **_several(_count))
    add("--heads", help="of attention, such as 8x8 or 4x32", **_several(_heads))
    add("--model", **_among(_MODELS, ": of a training step or a message; docs/benchmark.md says which"))
    add("--passes", **_among(("forward", "backward"), " (which includes forward)"))
    add("--dtype", **_among(FLOATS))
    add("--arrays", choices=["torch", "numpy", "cupy", "jax"], help="what gnnops is given")
    add("--peers", **_among((*PEERS, "none")))
    add("--compare", choices=COMPARISONS, help="what gnnops is set beside (default: peers)")
    add("--targets", metavar="FOLDER", help="run the project's targets on the graphs in this data folder")
    add("--only", **_among(targets.NAMES, ": of the targets"))
    add = parser.add_argument_group("how").add_argument
    add("--device", help="cpu, cuda or cuda:N (default: a GPU if there is one)")
    add("--threads", type=_count, metavar="N", help="for every contender (default: the physical cores)")
    add("--seconds", type=_typed(float, 0, "seconds, 0 or more"), help="of rounds for each case (default 1)")
    add("--limit", type=_typed(float, 1e-3, "seconds above 0"), metavar="SECONDS", help="for the whole run")
    add(
        "--memory",
        type=_size,
        metavar="SIZE",
        help="that a case may use on the CPU (default: 70%% of the free)",
    )
    add(
        "--seed",
        type=_typed(int, 0, "a whole number from 0 to 2^32 - 1", 2**32),
        metavar="N",
        help="(default 0)",
    )
    add = parser.add_argument_group("output").add_argument
    add("--out", metavar="FILE", help="write the result as JSON")
    add("--markdown", metavar="FILE", help="write the tables as Markdown")
    add("--chart", metavar="FILE", help=f"draw a chart: {', '.join(chart.FORMATS)}")
    add("--load", metavar="FILE", help="show a stored result, and measure nothing")
    add_data_arguments(parser)


def _refuse(args: argparse.Namespace, names: Iterable[str], reason: str) -> None:
    given = [name for name in names if getattr(args, name) is not None] + list(given_data_options(args))
    if given:
        raise ValueError(f"--{'data-path' if given[0] == 'root' else given[0].replace('_', '-')} {reason}")


def _check_outputs(args: argparse.Namespace) -> None:
    taken = [Path(args.load).resolve()] if args.load else []
    taken += [Path(graph).resolve() for graph in args.graph or ()]
    for flag in ("out", "markdown", "chart"):
        if (name := getattr(args, flag)) is not None:
            path = Path(name).resolve()
            if path.is_dir() or not os.access(path if path.exists() else path.parent, os.W_OK):
                raise ValueError(f"--{flag} is {name!r}; expected a file in a folder that exists and is writable")
            if path in taken:
                raise ValueError(f"--{flag} is {name!r}, which another flag names too; expected its own file")
            taken.append(path)
    if args.chart:
        chart.check(args.chart)


def _target_cases(args: argparse.Namespace, here: machine.Machine) -> tuple[list[str], list[Case], dict[str, Dataset]]:
    _refuse(args, ("graph", *_CHOICES), "cannot change the targets; choose among them with --only")
    possible = [name for name in targets.NAMES if not (here.gpu and name in targets.CPU_ONLY)]
    for name in set(args.only or ()) - set(possible):
        raise ValueError(f"--only has {name}, which is a target for the CPU; add --device cpu")
    if not Path(args.targets).is_dir():
        raise ValueError(f"--targets is {args.targets!r}; expected a folder with graphs/, planetoid/, triples/ and tu/")
    names = [name for name in possible if name in (args.only or possible)]
    cases = targets.cases(names, here)
    needed = [name for name in targets.FILES if any(case.graph == name for case in cases)]
    return (
        names,
        cases,
        {
            name: load(Path(args.targets) / targets.FILES[name], undirected=name not in targets.DIRECTED)
            for name in needed
        },
    )


def _chosen_cases(args: argparse.Namespace, here: machine.Machine) -> tuple[list[Case], dict[str, Dataset]]:
    graphs, datasets = [], {}
    for text in dict.fromkeys(args.graph or ()):
        if not os.path.exists(text) and (shape := shapes.parse(text)):
            graphs.append(shapes.label(shape[0], shape[1]) if shape[1] else plans.sized(shape[0], here))
            continue
        data = load_from_arguments(text, args)
        if not data.num_edges:
            raise ValueError(f"{text} has no edges, so there is nothing to time")
        ambiguous = data.name in datasets or data.name.partition(":")[0] in shapes.SHAPES
        graphs.append(os.path.abspath(text) if ambiguous else data.name)
        datasets[graphs[-1]] = data
    if not datasets:
        _refuse(args, (), "says how to read a graph, but --graph names no file")
    choices = {name: getattr(args, name) for name in _CHOICES}
    if "none" in (args.peers or ()):
        if len(args.peers) > 1:
            raise ValueError("--peers has none beside other names; expected none alone")
        choices["peers"] = []
    elif args.peers:
        choices["peers"] = list(dict.fromkeys(args.peers))
    if not graphs and all(value is None for value in choices.values()):
        return plans.default(here), {}
    return plans.chosen(here, graphs, datasets, **choices), datasets


def _measure(args: argparse.Namespace) -> dict[str, Any]:
    start, here = time.monotonic(), machine.find(args.device, args.threads, args.memory)
    if args.targets is not None:
        names, cases, datasets = _target_cases(args, here)
    elif args.only:
        raise ValueError("--only chooses among the targets, so it needs --targets; --work chooses work")
    else:
        names, (cases, datasets) = [], _chosen_cases(args, here)
    tour = not names and cases == plans.default(here)
    limit = args.limit or (_GPU_LIMIT if tour and here.gpu else None)
    job = Job(cases, datasets, here, 1.0 if args.seconds is None else args.seconds, args.seed or 0)
    rows, found = supervise(job, limit)
    failed = [row for row in rows if row["status"] in ("wrong", "failed")]
    return {
        "format": report.FORMAT,
        "version": report.VERSION,
        "date": datetime.datetime.now(datetime.UTC).isoformat(timespec="seconds"),
        "machine": {
            **{name: getattr(here, name) for name in ("device", "name", "threads", "memory")},
            "processor": machine.processor(),
            "system": f"{platform.system()} {platform.machine()}",
            **found,
        },
        "versions": machine.versions(),
        "settings": {"seconds": job.seconds, "limit": limit, "seed": job.seed},
        "elapsed_seconds": time.monotonic() - start,
        "rows": rows,
        "targets": targets.summary(names, rows, here.gpu),
        "failed": sum(row["contender"].startswith("gnnops") or row["compare"] != "peers" for row in failed),
        "interrupted": any(row["detail"] == INTERRUPTED for row in rows),
    }


def run(args: argparse.Namespace) -> dict[str, Any]:
    """Measures, or reads a stored result, and writes the files asked for."""
    _check_outputs(args)
    if args.load is not None:
        _refuse(args, ("graph", "targets", "only", *_CHOICES, *_SETTINGS), "has no use with --load")
    if args.memory == 0:
        raise ValueError("--memory is 0; expected a size such as 8G")
    result = _measure(args) if args.load is None else report.read(args.load)
    if args.out:
        Path(args.out).write_text(json.dumps(result, indent=1) + "\n", encoding="utf-8")
    if args.markdown:
        Path(args.markdown).write_text(report.markdown(result), encoding="utf-8")
    if args.chart and args.load is None and not chart.bars(result["rows"]):  # the table is still worth having
        print("note: no chart was drawn, as no case timed both gnnops and another contender")
    elif args.chart:
        chart.draw(result, args.chart)
    return result


def describe(result: dict[str, Any]) -> str:
    """The result as aligned tables."""
    return report.text(result)
