"""`torch.ops.gnnops.apply`, through which compilers, modes and tensor subclasses see every operator.

Its arguments are the graph, the operator's inputs with None for the absent ones, and the operator as text. It
returns the outputs that are made.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from gnnops._arrays.arrays import Array, Arrays
from gnnops._arrays.owned import capturing
from gnnops._migrations import programs
from gnnops._operators.base import KINDS, Library, Operator
from gnnops._operators.declarations import row_counts
from gnnops._operators.encoding import decode, encode
from gnnops._runtime.adapters import library_of
from gnnops._runtime.binding import signature_of
from gnnops._runtime.execute import execute, present
from gnnops._structure.structure import Structure
from gnnops.adapters.torch import _internals
from gnnops.adapters.torch._compile import batching, traced
from gnnops.adapters.torch._edges import compiled

_library = torch.library.Library("gnnops", "DEF")
_GRAPH = "Tensor? edges, SymInt num_src, SymInt num_dst, bool gas, bool flipped"
_NO_GRAPH = None, 0, 0, False, False
# Inductor's own CUDA graphs copy their inputs, which would hide the sorted edges from the operator, and
# allow nothing to be kept between calls. A capture that the user starts does not read this tag.
_KEEPS_MEMORY = (torch.Tag.cudagraph_unsafe,)


def define(
    name: str,
    schema: str,
    real: Callable[..., Any],
    fake: Callable[..., Any],
    vmap: Any = None,
    tags: Any = _KEEPS_MEMORY,
    host_only: bool = False,
) -> Any:
    """Registers an operator. PyTorch refuses a GPU's tensors for one that is `host_only`."""
    tags = () if host_only else tags
    # Exact strides could name an unknown size that Inductor has dropped, when it merged two equal selections.
    _library.define(name + schema, tags=(torch.Tag.pt2_compliant_tag, torch.Tag.needs_fixed_stride_order, *tags))
    _library.impl(name, real, "CPU" if host_only else "CompositeExplicitAutograd")
    torch.library.register_fake(f"gnnops::{name}", fake, lib=_library)
    if vmap:
        torch.library.register_vmap(f"gnnops::{name}", vmap, lib=_library)
    return getattr(torch.ops.gnnops, name).default


def apply(xp: Library, op: Operator, structure: Structure | None, inputs: Sequence[Array]) -> tuple[Array, ...]:
    """Calls the registered operator. As in `Library.apply`, an output that is not made is None."""
    graph = _NO_GRAPH if structure is None else traced.arguments(structure, xp)
    results = op.results(signature_of(xp, inputs))
    if any(map(_internals.is_batched_gradient, present(inputs))):
        made = iter(_flat(len(inputs), len(present(results)))(*graph, *inputs, encode(op)))
    else:
        made = iter((_APPLY if structure else _APPLY_WITHOUT_GRAPH)(*graph, list(inputs), encode(op)))
    return tuple(result and next(made) for result in results)


def _parse(args: Sequence[Any]) -> tuple[Library, Operator, traced.Traced | None, Sequence[Array]]:
    edges, num_src, num_dst, gas, flipped, inputs, text = args
    structure = None if edges is None else traced.Traced(edges, (num_src, num_dst), gas, flipped)
    return library_of(inputs[0] if edges is None else edges), decode(text), structure, inputs


def _real(*args: Any) -> list[Tensor]:
    xp, op, structure, inputs = _parse(args)
    topology = compiled.topology_of(*args[: len(_NO_GRAPH)]) if structure else None
    # A recorded program can be given other tensors than those that the public function checked.
    rows = row_counts(topology, inputs)
    for operand, x in zip(op.inputs, inputs):
        if x is not None and (x.shape[0] != rows[operand.rows] or library_of(x) is not xp):
            raise ValueError(
                f"{operand.name} has {x.shape[0]} rows on {x.device}; expected {rows[operand.rows]} on {xp.device}"
            )
    return present(execute(op, topology, xp, inputs))


def _fake(*args: Any) -> list[Tensor]:
    xp, op, structure, inputs = _parse(args)
    rows, results = row_counts(structure, inputs), present(op.results(signature_of(xp, inputs)))
    return [xp.empty((rows[result.rows], *result.tail), result.dtype) for result in results]


def _vmap(info: Any, axes: Sequence[Any], *args: Any) -> tuple[list[Tensor], list[int | None]]:
    xp, op, _, inputs = _parse(args)
    edges_axis, *_, input_axes, _ = axes

    def run(packed: Array, *folded: Array) -> list[Array]:
        _, _, structure, _ = _parse((packed, *args[1:]))
        return present(apply(xp, op, structure, folded))

    outputs, out_axes = batching.batch(xp, op, run, info.batch_size, (edges_axis, *input_axes), (args[0], *inputs))
    return list(outputs), list(out_axes)


