"""Says what became of each reduction of a program, and of whatever else reads its messages."""

from __future__ import annotations

from collections.abc import Iterator

from gnnops._arrays.dtypes import FLOATS
from gnnops.adapters._reports import Row
from gnnops.adapters.jax._capture import _sizes
from gnnops.adapters.jax._capture._indices import IDENTITIES
from gnnops.adapters.jax._capture._lost_gathers import hides_gather, is_lost
from gnnops.adapters.jax._capture._messages import Message
from gnnops.adapters.jax._capture._program import NESTING, Program
from gnnops.adapters.jax._capture._rules import PRODUCTS, name_of
from gnnops.adapters.jax._capture._sparse import SPARSE_PRODUCT
from gnnops.adapters.jax._capture._steps import Step, Value

_FORM = (
    "expected rows of floats that one vector of indices picks, and a segment reduction of them "
    "(a vmap over graphs belongs outside fuse)"
)


def rows_of(program: Program) -> Iterator[tuple[Row, bool]]:
    """Each row, and whether it tells of a loss that is worth a warning."""
    for step in program.steps:
        for row, is_loss in (found for inner in program.nested[step].values() for found in rows_of(inner)):
            is_hidden = row.fused and step.name not in NESTING
            yield (Row(row.name, row.kind, False, f"it is inside {step.name}"), True) if is_hidden else (row, is_loss)
        kind = {"scatter-add": "sum", "scatter-max": "max", "scatter-min": "min"}.get(step.name)
        if reason := _loss(program, step):
            yield Row(step.place(), kind or name_of(step), False, reason), True
        elif kind and step.outputs[0].dtype in FLOATS:
            yield _reduction(program, step, kind), False
        elif any(y in program.launches for y in step.outputs):
            yield Row(step.place(), "count" if kind else "edges", True), False


def _loss(program: Program, step: Step) -> str | None:
    """Why the step makes XLA store a large array that has a row for each edge."""
    found = program.messages.found
    if step.name == "gather":
        return _FORM if is_lost(program, step) else None
    if hides_gather(program, step):
        return "it gathers the messages, so they are stored for it"
    if step.name == SPARSE_PRODUCT and step.inputs[2].shape and step.inputs[2].aval.size:
        entries, _, dense = step.inputs
        sizes = entries.aval.size, dense.shape[0], dense.aval.size // dense.shape[0]
        return "expected a shard_map with check_vma=False" if _sizes.is_worth_it(*sizes, program.xp.device) else None
    for x in step.inputs[2:] if step.name in IDENTITIES else step.inputs:
        if x in found and found[x].expr.size >= _sizes.NARROW and (edges := x.shape[found[x].axis]) in program.sizes:
            is_last = not any(y in found for y in step.outputs)
            if edges in program.refusals and (is_last or step.name in PRODUCTS):
                return program.refusals[edges]
            if is_last and step not in program.messages.accesses and not _suits_loop(step, x, found[x]):
                return _FORM if step.name in IDENTITIES else "it has no fused form, so the messages are stored for it"
    return None


def _suits_loop(step: Step, x: Value, message: Message) -> bool:
    """Whether the step is a loop for which `x` is best stored: as its state, or to save repeating a product."""
    return step.name in ("scan", "while") and (message.has_product or any(y.shape == x.shape for y in step.outputs))


def _reduction(program: Program, step: Step, kind: str) -> Row:
    updates, access = step.inputs[2], program.messages.accesses.get(step)
    if step.outputs[0] in program.launches:
        return Row(step.place(), kind, True)
    if updates in program.launches:
        return Row(step.place(), kind, True, note="other operations read its messages too")
    if access and access.end.edges not in program.sizes and updates in program.messages.found:
        return Row(step.place(), kind, False, "it is too small to gain")
    return Row(step.place(), kind, False, "what it reduces is stored in any case" if access else _FORM)
