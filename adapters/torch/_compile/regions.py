"""Captured calls under `torch.compile`. Imported only while Dynamo traces, since it imports Dynamo.

Dynamo traces the user's code as it always does, and `call` marks the nodes that it makes. Before the graph goes to the
back end, each run of marked nodes is replaced by one call that runs them as a captured call. The back end traces that
call in its turn, and finds gnnops's operators in place of the gathers and scatters.
"""

from __future__ import annotations

import functools
import itertools
import weakref
from collections.abc import Callable, Iterable
from typing import Any

import torch
from torch import fx

from ..._reports import warn_of_slower_code
from .. import _equivariant, _internals
from .._capture import _calls, _state
from .._capture._history import tensors_in
from .._capture._lazy import all_computed
from ..scatter import _groups
from . import norms
from .columns import Columns
from .map_sums import MapSums

_at_compile_time = _internals.at_compile_time()
#: A key of a node's `meta`. Its value is a weak reference to the layer or function that made the node, and the reason
#: to report if a per-edge result outlives the run of nodes.
_OWNER = "gnnops_owner"
_AT_BREAK = "a per-edge result leaves a compiled graph, as at a graph break"
#: The operators whose bodies are captured if they are. A custom Function's body is not.
_WITH_BODIES = ("checkpoint", "cond", "while_loop")
#: The Python modules of the functions that enter or leave a transform. A run of nodes ends at each.
_TRANSFORMS = ("torch._C._functorch", "torch._functorch", "torch.autograd.forward_ad")
#: The Python modules whose functions take lazy tensors. Any other function is given computed ones.
_OPERATIONS = {
    *("_operator", "torch", "torch._tensor", "torch.functional", "torch.nn.functional", _groups.__name__),
    *("torch._C._nn", "torch._C._linalg", "torch._C._special"),
}
#: For each `call` that is being traced, the nodes that were there before it.
_earlier: weakref.WeakKeyDictionary[Any, set[fx.Node]] = weakref.WeakKeyDictionary()

torch.compiler.allow_in_graph(_groups.search)  # it stays one node, so that capture can find its rule for it


def call(owner: Any, function: Callable[..., Any], args: Any, kwargs: Any) -> Any:
    """What Dynamo traces in place of a captured call."""
    _at_compile_time(_begin)
    result = function(*args, **kwargs)
    _at_compile_time(_end)
    return result


@torch.compiler.disable
def call_with_breaks(owner: Any, function: Callable[..., Any], args: Any, kwargs: Any, callback: Any) -> Any:
    """Runs a call that has a graph break as an eager captured call, within which Dynamo compiles what it can.

    Dynamo traces capture's mode into each of those graphs, and the mode calls `mark_whole_graph`.
    """
    compiled = functools.partial(_internals.call_with_dynamo, callback, function)
    if _state.is_running(owner):
        return compiled(*args, **kwargs)
    if isinstance(owner, torch.nn.Module) and _equivariant.is_equivariant(owner):
        reason = "its tensor products are fused, and torch.compile cannot compile the code around them"
        warn_of_slower_code(f"the rest of {type(owner).__name__}", reason)
        return _calls.run(owner, function, args, kwargs)
    if hasattr(owner, "propagate") and any(x.layout != torch.strided for x in tensors_in([args, kwargs], [])):
        return _calls.run(owner, function, args, kwargs)  # Dynamo would break its graph at each use of the matrix
    return _calls.run_region(owner, compiled, args, kwargs)


def report(owner: Any, fused: bool, reason: str | None) -> None:
    """Tells `describe`, while Dynamo traces, what a ready-made layer does."""
    _at_compile_time(_report)


def _report(context: Any) -> None:
    _calls.report(*(_internals.local_of(context, name) for name in ("owner", "fused", "reason")))


def mark_whole_graph() -> None:
    """Has all the nodes of the graph that Dynamo is making run as one captured call."""
    _at_compile_time(_mark_whole_graph)


@torch.compiler.assume_constant_result
def _is_captured() -> bool:
    """Whether Dynamo is tracing a captured call."""
    return bool(_earlier) or _state.current.scope is not None


def _begin(context: Any) -> None:
    norms.substitute(_is_captured)
    _earlier[_internals.frame_of(context)] = set(context.graph().nodes)


def _end(context: Any) -> None:
    earlier, owner = _earlier.pop(_internals.frame_of(context)), _internals.local_of(context, "owner")
    if isinstance(owner, torch.nn.Module) and _equivariant.is_equivariant(owner):
        _calls.warn_once(owner, "its tensor products are compiled in one graph")
    if not torch.onnx.is_in_onnx_export():
        _mark((node for node in context.graph().nodes if node not in earlier), (weakref.ref(owner), _calls.KEPT))
        _internals.before_back_end(context, _outline)


