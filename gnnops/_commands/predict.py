"""Write each node's or graph's predicted class, from one checkpoint or averaged over several."""

import argparse
import csv
import io
import json
import re
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from gnnops._commands import _run_options
from gnnops._commands._data_options import add_data_arguments

_NEGATIVE_NUMBER = re.compile(r"-[0-9]+(\.[0-9]+)?")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("checkpoints", nargs="+", metavar="CHECKPOINT", help="a checkpoint, or a run's folder for its best")
    add("--data", metavar="NAME_OR_PATH", help="what to classify (default: the first checkpoint's data)")
    add_data_arguments(parser)
    add("--out", type=Path, default=Path("predictions.csv"), metavar="FILE", help="a .csv or .json file")
    add("--overwrite", action="store_true", help="replace FILE if it exists")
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
    from gnnops.training import load_checkpoint, predict
    from gnnops.training._files import atomic_write
    from gnnops.training._predict import find_checkpoints

    write = {".csv": _write_csv, ".json": _write_json}.get(args.out.suffix.lower())
    if write is None:
        raise ValueError(f"--out must end in .csv or .json, found {args.out}")
    if args.out.exists() and not args.overwrite:
        raise ValueError(f"{args.out} exists: choose another --out, or give --overwrite")
    paths = find_checkpoints(args.checkpoints)
    with atomic_write(args.out) as file:  # opened first, so that a bad path fails before the work
        source = _run_options.data_source(args, load_checkpoint(paths[0]).get("notes", {}))
        dataset = _run_options.load_source(source)
        options = {name: getattr(args, name) for name in ("samplings", "fanouts", "seed", "device")}
        probabilities, classes = predict(paths, dataset, **options)
        unit = "node" if dataset.node_ptr is None else "graph"
        own_ids = dataset.node_ids if unit == "node" else None
        ids = range(len(probabilities)) if own_ids is None else own_ids.tolist()
        write(file, unit, ids, probabilities, classes)
    return {
        "out": str(args.out),
        "rows": len(probabilities),
        "unit": unit,
        "classes": classes,
        "checkpoints": [str(path) for path in paths],
        "samplings": args.samplings,
    }


def _as_text(cell: Any) -> Any:
    """A spreadsheet runs a cell that starts like a formula, so such text gets a leading apostrophe.

    So does text that starts with an apostrophe, which keeps the change reversible.
    """
    if not isinstance(cell, str) or _NEGATIVE_NUMBER.fullmatch(cell):
        return cell
    risky = cell.lstrip().startswith(("=", "+", "-", "@")) or cell.startswith(("\t", "\r", "\n", "'"))
    return f"'{cell}" if risky else cell


def _rounded(row: np.ndarray) -> list[float]:
    return row.astype(np.float64).round(6).tolist()


def _write_csv(file: BinaryIO, unit: str, ids: Any, probabilities: np.ndarray, classes: list[str]) -> None:
    text = io.TextIOWrapper(file, encoding="utf-8", newline="", write_through=True)
    writer = csv.writer(text, quoting=csv.QUOTE_NONNUMERIC, lineterminator="\n")
    writer.writerow([unit, "prediction", *(f"p({name})" for name in classes)])
    names = [_as_text(name) for name in classes]
    for name, best, row in zip(ids, probabilities.argmax(1), probabilities):
        writer.writerow([_as_text(name), names[best], *_rounded(row)])
    text.detach()


def _write_json(file: BinaryIO, unit: str, ids: Any, probabilities: np.ndarray, classes: list[str]) -> None:
    rows = [
        {unit: name, "prediction": classes[best], "probabilities": _rounded(row)}
        for name, best, row in zip(ids, probabilities.argmax(1), probabilities)
    ]
    content = {"format": "gnnops-predictions", "version": 1, "classes": classes, "predictions": rows}
    file.write(json.dumps(content).encode())


def describe(result: dict[str, Any]) -> str:
    count = len(result["checkpoints"])
    source = result["checkpoints"][0] if count == 1 else f"the mean of {count} checkpoints"
    draws = f", over {result['samplings']} samplings" if result["samplings"] > 1 else ""
    return f"wrote predictions for {result['rows']:,} {result['unit']}s to {result['out']}, from {source}{draws}"
