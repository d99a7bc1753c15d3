"""`vjp` and `jvp`: the operators' gradient rules, for programs with no autodiff of their own."""

from __future__ import annotations

import inspect
import math
import types
import weakref
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from gnnops._arrays.arrays import Array
from gnnops._arrays.dtypes import FLOATS, ITEMSIZE
from gnnops._functions.aggregation import aggregate, edge_softmax, sddmm, spmm
from gnnops._functions.attention import dot_attention, gat, gatv2
from gnnops._functions.gcn import gcn, gcn_norm
from gnnops._functions.groups import dropout, scatter, segment_reduce
from gnnops._functions.relations import rgcn, segment_matmul
from gnnops._operators.base import Library
from gnnops._operators.recorders import Dual, Tape, Variable
from gnnops._runtime import checks
from gnnops._runtime.adapters import FINDERS, library_of
from gnnops._runtime.entry import entry

FINDERS[Variable] = lambda x: x.recorder

_FUNCTIONS: tuple[Callable[..., Any], ...] = (
    spmm,
    aggregate,
    sddmm,
    edge_softmax,
    gcn_norm,
    gcn,
    gat,
    gatv2,
    dot_attention,
    scatter,
    segment_reduce,
    dropout,
    rgcn,
    segment_matmul,
)
_SIGNATURES = weakref.WeakKeyDictionary({function: inspect.signature(function) for function in _FUNCTIONS})


def admit(function: Callable[..., Any]) -> None:
    """Lets `vjp` and `jvp` take an operator that was made at run time."""
    _SIGNATURES[function] = inspect.signature(function)


