"""Write predictions or embeddings, from one checkpoint or averaged over several."""

import argparse
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from gnnops._commands import _run_options
from gnnops._commands._data_options import add_data_arguments
from gnnops._commands._prediction_files import Output, write_csv, write_json, write_npy

if TYPE_CHECKING:
    from gnnops.data import Dataset

_WRITERS = {"out": {".csv": write_csv, ".json": write_json}, "embeddings": {".csv": write_csv, ".npy": write_npy}}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("checkpoints", nargs="+", metavar="CHECKPOINT", help="a checkpoint, or a run's folder for its best")
    add("--data", metavar="NAME_OR_PATH", help="what to predict on (default: the first checkpoint's data)")
    add_data_arguments(parser)
    add("--out", type=Path, metavar="FILE", help="a .csv or .json file (default: predictions.csv)")
    add("--embeddings", type=Path, metavar="FILE", help="write the last hidden vectors to a .csv or .npy file")
    add("--overwrite", action="store_true", help="replace FILE if it exists")
    add("--pairs", metavar="FILE", help="for links: score the pairs in this edge list")
    add("--top", type=int, metavar="K", help="for links: list each node's K best new links (default: 10)")
    add("--allow-unseen", action="store_true", help="go on if the model knows none of a feature's categories")
    add("--samplings", type=int, default=1, metavar="N", help="average over N draws of the neighbours")
    add(
        "--fanouts",
        type=_run_options.fanouts,
        metavar="25,10",
        help="edges kept per node at each hop, or all",
    )
    add("--seed", type=int, default=0, metavar="N", help="seeds the draws")
    add("--device", help="cpu, cuda or cuda:N (default: a GPU if there is one)")


def run(args: argparse.Namespace) -> dict[str, Any]:
    from gnnops.training import load_checkpoint
    from gnnops.training._files import atomic_write
    from gnnops.training._notes import kept_notes
    from gnnops.training._run.predict import find_checkpoints

    if args.out is None and (args.embeddings is None or args.pairs is not None or args.top is not None):
        args.out = Path("predictions.csv")
    writers = _writers(args)
    paths = find_checkpoints(args.checkpoints)
    saved = load_checkpoint(paths[0])
    task = saved["settings"]["task"]
    _check_options(args, task)
    readings = _Readings(args, saved)
    with kept_notes() as warned:
        outputs = _outputs(args, paths, readings, task)
    for flag, output in outputs.items():
        with atomic_write(getattr(args, flag)) as file:
            writers[flag](file, output)
    first = next(iter(outputs.values()))
    return {
        "out": args.out and str(args.out),
        "embeddings": args.embeddings and str(args.embeddings),
        "task": task,
        "rows": len(first.values),
        "unit": "link" if first.kind == "link" else "node" if readings.first.node_ptr is None else "graph",
        "classes": saved["data"]["classes"],
        "checkpoints": [str(path) for path in paths],
        "samplings": args.samplings,
        "notes": [*readings.first.notes, *warned],
    }


class _Readings:
    """The data as each checkpoint reads it. Those that read it alike share one copy."""

    def __init__(self, args: argparse.Namespace, first: dict[str, Any]) -> None:
        self._args, self._saved = args, first
        how = _run_options.data_source(args, first), _run_options.reading_of(first)
        self.first = _run_options.load_source(*how)
        self._loaded = [(how, self.first)]

    def __call__(self, saved: dict[str, Any]) -> "Dataset":
        how = _run_options.member_source(self._args, self._saved, saved), _run_options.reading_of(saved)
        dataset = next((dataset for other, dataset in self._loaded if other == how), None)
        if dataset is None:
            dataset = _run_options.load_source(*how)
            self._loaded.append((how, dataset))
            if _keys(dataset) != _keys(self.first):
                raise ValueError(f"the checkpoints find different nodes in {dataset.name}, so they cannot be averaged")
        return dataset


