"""The order of the rewrites that a front end's expressions go through, once, before they are scheduled."""

from __future__ import annotations

from collections.abc import Sequence

from gnnops._compiler.expr.contractions import contractions_in
from gnnops._compiler.expr.nodes import Expr, transform, walk
from gnnops._compiler.expr.products import matmul
from gnnops._compiler.rewrite import contractions, layout, linear_maps, passes, softmax, unread_rows
from gnnops._operators.declarations import EDGE


def rewrite(results: Sequence[Expr], on_gpu: bool) -> Sequence[Expr]:
    """The same `store`s, in the operations that a plan can run."""
    moves = linear_maps.slice_first, linear_maps.before_gather, linear_maps.after_sum
    for rule in (*moves, softmax.fuse_softmax, softmax.expand_softmax):
        results = transform(results, rule)
    results = layout.longest_axis_last(contractions.in_parts(unread_rows.guard_products(results, on_gpu), on_gpu))
    in_chunks = any(
        linear_maps.is_costly(node, on_gpu) or linear_maps.splits_into_heads(node) for node in walk(results)
    )
    # A contraction leaves no registers for a matrix.
    in_chunks |= any(node.op is matmul and node.rows == EDGE for node in walk(contractions_in(results)))
    results = transform(results, lambda x: unread_rows.place_guard(linear_maps.place_product(x, on_gpu, in_chunks)))
    return transform(results, passes.unfuse_across_chunks)