def _bind(op: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> tuple[Library, dict[str, Any], dict[str, Array]]:
    """The call's library, its arguments by name, and the float arrays among them."""
    if not (inspect.isfunction(op) and op in _SIGNATURES):
        raise TypeError(f"op is {op!r}; expected a gnnops operator, such as gnnops.spmm")
    arguments = dict(_SIGNATURES[op].bind(*args, **kwargs).arguments)
    takes_scalars = op not in _FUNCTIONS  # a message does, as Shared arguments
    arrays = {name: x for name, x in arguments.items() if hasattr(x, "shape") and not isinstance(x, np.generic)}
    shaped = {name: x for name, x in arrays.items() if name != "graph" and (x.shape or takes_scalars or name == "x")}
    floats = {n: x for n, x in shaped.items() if x is not None and library_of(x, n).dtype(x) in FLOATS}
    if not floats:
        op(**arguments)  # has the better message if an argument is of the wrong type
        raise ValueError(f"{op.__name__} was given no float array; expected something to differentiate by")
    xp, accepted = checks.arrays(None, floats)
    return xp, arguments, dict(zip(floats, accepted))


def _like(xp: Library, name: str, given: Array, shape: tuple[int, ...], dtype: str) -> Array:
    library = library_of(given, name)
    accepted = given if library is xp else xp.accept(given, library)
    if accepted is None or library.dtype(given) != dtype:
        raise TypeError(
            f"{name} is a {library.dtype(given)} {library.name} array on {library.device}; expected a {dtype} "
            f"{xp.name} array on {xp.device}"
        )
    if tuple(given.shape) != shape:
        raise ValueError(f"{name} has shape {tuple(given.shape)}; expected {shape}")
    return accepted


def _parts(result: Any) -> tuple[Any, ...]:
    return result if isinstance(result, tuple) else (result,)


class Pullback:
    """Maps the gradient of a result to the gradients of the arguments in `wrt`. It can be called again.

    Attributes:
        saved: the arrays kept for that, by name. They are not copies: do not change them before the call.
    """

    def __init__(self, tape: Tape, result: Any, leaves: dict[str, Variable], floats: dict[str, Array]) -> None:
        def describe(x: Any) -> tuple[Any, tuple[int, ...], str]:
            return (None, (), "") if x is None else (tape.track(x), tuple(x.shape), tape.dtype(x))

        self._tape, self._library = tape, tape.inner
        self._results = [describe(x) for x in _parts(result)]
        self._leaves = {name: describe(x) for name, x in leaves.items()}
        self.saved: Mapping[str, Array] = types.MappingProxyType({n: floats.get(n, x) for n, x in tape.saved.items()})

    @entry
    def __call__(self, g: Any) -> tuple[Array, ...]:
        """`g` is like the result. For a pair it is a pair, with None for zero, or the first one's gradient alone."""
        xp, grads = self._library, tuple(g) if isinstance(g, tuple | list) else (g,)
        if len(grads) > len(self._results):
            raise ValueError(f"g has {len(grads)} entries; expected at most {len(self._results)}, like the result")
        seeds = [
            (node, _like(xp, "g", part, shape, dtype))
            for part, (node, shape, dtype) in zip(grads, self._results)
            if part is not None and dtype in FLOATS
        ]
        found = self._tape.gradients(seeds, {name: leaf[0] for name, leaf in self._leaves.items()})
        return tuple(
            xp.full(shape, 0, dtype) if found[name] is None else found[name]
            for name, (_, shape, dtype) in self._leaves.items()
        )

    def __repr__(self) -> str:
        sizes = (f"{n}: {math.prod(x.shape) * ITEMSIZE[self._library.dtype(x)]} bytes" for n, x in self.saved.items())
        return f"Pullback(wrt={tuple(self._leaves)}, saved={{{', '.join(sizes)}}})"


@entry
def vjp(op: Callable[..., Any], /, *args: Any, wrt: Sequence[str] | None = None, **kwargs: Any) -> tuple[Any, Pullback]:
    """`(result, pullback)` of `op(*args, **kwargs)`.

    `pullback(g)` returns a tuple with the gradient of each argument in `wrt`, and computes no others.

    Args:
        op: one of gnnops's operators.
        wrt: argument names. By default all float arrays, in the order of `op`'s signature.
    """
    xp, arguments, floats = _bind(op, args, kwargs)
    if isinstance(wrt, str):
        raise TypeError(f"wrt is the string {wrt!r}; expected a tuple of names, such as ({wrt!r},)")
    if not (wrt is None or (isinstance(wrt, Sequence) and all(isinstance(name, str) for name in wrt))):
        raise TypeError(f"wrt is {wrt!r}; expected a tuple of argument names")
    names = tuple(floats if wrt is None else wrt)
    if len(set(names)) != len(names) or not set(names) <= set(floats):
        raise ValueError(f"wrt is {names}; expected distinct names among the float arrays given, {tuple(floats)}")
    tape = Tape(xp)
    variables = {name: Variable(tape, x, object() if name in names else None, name) for name, x in floats.items()}
    result = op(**{**arguments, **variables})
    used = {name: x for name, x in floats.items() if name in tape.origins}
    pullback = Pullback(tape, result, {name: variables[name] for name in names}, used)
    return tuple(map(tape.value, result)) if isinstance(result, tuple) else tape.value(result), pullback


@entry
def jvp(op: Callable[..., Any], args: Sequence[Any], tangents: Any, /, **kwargs: Any) -> tuple[Any, Any]:
    """`(result, tangent)` of `op(*args, **kwargs)`. A result that is not a float array has the tangent None.

    Args:
        op: one of gnnops's operators.
        tangents: one entry for each of `args`, None for the graph and whatever else stays fixed. Or a dict
            by argument name, which also reaches keyword arguments.
    """
    if not isinstance(args, tuple | list):
        raise TypeError(f"args is of type {type(args).__name__}; expected a tuple of op's arguments")
    xp, arguments, floats = _bind(op, args, kwargs)
    if not isinstance(tangents, Mapping):
        if not isinstance(tangents, tuple | list):
            raise TypeError(f"tangents is of type {type(tangents).__name__}; expected a tuple or a dict")
        if len(tangents) != len(args):
            raise ValueError(f"tangents has {len(tangents)} entries; expected {len(args)}, one for each of args")
        tangents = dict(zip(_SIGNATURES[op].parameters, tangents))
    dual = Dual(xp)
    for name, moved in tangents.items():
        if moved is not None:
            if name not in floats:
                raise ValueError(f"tangents has one for {name!r}; expected only float arrays, {tuple(floats)}")
            x = floats[name]
            arguments[name] = Variable(dual, x, _like(xp, f"the tangent of {name}", moved, tuple(x.shape), xp.dtype(x)))
    result = op(**arguments)

    def tangent(x: Array) -> Array:
        if x is None or dual.dtype(x) not in FLOATS:
            return None
        if dual.track(x) is not None:
            return dual.track(x)
        with xp.untraced():
            return xp.full(tuple(x.shape), 0, dual.dtype(x))

    if isinstance(result, tuple):
        return tuple(map(dual.value, result)), tuple(map(tangent, result))
    return dual.value(result), tangent(result)
