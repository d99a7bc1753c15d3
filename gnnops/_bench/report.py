"""A result as stored JSON, and as a table in text or Markdown."""

import json
import re
from pathlib import Path
from typing import Any

from gnnops._bench.cases import CALLS, Case, blank_row, by_case

FORMAT, VERSION = "gnnops-bench", 1
Row = dict[str, Any]


def read(path: str) -> dict[str, Any]:
    """A stored result. Raises `ValueError` unless it is one."""
    try:
        result = json.loads(Path(path).read_text(encoding="utf-8"))
    except ValueError as error:
        raise ValueError(f"{path} is not JSON ({error}); expected what --out or --json wrote") from None
    if not isinstance(result, dict) or result.get("format") != FORMAT:
        raise ValueError(f"{path} is not a benchmark result; expected what --out or --json wrote")
    if result.get("version") != VERSION:
        raise ValueError(f"{path} has version {result.get('version')!r}; this gnnops reads version {VERSION}")
    try:
        keys = blank_row(Case("", ""), "").keys()
        result["rows"] = [{key: row[key] for key in keys} for row in result["rows"]]
        text(result)
    except (KeyError, TypeError, ValueError, AttributeError) as error:
        raise ValueError(f"{path} is a damaged benchmark result ({error!r})") from None
    return result


def printable(value: Any) -> str:
    """Names come from the user's files, and must not reach a terminal as escape sequences."""
    return str(value) if str(value).isprintable() else repr(value)


def number(value: float) -> str:
    return f"{value:,.0f}" if value >= 99.5 else f"{value:.1f}" if value >= 9.995 else f"{value:.2f}"


def _time(seconds: float) -> str:
    unit, size = next(((u, s) for u, s in (("s", 1), ("ms", 1e-3)) if seconds >= s), ("us", 1e-6))
    return f"{number(seconds / size)} {unit}"


def _work(row: Row) -> str:
    size = f"{row['heads']}x{row['width']}" if row["heads"] else row["width"] or row["model"]
    words = [
        row["work"],
        row["work"] in ("message", *CALLS) and row["model"],
        size,
        row["backward"] and "+backward",
        row["dtype"] != "float32" and row["dtype"],
    ]
    return " ".join(str(word) for word in [*words, row["arrays"] == "jax" and "in JAX"] if word)


def hardware(result: dict[str, Any]) -> str:
    machine = result["machine"]
    threads = f", {machine['threads']} thread{'s' * (machine['threads'] != 1)}"
    return printable(machine["name"] + (threads if machine["device"] == "cpu" else ""))


def _heading(result: dict[str, Any]) -> list[str]:
    machine, first = result["machine"], hardware(result)
    if machine["bandwidth"]:
        first += f", {machine['backend']} back end, copy bandwidth {number(machine['bandwidth'] / 1e9)} GB/s"
    return [first, ", ".join(f"{name} {version}" for name, version in result["versions"].items())]


def _rows(result: dict[str, Any]) -> list[list[str]]:
    lines = [["work", "graph", "contender", "time", "spread", "ratio", "peak MiB", "bandwidth", "compile"]]
    for group in by_case(result["rows"]):
        for row in group:
            cells = [_work(row), row["graph"]] if row is group[0] else ["", ""]
            cells.append(row["contender"] + (f" ({row['variant']})" if row["variant"] and row["seconds"] else ""))
            if row["status"] != "ok":
                lines.append([*cells, row["status"], *[""] * 5])
                continue
            cells += [
                _time(row["seconds"]) + "*" * (row["timing"] == "replay"),
                f"{(row['seconds_high'] - row['seconds_low']) / row['seconds']:.0%}",
                "" if row["ratio"] is None or row is group[0] else number(row["ratio"]),
                "" if row["peak_bytes"] is None else f"{row['peak_bytes'] / 2**20:,.1f}",
                "" if row["bandwidth_share"] is None else f"{row['bandwidth_share']:.1%}",
                f"{row['compile_seconds']:.1f} s" if row["compile_seconds"] >= 0.05 else "",
            ]
            lines.append(cells)
    return lines


def _notes(result: dict[str, Any]) -> list[str]:
    notes = ["ratio: times as long as the case's first contender. spread: interquartile range of the rounds."]
    if any(row["timing"] == "replay" for row in result["rows"]):
        notes.append("A starred time is that of a replayed CUDA graph.")
    for row in result["rows"]:
        if row["status"] == "skipped":
            notes.append(f"skipped: {row['detail']}")
        elif row["detail"]:
            notes.append(f"{row['contender']}, {_work(row)} on {row['graph']}: {row['detail']}")
    return list(dict.fromkeys(notes))


def _targets(result: dict[str, Any]) -> list[list[str]]:
    lines = [["target", "ratio of", "over the cases", "goal", "measured", "range", "met"]]
    for line in result["targets"]:
        bound, measured, cases = line["bound"], line["measured"], line["cases"]
        verdict = {True: "yes", False: "NO", None: "" if bound is None and measured else "unknown"}[line["met"]]
        over = line["statistic"] + " of " + (f"{cases}" if measured == cases else f"{measured} out of {cases}")
        lines.append(
            [
                line["target"],
                line["title"],
                over if cases > 1 else "",
                "" if bound is None else f"{'<=' if line['statistic'] == 'most' else '>='} {bound:g}",
                number(line["ratio"]) if measured else "none",
                f"{number(line['least'])} to {number(line['most'])}" if measured > 1 else "",
                verdict,
            ]
        )
    return lines


_NAMES = 3  # columns of words, before those of figures


def _aligned(lines: list[list[str]]) -> str:
    lines = [[printable(cell) for cell in line] for line in lines]
    widths = [max(map(len, column)) for column in zip(*lines)]
    padded = (
        [(str.ljust if n < _NAMES else str.rjust)(cell, widths[n]) for n, cell in enumerate(line)] for line in lines
    )
    return "\n".join("  ".join(line).rstrip() for line in padded)


def text(result: dict[str, Any]) -> str:
    parts = ["\n".join(map(printable, _heading(result))), _aligned(_rows(result))]
    parts.append("\n".join(map(printable, _notes(result))))
    return "\n\n".join(parts + ([_aligned(_targets(result))] if result["targets"] else []))


def _escaped(cell: str) -> str:
    return re.sub(r"[\\`*\[\]|&~$]|<(?!=)|(?<![^\W_])_|_(?![^\W_])", r"\\\g<0>", printable(cell))


def _piped(lines: list[list[str]]) -> str:
    header, *body = ([_escaped(cell) for cell in line] for line in lines)
    rule = ["---"] * _NAMES + ["--:"] * (len(header) - _NAMES)
    return "\n".join(f"| {' | '.join(line)} |" for line in (header, rule, *body))


def markdown(result: dict[str, Any]) -> str:
    parts = [
        _escaped("; ".join(_heading(result))),
        *([_piped(_targets(result))] if result["targets"] else []),
    ]
    parts += [_piped(_rows(result)), "\n".join(f"- {_escaped(note)}" for note in _notes(result))]
    return "\n\n".join(parts) + "\n"
