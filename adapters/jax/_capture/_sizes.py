"""Decides by shapes which graphs are worth fusing."""

from __future__ import annotations

import collections

from gnnops._arrays.dtypes import FLOATS, accumulator
from gnnops._backends.cuda import policy, runtime
from gnnops.adapters.jax._capture._indices import IDENTITIES, End
from gnnops.adapters.jax._capture._messages import Messages
from gnnops.adapters.jax._capture._steps import Step

#: Measured on two CPU cores, in elements. XLA is as fast as a sort and a kernel until it stores about 32 MB.
_LEAST_STORED = 2**23
#: A smaller gather does not repay the calls of its kernels, however many layers there are.
_LEAST_GATHERED = 2**18
#: XLA keeps a program's arrays in one block. Where a larger graph fills that block, a gather of this size gains too.
_LEAST_BESIDE_LARGER = 2**17
#: Narrower rows do not repay a sort.
NARROW = 8
#: The steps of a plain or weighted sum, which XLA runs on a GPU without storing a message.
_OF_A_SUM = {"gather", "mul", "div", "broadcast_in_dim", "reshape", "select_n", "scatter-add"}


def is_worth_it(
    edges: int,
    rows: int,
    width: int,
    device: str,
    multiplied: int = 0,
    is_sum: bool = False,
    is_beside_larger: bool = False,
) -> bool:
    """Whether to fuse a gather of `edges` rows, each of `width`, from a table of `rows`.

    `multiplied` counts the elements that XLA would store for the matrix products on those edges, in all layers, or
    for what a wider message adds to the gather.
    `is_sum` is whether those edges have only plain or weighted sums, and none of halves.
    `is_beside_larger` is whether the program fuses a larger graph, which lowers the limit on a CPU.
    """
    if edges >= 2**31:
        return False
    if device != "cpu":
        return policy.is_worth_fusing(
            edges, rows, width, policy.least_jax_elements(runtime.total_memory(device), is_sum)
        )
    least = _LEAST_BESIDE_LARGER if is_beside_larger else max(_LEAST_GATHERED, _LEAST_STORED - multiplied)
    return edges * width >= least and width >= NARROW and policy.is_dense(edges, rows)


def _is_of_a_sum(step: Step, messages: Messages) -> bool:
    """Whether a plain or weighted sum may have this step. A weight is narrower than the row that it scales."""
    found = messages.found
    wide_inputs = [x for x in step.inputs if x in found and found[x].expr.size >= NARROW]
    if step.name in ("mul", "div") and len(wide_inputs) > 1:
        return False
    return step.name in _OF_A_SUM and all(y.dtype == accumulator(y.dtype) for y in step.outputs if y in found)


def worthwhile_sizes(messages: Messages, device: str) -> set[int]:
    """The numbers of edges for which some gather is worth fusing. The narrow gathers of those edges then join it."""
    found = messages.found
    # By the number of edges: how many gathers and scatters, and the elements of all products' messages.
    accesses, multiplied = collections.Counter[int](), collections.Counter[int]()
    # Likewise the width of the widest message that is reduced, and of the widest that a product reads or gives.
    reduced, widest = collections.Counter[int](), collections.Counter[int]()
    more_than_sums = set[int]()
    for step in messages.steps:
        used = [(x.shape[found[x].axis], found[x].expr.size) for x in (*step.inputs, *step.outputs) if x in found]
        if not _is_of_a_sum(step, messages):
            more_than_sums.update(edges for edges, _ in used)
        if step.name.startswith(("gather", "scatter")) and step.outputs[0].dtype in FLOATS:
            accesses[step.inputs[1].shape[0]] += 1
        if step.name in IDENTITIES and (x := step.inputs[2]) in found:
            edges = x.shape[found[x].axis]
            reduced[edges] = max(reduced[edges], found[x].expr.size)
        for edges, width in used if step.name == "dot_general" else ():
            multiplied[edges] += edges * width
            widest[edges] = max(widest[edges], width)

    def gains(end: End, width: int) -> bool:
        edges = end.edges
        stored = max(edges * width + multiplied[edges], edges * reduced[edges])
        if width < NARROW:  # as positions are, which count as the message that they become
            width = max(width, reduced[edges], widest[edges])
        return is_worth_it(edges, end.rows, width, device, stored - edges * width, edges not in more_than_sums)

    gathers = [
        (access.end, row.expr.size)
        for step, access in messages.accesses.items()
        if (row := found.get(step.outputs[0])) and accesses[access.end.edges] > 1  # a gather alone is an embedding
    ]
    sizes = {end.edges for end, width in gathers if gains(end, width)}
    if sizes and device == "cpu":
        sizes |= {
            end.edges
            for end, width in gathers
            if is_worth_it(end.edges, end.rows, width, device, is_beside_larger=True)
        }
    return sizes
