"""One matrix for each run of rows, as one batched product: every run is padded to whole tiles of equal height."""

from __future__ import annotations

from typing import NamedTuple

from gnnops._arrays.arrays import Array
from gnnops._operators.base import Library
from gnnops._operators.reduce import SUM
from gnnops._runtime import checks
from gnnops._structure.structure import Structure

#: Taller tiles would leave a GPU too few products to fill it.
_TALLEST = 1024


class Tiles(NamedTuple):
    height: int
    #: An edge from each tile's run to the tile. It copies the matrices, and sums their gradients repeatably.
    runs: Structure

    @property
    def num_rows(self) -> int:
        return self.height * self.runs.num_dst


def _height(entries: int, runs: int) -> int:
    """A quarter to a half of the mean run, up to `_TALLEST`.

    Taller tiles need more padding, which adds at most half to the rows. Shorter ones need more copies of the
    matrices, one for each tile.
    """
    height = 1
    while height < _TALLEST and 0 < 4 * height * runs <= entries:
        height *= 2
    return height


def running_total(xp: Library, counts: Array) -> Array:
    """0, and then the sum up to each count, as int32."""
    return xp.concat([xp.full((1,), 0, "int32"), xp.astype(xp.astype(counts, "int32").cumsum(0), "int32")])


def lay_out(xp: Library, lengths: Array, entries: int, exact: bool) -> tuple[Tiles, Array]:
    """The tiles for runs of these lengths, which sum to at most `entries`; and the first row of each run.

    With `exact`, the number of tiles is read from the device. Otherwise there are enough for any lengths.
    """
    runs = lengths.shape[0]
    height = _height(entries, runs)
    first_tile = running_total(xp, (lengths + (height - 1)) // height)
    count = int(first_tile[-1]) if exact else (entries + runs * (height - 1)) // height
    checks.count("the number of padded rows", count * height)
    tile = xp.arange(count)
    run_of_tile = xp.searchsorted(first_tile, tile) - 1  # out of range for a spare tile, which drops its edge
    return Tiles(height, xp.structure(run_of_tile, tile, runs, count, False, exact)), first_tile * height


def multiply(xp: Library, tiles: Tiles, rows: Array, weight: Array) -> Array:
    """`rows`, `[num_rows, 1, D]`, each times its run's matrix: `weight` is `[R, D, F]` or `[R, B, D/B, F/B]`."""
    count, height = tiles.runs.num_dst, tiles.height
    blocks = weight.shape[1] if len(weight.shape) == 4 else 1
    depth, width = weight.shape[-2:]
    flat = xp.reshape(weight, (weight.shape[0], 1, blocks * depth * width))
    matrices = xp.reshape(SUM(xp, tiles.runs, x=flat), (count * blocks, depth, width))
    by_block = xp.moveaxis(xp.reshape(rows, (count, height, blocks, depth)), 2, 1)
    products = xp.matmul(xp.reshape(by_block, (count * blocks, height, depth)), matrices)
    by_row = xp.moveaxis(xp.reshape(products, (count, blocks, height, width)), 1, 2)
    return xp.reshape(by_row, (tiles.num_rows, 1, blocks * width))
