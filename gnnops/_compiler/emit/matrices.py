"""Finds the rows of a small matrix that one loop can take, so that a kernel's code does not grow with the matrix."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from gnnops._compiler.emit.runs import Statement


def evenly_spaced(runs: Iterable[Statement]) -> list[list[Statement]]:
    """Cuts loads or fields, in order, into groups that are equally wide and equally far apart in one array."""
    groups: list[list[Statement]] = []
    for run in runs:
        if groups and _continues(groups[-1], run):
            groups[-1].append(run)
        else:
            groups.append([run])
    return groups


def _continues(group: Sequence[Statement], run: Statement) -> bool:
    last = group[-1]
    is_alike = run.source is last.source and run.width == last.width
    return is_alike and (len(group) == 1 or run.start - last.start == _stride(group))


def _stride(group: Sequence[Statement]) -> int:
    return group[1].start - group[0].start if len(group) > 1 else 0


def layout(group: Sequence[Statement]) -> str:
    """The C++ for a group's WIDTH, ROWS and STRIDE."""
    return f"{group[0].width}, {len(group)}, {_stride(group)}"
