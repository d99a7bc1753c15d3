"""Kernel sources.

`operators/` holds each operator's arithmetic, written once against a small vocabulary (`shared.h`).
`lanes.cuh` and `traverse.cuh` give that vocabulary its meaning on a GPU; the `cpu` back end has its own pair.
"""

from pathlib import Path

FOLDER = Path(__file__).parent
