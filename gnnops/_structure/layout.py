"""Where the parts of the sorted edges lie. Every size follows from the counts of nodes and edges alone."""

from __future__ import annotations

from typing import NamedTuple

_HOST_HEADER = 4
#: The words of a GPU's header count items: the pieces, all that are used, and in each further word k those of the
#: rows that are longer than 2^k.
HEADER = 12


def piece_length(edges: int) -> int:
    """On a GPU, longer rows are split into pieces of this many edges.

    On an H100 one block walks about a 450th of the edges while the others walk the rest. Splitting shorter rows than
    that costs a launch, and made SpMM 1.3 times slower on a dense graph. The keys of `sort.cu` allow at most 4,096.
    """
    return min(max(edges // 450, 1024), 4096)


class Layout(NamedTuple):
    """Offsets in int32 words: a header, the plan, `indptr`, `indices` and `edge_ids`.

    On the host the plan is one row id for each position, and counts only if the header's first word is set.
    On a GPU it is an item of four words for each row and slot; `kernels_cu/sort.cu` has the details.
    """

    rows: int
    columns: int
    edges: int
    slots: int
    plan: int
    indptr: int
    indices: int
    edge_ids: int
    words: int

    def addresses(self, start: int) -> tuple[int, ...]:
        """The number of rows, and then the address of each part of the sorted edges at `start`."""
        return (
            self.rows,
            start,
            start + 4 * self.plan,
            start + 4 * self.indptr,
            start + 4 * self.indices if self.edges else 0,
            start + 4 * self.edge_ids if self.edges else 0,
        )

    @classmethod
    def of(cls, device: str, rows: int, columns: int, edges: int) -> Layout:
        piece = piece_length(edges)
        slots = 2 * (edges // piece) + 1 if device != "cpu" and edges > piece else 0
        plan = _HOST_HEADER if device == "cpu" else HEADER
        indptr = plan + (rows if device == "cpu" else 4 * (rows + slots))
        indices = indptr + rows + 1
        return cls(rows, columns, edges, slots, plan, indptr, indices, indices + edges, indices + 2 * edges)
