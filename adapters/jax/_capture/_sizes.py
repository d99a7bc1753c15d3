"""Decides by shapes which graphs are worth fusing."""

from __future__ import annotations

import collections

from gnnops._arrays.dtypes import FLOATS
from gnnops._backends.cuda import policy, runtime
from gnnops.adapters.jax._capture._messages import Messages

#: Measured on two CPU cores, in elements. XLA is as fast as a sort and a kernel until it stores about 32 MB.
_LEAST_STORED = 2**23
#: A smaller gather does not repay the calls of its kernels, however many layers there are.
_LEAST_GATHERED = 2**18
#: Narrower rows do not repay a sort.
NARROW = 8


def is_worth_it(edges: int, rows: int, width: int, device: str, multiplied: int = 0) -> bool:
    """Whether to fuse a gather of `edges` rows, each of `width`, from a table of `rows`.

    `multiplied` counts the elements that XLA would store for the matrix products on those edges, in all layers.
    """
    if edges >= 2**31:
        return False
    if device != "cpu":
        return policy.is_worth_fusing(edges, rows, width, policy.least_elements(runtime.total_memory(device)))
    is_large = edges * width >= max(_LEAST_GATHERED, _LEAST_STORED - multiplied)
    return is_large and width >= NARROW and 2 * edges >= 3 * rows


def worthwhile_sizes(messages: Messages, device: str) -> set[int]:
    """The numbers of edges for which some gather is worth fusing. The narrow gathers of those edges then join it."""
    found = messages.found
    accesses, multiplied = collections.Counter[int](), collections.Counter[int]()
    for step in messages.steps:
        if step.name.startswith(("gather", "scatter")) and step.outputs[0].dtype in FLOATS:
            accesses[step.inputs[1].shape[0]] += 1
        for x in (*step.inputs, *step.outputs) if step.name == "dot_general" else ():
            multiplied.update({x.shape[found[x].axis]: x.aval.size} if x in found else {})
    return {
        end.edges
        for step, (end, _, _) in messages.accesses.items()
        if (row := found.get(step.outputs[0]))
        and accesses[end.edges] > 1  # a gather alone is an embedding
        and is_worth_it(end.edges, end.rows, row.expr.size, device, multiplied[end.edges])
    }