def _outputs(args: argparse.Namespace, paths: list[Path], readings: _Readings, task: str) -> dict[str, Output]:
    from gnnops.training import embed, predict
    from gnnops.training._notes import note

    options = {name: getattr(args, name) for name in ("samplings", "fanouts", "seed", "device", "allow_unseen")}
    dataset, outputs = readings.first, {}
    if args.out and task == "link":
        outputs["out"] = _links(args, paths, dataset)
    elif args.out:
        outputs["out"] = Output(task, _keys(dataset), *predict(paths, readings, **options))
    if args.embeddings:
        if len(paths) > 1:
            note(f"embeddings cannot be averaged, so they are those of {paths[0]}")
        vectors = embed(paths[0], dataset, **options)
        names = [f"e{k}" for k in range(vectors.shape[1])]
        outputs["embeddings"] = Output("embeddings", _keys(dataset), vectors, names)
    return outputs


def _writers(args: argparse.Namespace) -> dict[str, Callable[..., None]]:
    """The writer of each file that is asked for. A bad path fails here, before the work."""
    from gnnops.training._files import check_writable

    writers = {}
    for flag, by_suffix in _WRITERS.items():
        if (path := getattr(args, flag)) is not None:
            if path.suffix.lower() not in by_suffix:
                raise ValueError(f"--{flag} must end in {' or '.join(by_suffix)}, found {path}")
            if path.exists() and not args.overwrite:
                raise ValueError(f"{path} exists: choose another --{flag}, or give --overwrite")
            check_writable(path)
            writers[flag] = by_suffix[path.suffix.lower()]
    if len(writers) == 2 and args.out.resolve() == args.embeddings.resolve():
        raise ValueError(f"--out and --embeddings both name {args.out}")
    return writers


def _check_options(args: argparse.Namespace, task: str) -> None:
    if task != "link" and (args.pairs is not None or args.top is not None):
        raise ValueError(f"--pairs and --top need a model of links, and this one's task is {task}")
    if args.pairs is not None and args.top is not None:
        raise ValueError("give --pairs or --top, not both")
    if task == "link" and (args.samplings, args.seed, args.fanouts) != (1, 0, None):
        raise ValueError("--samplings, --seed and --fanouts cannot be used here: a model of links samples nothing")


def _ids(dataset: "Dataset", nodes: np.ndarray) -> list[Any]:
    return (nodes if dataset.node_ids is None else dataset.node_ids[nodes]).tolist()


def _keys(dataset: "Dataset") -> dict[str, Any]:
    """The user's name for every node, or for every graph."""
    if dataset.node_ptr is not None:
        return {"graph": range(dataset.num_graphs) if dataset.graph_ids is None else dataset.graph_ids.tolist()}
    keys = {"node": _ids(dataset, np.arange(dataset.num_nodes))}
    if (left := dataset.num_left) is not None:  # an id alone could mean either side
        first, second = dataset.side_names or ("source", "target")
        keys["side"] = [first] * left + [second] * (dataset.num_nodes - left)
    return keys


def _links(args: argparse.Namespace, paths: list[Path], dataset: "Dataset") -> Output:
    from gnnops._commands._pairs import read_pairs
    from gnnops.training import best_links, score_links

    options = {"device": args.device, "allow_unseen": args.allow_unseen}
    if args.pairs is None:
        top = 10 if args.top is None else args.top
        src, dst, types, scores = best_links(paths, dataset, top, **options)
    else:
        src, dst, types = read_pairs(args.pairs, dataset)
        scores = score_links(paths, dataset, src, dst, types, **options)
    keys = {"source": _ids(dataset, src), "target": _ids(dataset, dst)}
    if types is not None:
        keys["type"] = [dataset.type_names[t] for t in types] if dataset.type_names else types.tolist()
    return Output("link", keys, scores[:, None], ["score"])


def describe(result: dict[str, Any]) -> str:
    count = len(result["checkpoints"])
    source = result["checkpoints"][0] if count == 1 else f"the mean of {count} checkpoints"
    draws = f", over {result['samplings']} samplings" if result["samplings"] > 1 else ""
    rows, lines = f"{result['rows']:,} {result['unit']}s", []
    if result["out"]:
        lines.append(f"wrote predictions for {rows} to {result['out']}, from {source}{draws}")
    if result["embeddings"]:
        lines.append(f"wrote embeddings to {result['embeddings']}, from {result['checkpoints'][0]}{draws}")
    return "\n".join(lines)
