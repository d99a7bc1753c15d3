"""What a generated kernel tells the back ends about itself. None of it changes what is computed."""

from __future__ import annotations

from collections.abc import Iterable

from gnnops._arrays.dtypes import ITEMSIZE, accumulator
from gnnops._compiler.emit.runs import Statement
from gnnops._compiler.emit.source import Emitter
from gnnops._operators.declarations import Pass, Tiling, Walk

_WARP = 32
#: Registers that a GPU lane needs besides those for its runs.
_OVERHEAD = 56
#: A long message keeps more intermediate values alive.
_STATEMENTS_A_TEMPORARY = 24
#: As many as a weighted sum takes for an edge.
_PLAIN_STATEMENTS = 4
#: For each number of blocks on a multiprocessor, the registers that it leaves to a lane.
_REGISTERS = {4: 64, 3: 80, 2: 128}


def _held(emitter: Emitter) -> list[Statement]:
    """The runs that are in registers while an edge is taken."""
    kernel = emitter.kernel
    return [*kernel.fields, *kernel.totals, *emitter.own, *emitter.far, *emitter.shared, *emitter.kept]


def tiling(emitter: Emitter, dtype: str) -> Tiling:
    """The more of the widest runs a GPU lane holds, the fewer elements of each it takes."""
    kernel = emitter.kernel
    words = sum(run.width == kernel.width for run in _held(emitter)) * ITEMSIZE[accumulator(dtype)] // 4
    cells = 8 if words <= 4 else 4 if words <= 12 else 2 if words <= 28 else 1
    return Tiling(kernel.divisible, min(kernel.alignment, cells), cells)


def pass_of(emitter: Emitter, dtype: str) -> Pass:
    kernel, tiles = emitter.kernel, tiling(emitter, dtype)
    pack = min(tiles.pack, 16 // ITEMSIZE[dtype])
    fewest_lanes = min(1 << (kernel.width // pack - 1).bit_length(), 8)
    cells = max(pack, min(-(-kernel.width // _WARP), tiles.cells if tiles.divisible else kernel.width))

    def counted(runs: Iterable[Statement]) -> tuple[int, int]:
        """The widest runs, and a bound on a lane's cells of the others."""
        widths = [run.width for run in runs]
        return widths.count(kernel.width), sum(-(-width // fewest_lanes) for width in widths if width < kernel.width)

    vectors, scalars = counted([*_held(emitter), *kernel.fields, *emitter.far])
    temporaries = 2 * emitter.calls + emitter.length // _STATEMENTS_A_TEMPORARY
    registers = _OVERHEAD + (vectors * cells + scalars + temporaries) * ITEMSIZE[accumulator(dtype)] // 4
    state, edge = counted(kernel.fields), counted(emitter.far)
    # Edges that only write are bound by that, and write best in the caller's order.
    only_writes = not kernel.finishes and not kernel.totals and any(w.size >= kernel.width for w in kernel.edge_writes)
    only_reduces = len(kernel.fields) == edge[0] == 1 and not (kernel.totals or kernel.edge_writes)
    return Pass(
        "message",
        Walk.UNSORTED if only_writes else Walk.SORTED if kernel.walks else Walk.ROWS,
        merges=kernel.finishes,
        state_vectors=state[0],
        state_scalars=state[1] + 1,
        edge_vectors=edge[0],
        edge_scalars=edge[1] + 2 * emitter.calls,
        statements=emitter.length,
        resident_blocks=next((blocks for blocks, limit in _REGISTERS.items() if registers <= limit), 1),
        plain=only_reduces and emitter.length <= _PLAIN_STATEMENTS and not emitter.calls,
    )
