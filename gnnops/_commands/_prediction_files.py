"""The files that `predict` writes. Users' text in them stays text in a spreadsheet."""

import csv
import io
import json
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, BinaryIO, NamedTuple

import numpy as np

_NEGATIVE_NUMBER = re.compile(r"-[0-9]+(\.[0-9]+)?")


class Output(NamedTuple):
    """A row for each example: its `keys` say which it is, and `values` has its numbers."""

    kind: str  # a task, or "embeddings"
    keys: Mapping[str, Sequence[Any]]
    values: np.ndarray
    names: list[str]  # of the columns of `values`


def _as_text(cell: Any) -> Any:
    """A spreadsheet runs a cell that starts like a formula, so such text gets a leading apostrophe.

    So does text that starts with an apostrophe, which keeps the change reversible.
    """
    if not isinstance(cell, str) or _NEGATIVE_NUMBER.fullmatch(cell):
        return cell
    risky = cell.lstrip().startswith(("=", "+", "-", "@")) or cell.startswith(("\t", "\r", "\n", "'"))
    return f"'{cell}" if risky else cell


def _rows(output: Output) -> Iterator[tuple[Iterable[Any], Any, list[float]]]:
    """Yields each example's keys, its predicted class or labels (or else None), and its rounded numbers."""
    for keys, row in zip(zip(*output.keys.values()), output.values):
        if output.kind == "classify":
            yield keys, output.names[row.argmax()], row.astype(np.float64).round(6).tolist()
        elif output.kind == "multilabel":
            labels = [output.names[k] for k in np.flatnonzero(row > 0.5)]
            yield keys, labels, row.astype(np.float64).round(6).tolist()
        else:  # these have any scale, and targets such as Unix times need more digits than a float32 has
            digits = 15 if row.dtype == np.float64 else 9
            yield keys, None, [float(f"{value:.{digits}g}") for value in row.tolist()]


def _titles(output: Output) -> list[str]:
    if output.kind in ("classify", "multilabel"):
        return ["prediction", *(f"p({name})" for name in output.names)]
    if output.kind == "regress":
        return [f"prediction({name})" for name in output.names] if len(output.names) > 1 else ["prediction"]
    return output.names


def write_csv(file: BinaryIO, output: Output) -> None:
    text = io.TextIOWrapper(file, encoding="utf-8", newline="", write_through=True)
    writer = csv.writer(text, quoting=csv.QUOTE_NONNUMERIC, lineterminator="\n")
    writer.writerow([*output.keys, *_titles(output)])
    for keys, named, numbers in _rows(output):
        words = [] if named is None else ["|".join(named) if isinstance(named, list) else named]
        writer.writerow([*map(_as_text, [*keys, *words]), *numbers])
    text.detach()


def write_json(file: BinaryIO, output: Output) -> None:
    rows = []
    for keys, named, numbers in _rows(output):
        row = dict(zip(output.keys, keys))
        if output.kind == "link":
            row["score"] = numbers[0]
        elif output.kind == "regress":
            row["prediction"] = numbers if len(numbers) > 1 else numbers[0]
        else:
            row |= {"prediction": named, "probabilities": numbers}
        rows.append(row)
    # Version 1 holds classes and nothing else. They are still written so, for the programs that read it.
    version = {"version": 1} if output.kind == "classify" else {"version": 2, "task": output.kind}
    names = {} if output.kind == "link" else {"targets" if output.kind == "regress" else "classes": output.names}
    file.write(json.dumps({"format": "gnnops-predictions", **version, **names, "predictions": rows}).encode())


def write_npy(file: BinaryIO, output: Output) -> None:
    np.save(file, output.values)