def _autograd(name: str, keys: Any, *args: Any) -> list[Tensor]:
    """For exported programs, which call the operator itself. Our own calls come with autograd off."""
    *_, inputs, _ = args
    reverse = torch.is_grad_enabled() and any(x.requires_grad for x in present(inputs))
    if not reverse and not (_internals.dual_level() >= 0 and _internals.forward_mode_enabled()):
        return _internals.redispatch_below_autograd(getattr(torch.ops.gnnops, name).default, keys, *args)
    xp, op, structure, inputs = _parse(args)
    outputs = xp.apply(op, structure, *inputs)  # may make more than was asked for, to save them for backward
    return [y for y, asked in zip(outputs, op.results(signature_of(xp, inputs))) if asked]


def _define_apply(name: str, tags: Any) -> Any:
    overload = define(name, f"({_GRAPH}, Tensor?[] inputs, str operator) -> Tensor[]", _real, _fake, _vmap, tags)
    _library.impl(name, functools.partial(_autograd, name), "Autograd", with_keyset=True)
    return overload


_APPLY = _define_apply("apply", _KEEPS_MEMORY)
_APPLY_WITHOUT_GRAPH = _define_apply("apply_without_graph", ())


@functools.cache
def _flat(inputs: int, outputs: int) -> Callable[..., Sequence[Tensor]]:
    """`apply` with no lists, for `is_grads_batched`. That loops over a batch only for operators of plain tensors."""
    name = f"apply_{inputs}_{outputs}"
    parameters = "".join(f"Tensor? input{at}, " for at in range(inputs))
    _library.define(f"{name}({_GRAPH}, {parameters}str operator) -> ({', '.join(['Tensor'] * outputs)})")

    def real(*args: Any) -> Any:
        made = _real(*args[: len(_NO_GRAPH)], args[len(_NO_GRAPH) : -1], args[-1])
        return tuple(made) if outputs > 1 else made[0]

    _library.impl(name, real, "CompositeExplicitAutograd")
    overload = getattr(torch.ops.gnnops, name).default
    return overload if outputs > 1 else lambda *args: (overload(*args),)


def _define_as_first_released(name: str, old: programs.FirstVersion) -> None:
    """Lets the programs that version 1 exported load, and run on today's operators."""

    def call(*args: Any) -> Any:
        inputs, fields = programs.from_version_1(old, args[len(_NO_GRAPH) :])
        xp, op, structure, _ = _parse((*args[: len(_NO_GRAPH)], inputs, encode(KINDS[old.name](*fields))))
        outputs = [xp.empty((0,), "uint8") if y is None else y for y in xp.apply(op, structure, *inputs)]
        return tuple(outputs) if old.outputs > 1 else outputs[0]

    parameters = filter(None, (_GRAPH, *(f"Tensor? {x}" for x in old.inputs.split()), old.fields))
    _library.define(f"{name}({', '.join(parameters)}) -> ({', '.join(['Tensor'] * old.outputs)})")
    _library.impl(name, call, "CompositeImplicitAutograd")


for _name, _old in programs.VERSION_1.items():
    _define_as_first_released(_name, _old)


# Operators on indices alone.


def _fake_pack(src: Tensor | None, dst: Tensor, num_src: int, num_dst: int, validate: bool) -> Tensor:
    return dst.new_empty((2, dst.shape[0]), dtype=torch.int32)


def _vmap_pack(info: Any, axes: Sequence[Any], *args: Any) -> tuple[Tensor, int]:
    (packed,), _ = batching.loop(lambda *one: (_PACK(*one),), info.batch_size, axes, args)
    return packed, 0


def _csr(*graph: Any) -> tuple[Tensor, ...]:
    return tuple(map(torch.clone, compiled.topology_of(*graph).csr(library_of(graph[0]))))


def _fake_csr(edges: Tensor, num_src: int, num_dst: int, gas: bool, flipped: bool) -> tuple[Tensor, ...]:
    rows = num_src if flipped else num_dst
    return edges.new_empty(rows + 1), edges.new_empty(edges.shape[1]), edges.new_empty(edges.shape[1])


def _vmap_csr(info: Any, axes: Sequence[Any], *args: Any) -> Any:
    return batching.loop(_CSR, info.batch_size, axes, args)


def _require(condition: Tensor, message: str) -> None:
    xp = library_of(condition)
    if not capturing(xp):
        Arrays.require(xp, condition, message)


def _vmap_require(info: Any, axes: Sequence[Any], condition: Tensor, message: str) -> tuple[None, None]:
    return REQUIRE(condition, message), None


_PACK_SCHEMA = "(Tensor? src, Tensor dst, SymInt num_src, SymInt num_dst, bool validate) -> Tensor"
_PACK = define("pack", _PACK_SCHEMA, compiled.pack, _fake_pack, _vmap_pack)
_CSR = define("csr", f"({_GRAPH}) -> (Tensor, Tensor, Tensor)", _csr, _fake_csr, _vmap_csr)
REQUIRE = define("require", "(Tensor condition, str message) -> ()", _require, lambda *_: None, _vmap_require)
torch.fx.node.has_side_effect(REQUIRE)
