"""A plan in words."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from gnnops._compiler.expr.leaves import slot_of
from gnnops._compiler.expr.nodes import TABLE, Expr, Shape, walk
from gnnops._compiler.expr.products import edge_matmul, matmul
from gnnops._compiler.expr.reductions import is_reduction, visits_edges
from gnnops._compiler.schedule.fused import Chunked, Fused
from gnnops._compiler.schedule.steps import Context, Guard, LibraryCall, Step, Sweep
from gnnops._messages.feeds import Index, Number, Seed, Word
from gnnops._messages.trace import Traced
from gnnops._operators.declarations import DST, EDGE, ONE, SRC

_ROWS = {SRC: ("num_src",), DST: ("num_dst",), EDGE: ("E",), TABLE: ("num_types",), ONE: ()}
_UNNAMED = {Index: "types", Seed: "seed", Number: "a number", Word: "a number"}
_REDUCTIONS = {"scatter_of": "variance", "weighted_sum_of": "softmax", "top_of": "softmax"}


def _operator(step: Step, context: Context) -> Fused | Chunked | None:
    return step.make(context.dtype, 1) if isinstance(step, Sweep) else None  # type: ignore[return-value]


def stored(context: Context, traced: Traced) -> tuple[tuple[Shape, str], ...]:
    found = {}
    for op in (_operator(step, context) for step in traced.plan.steps):
        if isinstance(op, Chunked):
            for node in (node for node in walk(op.stores) if node.op is edge_matmul):
                inputs, outputs = node.args[1].shape
                reason = (
                    f"a product with a {inputs} x {outputs} matrix, which is too large for a kernel and can move "
                    f"neither before the gather nor after a sum. It is held for {op.chunks.length(context.graph)} "
                    "edges at a time, and computed again in backward"
                )
                found[node.args[0]] = node.args[0].shape, f"the argument of {reason}"
                found[node] = node.shape, f"the result of {reason}"
    for leaf in (leaf for step in traced.plan.steps for leaf in step.outputs):
        if leaf.rows == EDGE and leaf not in traced.plan.results:
            found[leaf] = leaf.shape, "a value that the array library transposes, so that its longest axis comes last"
    return tuple(found.values())


def _shape(x: Expr, reverse: bool = False) -> str:
    rows = {SRC: DST, DST: SRC}.get(x.rows, x.rows) if reverse else x.rows
    return f"[{', '.join(map(str, (*_ROWS[rows], *x.shape)))}]"


def _named(reduction: Expr) -> str:
    name = reduction.op.name
    return _REDUCTIONS.get(name, name.split("_")[name.startswith("integer")])


def _kind(step: Step, context: Context) -> str:
    op = _operator(step, context)
    if isinstance(step, Guard):
        return "a pass that clears the rows without edges, if there may be any"
    if op is None:
        is_product = isinstance(step, LibraryCall) and step.result.args[0].op is matmul
        return f"the array library {'multiplies matrices' if is_product else 'rearranges an array'}"
    nodes = walk(op.made.values())
    names = dict.fromkeys(_named(x) for x in nodes if is_reduction(x) and x.args)
    doing = f" ({', '.join(names)})" if names else ""
    if isinstance(op, Chunked):
        return f"chunks of edges{doing}" if op.chunks.stored else "a pass over the edges by type"
    end = "source" if step.reverse else "target"  # type: ignore[attr-defined]
    if any(visits_edges(x) for x in nodes):
        return f"a pass over the edges by {end}{doing}"
    return "a pass over the edges" if any(y.rows == EDGE for y in op.made.values()) else f"a pass over the {end}s"


def describe(context: Context, traced: Traced, parameters: Sequence[str]) -> str:
    plan = traced.plan
    names = {
        slot: _UNNAMED[type(feed)] if feed.position is None else parameters[feed.position]
        for slot, feed in enumerate(traced.feeds)
    }
    places = [at for at, result in enumerate(traced.results) for _ in range(1 if result.dtype else 2)]
    for at, leaf in zip(places, plan.results):
        names.setdefault(slot_of(leaf), f"result {at}" if traced.is_tuple else "the result")
    working = (slot_of(leaf) for step in plan.steps for leaf in step.outputs if slot_of(leaf) not in names)
    names |= {slot: f"t{at}" for at, slot in enumerate(list(working), 1)}

    lines = ["Forward:"]
    for at, step in enumerate(plan.steps, 1):
        reads = ", ".join(dict.fromkeys(names[slot_of(leaf)] for leaf in step.inputs)) or "only the graph"
        gives = ", ".join(f"{names[slot_of(leaf)]} {_shape(leaf)}" for leaf in step.outputs)
        lines.append(f"  {at}. {_kind(step, context)}: reads {reads}; gives {gives}")
    backward = [kind for step in reversed(plan.steps) for kind in _backward(step, context)]
    lines += ["Backward, for all gradients:", *(f"  {at}. {kind}" for at, kind in enumerate(backward, 1))]
    kept = dict.fromkeys(name for step in plan.steps for name in _kept(step, context, names))
    lines.append(f"Kept for backward: {', '.join(kept) or 'nothing'}")
    per_edge = [f"  {list(shape)}: {reason}" for shape, reason in stored(context, traced)]
    return "\n".join([*lines, f"Stored for each edge, besides the results:{'' if per_edge else ' nothing'}", *per_edge])


def _with_gradients(op: Fused | Chunked) -> tuple[Fused | Chunked, frozenset[str]]:
    needs = op.differentiable.intersection(op.input_names)
    return op.for_gradients(needs), needs  # type: ignore[return-value]


def _backward(step: Step, context: Context) -> Iterator[str]:
    op = _operator(step, context)
    if op is None:
        yield _kind(step, context)
        return
    fuller, needs = _with_gradients(op)
    given = fuller.differentiable.intersection(op.output_names[at] for at in op.made)
    for inner in fuller.backward_plan(needs, given, frozenset(fuller.saves(needs)))[1].steps:
        kind = _kind(inner, context)
        swapped = kind.replace("target", "source") if "target" in kind else kind.replace("source", "target")
        yield swapped if step.reverse else kind  # type: ignore[attr-defined]


def _kept(step: Step, context: Context, names: dict[int, str]) -> list[str]:
    op = _operator(step, context)
    if op is None:
        is_product = isinstance(step, LibraryCall) and step.result.args[0].op is matmul
        return [names[slot_of(leaf)] for leaf in step.inputs] if is_product else []
    fuller, needs = _with_gradients(op)
    known = dict(zip((*op.input_names, *op.output_names), (*step.inputs, *step.outputs)))
    extras = dict(zip(fuller.output_names, fuller.stores))
    return [
        names[slot_of(known[name])] if name in known else f"{_extra(op, extras[name])} {_shape(extras[name])}"
        for name in fuller.saves(needs)
    ]


def _extra(op: Fused | Chunked, output: Expr) -> str:
    if output.args[0] in op.slopes:
        return "a slope"
    name = output.args[0].op.name
    words = {"argmax_of": "the winning edges", "argmin_of": "the winning edges", "top_of": "the largest scores"}
    return words.get(name, f"a {_named(output.args[0]).replace('softmax', 'weighted sum')}")