def _mark_whole_graph(context: Any) -> None:
    _internals.before_back_end(context, _outline_whole)


def _mark(nodes: Iterable[fx.Node], owner: Any) -> None:
    for node in nodes:
        node.meta[_OWNER] = owner


def _module_of(target: Any) -> str:
    return getattr(target, "__module__", None) or "torch"


def _is_patched_into_torch(target: Any) -> bool:
    """Whether another library has put this wrapper in the place of one of PyTorch's functions, as PyG does."""
    return any(target is function for function in vars(torch).values())


def _outline_whole(module: fx.GraphModule) -> None:
    scope = _state.current.scope
    _mark(module.graph.nodes, (weakref.ref(scope.owner if scope else call), _AT_BREAK))
    _outline(module)


def _outline(module: fx.GraphModule) -> None:
    """Replaces each run of marked nodes, in the graphs nested in `module` too."""
    nodes = [node for node in module.graph.nodes if node.op in ("call_function", "call_method")]
    last = {id(node.meta.get(_OWNER)): node for node in nodes}
    owners, unfinished = {}, None
    for node in nodes:
        if _OWNER in node.meta and any(name in str(node.target) for name in _WITH_BODIES):
            for body in _bodies_of(node, module):
                _mark(body.graph.nodes, node.meta[_OWNER])
        # Dynamo adds checks of sizes after the marking. One between two nodes of a call belongs to that call.
        owner = node.meta.pop(_OWNER, unfinished)
        unfinished = None if last.get(id(owner)) is node else owner
        owners[node] = None if _module_of(node.target).startswith(_TRANSFORMS) else owner
    for owner, run in itertools.groupby(nodes, owners.get):
        if owner is not None:
            _replace(module.graph, list(run), *owner)
    module.recompile()
    for child in module.children():
        if isinstance(child, fx.GraphModule):
            _outline(child)


def _bodies_of(node: fx.Node, module: fx.GraphModule) -> list[fx.GraphModule]:
    attributes = [getattr(module, str(x.target), None) for x in node.all_input_nodes if x.op == "get_attr"]
    return [x for x in attributes if isinstance(x, fx.GraphModule)]


def _replace(graph: fx.Graph, nodes: list[fx.Node], owner: Any, kept: str) -> None:
    """Moves `nodes` into a graph of their own, and puts one node in their place that runs it as a captured call."""
    inside, body = set(nodes), fx.Graph()
    inputs = list(dict.fromkeys(x for node in nodes for x in node.all_input_nodes if x not in inside))
    outputs = [node for node in nodes if not inside.issuperset(node.users)]
    copies = {x: body.placeholder(x.name) for x in inputs}
    for node in nodes:
        copies[node] = body.node_copy(node, copies.__getitem__)
    body.output(tuple(copies[node] for node in outputs))

    # AOTAutograd never caches a graph that calls an unknown function, so it cannot mistake one region for another.
    def gnnops_region(*args: Any) -> Any:
        return _calls.run_region(gnnops_region if owner() is None else owner(), _Interpreter(body).run, args, {}, kept)

    with graph.inserting_before(nodes[-1].next):
        results: Any = fx.Proxy(graph.call_function(gnnops_region, tuple(inputs)))
        results.node.meta["example_value"] = tuple(node.meta.get("example_value") for node in outputs)
        for at, node in enumerate(outputs):
            result = results[at].node
            result.meta["example_value"] = node.meta.get("example_value")
            node.replace_all_uses_with(result, lambda user: user not in inside)
    fx.node.has_side_effect(gnnops_region)
    for node in reversed(nodes):
        graph.erase_node(node)


class _Interpreter(fx.Interpreter):
    """Runs a region's nodes, whose results may be lazy tensors."""

    def __init__(self, graph: fx.Graph) -> None:
        super().__init__(torch.nn.Module(), graph=graph)
        self.extra_traceback = False
        self._columns, self._sums = Columns(graph), MapSums()

    def run_node(self, node: fx.Node) -> Any:
        as_written = super().run_node(node)
        result = self._columns.result_of(node, as_written, self.env)
        if result is as_written:
            result = self._sums.result_of(node, as_written, self.env)
        _internals.rebind_sizes(node, result)
        if any(user.target is torch.autograd.grad for user in node.users):
            result = all_computed(result, "its gradient is asked for")
        return result if node.users or node.op == "output" else None  # an unused lazy tensor would be computed if kept

    def call_function(self, target: Any, args: Any, kwargs: Any) -> Any:
        if _module_of(target) in _OPERATIONS or _is_patched_into_torch(target):
            return target(*args, **kwargs)
        args, kwargs = all_computed((args, kwargs), _state.reason_for(target.__name__))
        with _calls.paused():
            return target(*args, **kwargs)
