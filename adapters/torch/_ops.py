"""The `torch.ops.gnnops` operators, through which compilers, modes and tensor subclasses see our work.

Each kind of `Operator` becomes one. Its arguments are the graph, the inputs, and then the fields. An output
that is not made is an empty tensor, because most of PyTorch cannot carry an optional result.
"""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.autograd import forward_ad

from gnnops._execute import execute, signature_of
from gnnops._libraries import library_of
from gnnops._library import Array, Library
from gnnops._operators.attention import Attention, AttentionBackward
from gnnops._operators.base import Operator, row_counts
from gnnops._operators.dropout import Dropout
from gnnops._operators.reduce import Degree, EdgeMap, Reduce
from gnnops._operators.softmax import Softmax
from gnnops._owned import capturing
from gnnops.adapters.torch import _batching, _lookup, _traced
from gnnops.adapters.torch._normalised import Normalised

_library = torch.library.Library("gnnops", "DEF")
_GRAPH = "Tensor? edges, SymInt num_src, SymInt num_dst, bool gas, bool flipped"
_NO_GRAPH = None, 0, 0, False, False
# Inductor's own CUDA graphs copy their inputs, which would hide the sorted edges from the operator, and
# allow nothing to be kept between calls. A capture that the user starts does not read this tag.
_KEEPS_MEMORY = (torch.Tag.cudagraph_unsafe,)


def _define(name: str, schema: str, real: Callable[..., Any], fake: Callable[..., Any], vmap: Any, tags: Any) -> Any:
    _library.define(name + schema, tags=(torch.Tag.pt2_compliant_tag, *tags))
    _library.impl(name, real, "CompositeExplicitAutograd")
    torch.library.register_fake(f"gnnops::{name}", fake, lib=_library)
    torch.library.register_vmap(f"gnnops::{name}", vmap, lib=_library)
    return getattr(torch.ops.gnnops, name).default


def launch(op: Operator, topology: Any, xp: Library, inputs: Sequence[Array]) -> tuple[Array, ...]:
    if isinstance(op, Normalised):
        return op.run(xp, topology, *inputs)
    return execute(op, topology, xp, inputs)


class _Registered:
    """The operator for one kind of `Operator`."""

    def __init__(self, kind: type[Operator]) -> None:
        self.kind, self.end = kind, len(_NO_GRAPH) + len(kind.inputs)
        fields = dataclasses.fields(kind)
        self.fields = [field.name for field in fields]
        arguments = [
            _GRAPH,
            *(f"Tensor? {name}" for name in kind.inputs),
            *(f"{f.type} {f.name}" for f in fields),
        ]
        results = ", ".join(["Tensor"] * len(kind.outputs))
        schema = f"({', '.join(arguments)}) -> ({results})"
        tags = () if kind is Dropout else _KEEPS_MEMORY
        self.overload = _define(kind.kernel, schema, self._real, self._fake, self._vmap, tags)
        _library.impl(kind.kernel, self._autograd, "Autograd", with_keyset=True)

    def __call__(self, xp: Library, op: Operator, structure: Any, inputs: Sequence[Array]) -> tuple[Array, ...]:
        graph = _NO_GRAPH if structure is None else _traced.arguments(structure, xp)
        outputs = self.overload(*graph, *inputs, *(getattr(op, name) for name in self.fields))
        outputs = (outputs,) if isinstance(outputs, Tensor) else outputs
        return tuple(y if made else None for y, made in zip(outputs, op.results(signature_of(xp, inputs))))

    def _parse(self, args: Sequence[Any]) -> tuple[Library, Operator, Sequence[Array]]:
        inputs = args[len(_NO_GRAPH) : self.end]
        return library_of(inputs[0] if args[0] is None else args[0]), self.kind(*args[self.end :]), inputs

    @staticmethod
    def _structure(args: Sequence[Any]) -> _traced.Traced | None:
        return None if args[0] is None else _traced.Traced(args[0], (args[1], args[2]), args[3], args[4])

    @staticmethod
    def _returned(xp: Library, outputs: Sequence[Array]) -> Any:
        filled = tuple([xp.empty((0,), "uint8") if y is None else y for y in outputs])
        return filled if len(filled) > 1 else filled[0]

    def _real(self, *args: Any) -> Any:
        xp, op, inputs = self._parse(args)
        topology = None if args[0] is None else _lookup.topology_of(*args[: len(_NO_GRAPH)])
        _check_operands(op, topology, xp, inputs)
        return self._returned(xp, launch(op, topology, xp, inputs))

    def _fake(self, *args: Any) -> Any:
        xp, op, inputs = self._parse(args)
        rows, results = row_counts(self._structure(args), inputs), op.results(signature_of(xp, inputs))
        return self._returned(xp, [r and xp.empty((rows[r.rows], *r.tail), r.dtype) for r in results])

    def _vmap(self, info: Any, axes: Sequence[Any], *args: Any) -> Any:
        xp, op, inputs = self._parse(args)

        def run(packed: Array, *folded: Array) -> tuple[Array, ...]:
            return self(xp, op, self._structure((packed, *args[1:])), folded)

        axes = (axes[0], *axes[len(_NO_GRAPH) : self.end])
        outputs, axes = _batching.batch(xp, op, run, info.batch_size, axes, (args[0], *inputs))
        return self._returned(xp, outputs), axes if len(axes) > 1 else axes[0]

    def _autograd(self, keys: Any, *args: Any) -> Any:
        """For exported programs, which call the operator itself. Our own calls come with autograd off."""
        reverse = torch.is_grad_enabled() and torch._C._any_requires_grad(*args)
        if not reverse and not (forward_ad._current_level >= 0 and torch._C._is_fwd_grad_enabled()):
            with torch._C._AutoDispatchBelowAutograd():
                return self.overload.redispatch(keys & torch._C._after_autograd_keyset, *args)
        xp, op, inputs = self._parse(args)
        outputs = xp.apply(op, self._structure(args), *inputs)
        asked = op.results(signature_of(xp, inputs))
        return self._returned(xp, [y if made else None for y, made in zip(outputs, asked)])


