"""What fills a slot of a message's plan at each call."""

from __future__ import annotations

from typing import NamedTuple


class Argument(NamedTuple):
    """An argument, as numbers."""

    position: int


class Index(NamedTuple):
    """An argument that picks a table's row for each edge. Without a position, it is the graph's edge types."""

    position: int | None = None


class Seed(NamedTuple):
    """An argument, or a fixed value. With neither, each call draws one."""

    position: int | None = None
    value: int | None = None


Feed = Argument | Index | Seed
