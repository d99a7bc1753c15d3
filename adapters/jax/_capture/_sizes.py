"""Decides by shapes which graphs are worth fusing."""

from __future__ import annotations

import collections

from gnnops._arrays.dtypes import FLOATS, accumulator
from gnnops._backends.cuda import policy, runtime
from gnnops.adapters.jax._capture._messages import Messages

#: Measured on two CPU cores, in elements. XLA is as fast as a sort and a kernel until it stores about 32 MB.
_LEAST_STORED = 2**23
#: A smaller gather does not repay the calls of its kernels, however many layers there are.
_LEAST_GATHERED = 2**18
#: Narrower rows do not repay a sort.
NARROW = 8
#: The steps of a plain or weighted sum, which XLA runs on a GPU without storing a message.
_OF_A_SUM = {"gather", "mul", "div", "broadcast_in_dim", "reshape", "select_n"}


def is_worth_it(edges: int, rows: int, width: int, device: str, multiplied: int = 0, is_sum: bool = False) -> bool:
    """Whether to fuse a gather of `edges` rows, each of `width`, from a table of `rows`.

    `multiplied` counts the elements that XLA would store for the matrix products on those edges, in all layers.
    `is_sum` is whether those edges have only plain or weighted sums, and none of halves.
    """
    if edges >= 2**31:
        return False
    if device != "cpu":
        return policy.is_worth_fusing(
            edges, rows, width, policy.least_jax_elements(runtime.total_memory(device), is_sum)
        )
    is_large = edges * width >= max(_LEAST_GATHERED, _LEAST_STORED - multiplied)
    return is_large and width >= NARROW and 2 * edges >= 3 * rows


def worthwhile_sizes(messages: Messages, device: str) -> set[int]:
    """The numbers of edges for which some gather is worth fusing. The narrow gathers of those edges then join it."""
    found = messages.found
    accesses, multiplied = collections.Counter[int](), collections.Counter[int]()
    more_than_sums = set[int]()
    for step in messages.steps:
        for y in step.outputs:
            if y in found and (step.name not in _OF_A_SUM or y.dtype != accumulator(y.dtype)):
                more_than_sums.add(y.shape[found[y].axis])
        if step.name.startswith(("gather", "scatter")) and step.outputs[0].dtype in FLOATS:
            accesses[step.inputs[1].shape[0]] += 1
        for x in (*step.inputs, *step.outputs) if step.name == "dot_general" else ():
            multiplied.update({x.shape[found[x].axis]: x.aval.size} if x in found else {})
    return {
        end.edges
        for step, (end, _, _) in messages.accesses.items()
        if (row := found.get(step.outputs[0]))
        and accesses[end.edges] > 1  # a gather alone is an embedding
        and is_worth_it(
            end.edges, end.rows, row.expr.size, device, multiplied[end.edges], end.edges not in more_than_sums
        )
    }