def _check_operands(op: Operator, topology: Any, xp: Library, inputs: Sequence[Array]) -> None:
    """A recorded program can be given other tensors than those that the public function checked."""
    rows = row_counts(topology, inputs)
    for (name, kind), x in zip(op.input_rows().items(), inputs):
        if x is not None and (x.shape[0] != rows[kind] or library_of(x) is not xp):
            raise ValueError(f"{name} has {x.shape[0]} rows on {x.device}; expected {rows[kind]} on {xp.device}")


REGISTERED: dict[type[Operator], _Registered] = {
    kind: _Registered(kind)
    for kind in (Degree, Reduce, EdgeMap, Softmax, Dropout, Attention, AttentionBackward, Normalised)
}


# Operators on indices alone.


def _fake_pack(src: Tensor | None, dst: Tensor, num_src: int, num_dst: int, validate: bool) -> Tensor:
    return dst.new_empty((2, dst.shape[0]), dtype=torch.int32)


def _vmap_pack(info: Any, axes: Sequence[Any], *args: Any) -> tuple[Tensor, int]:
    return _batching.loop(lambda *one: (_PACK(*one),), info.batch_size, axes, args)[0][0], 0


def _csr(*graph: Any) -> tuple[Tensor, ...]:
    return tuple(map(torch.clone, _lookup.topology_of(*graph).csr(library_of(graph[0]))))


def _fake_csr(edges: Tensor, num_src: int, num_dst: int, gas: bool, flipped: bool) -> tuple[Tensor, ...]:
    rows = num_src if flipped else num_dst
    return edges.new_empty(rows + 1), edges.new_empty(edges.shape[1]), edges.new_empty(edges.shape[1])


def _vmap_csr(info: Any, axes: Sequence[Any], *args: Any) -> Any:
    return _batching.loop(_CSR, info.batch_size, axes, args)


def _require(condition: Tensor, message: str) -> None:
    xp = library_of(condition)
    if not capturing(xp):
        Library.require(xp, condition, message)


def _vmap_require(info: Any, axes: Sequence[Any], condition: Tensor, message: str) -> tuple[None, None]:
    return REQUIRE(condition, message), None


_index_operator = functools.partial(_define, tags=_KEEPS_MEMORY)
_PACK = _index_operator(
    "pack",
    "(Tensor? src, Tensor dst, SymInt num_src, SymInt num_dst, bool validate) -> Tensor",
    *(_lookup.pack, _fake_pack, _vmap_pack),
)
_CSR = _index_operator("csr", f"({_GRAPH}) -> (Tensor, Tensor, Tensor)", _csr, _fake_csr, _vmap_csr)
REQUIRE = _index_operator("require", "(Tensor condition, str message) -> ()", _require, lambda *_: None, _vmap_require)
torch.fx.node.has_side_effect(REQUIRE)
