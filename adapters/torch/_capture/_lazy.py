"""A tensor with a row for each edge that is computed only if something reads it."""

from __future__ import annotations

import contextlib
import weakref
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from gnnops._compiler.expr.contractions import contractions_in
from gnnops._compiler.expr.leaves import read as read_array
from gnnops._operators.declarations import EDGE

from .. import _internals
from .._compile.gathers import select_rows
from .._internals import tree_leaves, tree_map_only
from . import _context, _expansions, _sharing, _state, _terms
from ._frame import Frame
from ._launch import Edges, Goal
from ._links import Link, LinkToPieces, Redirect, Through
from ._rules import RULES, attempt, name_of, require, written_by
from ._terms import Term

_FACTS = {
    *(f"get {name}" for name in ("layout", "requires_grad")),
    *(f"get is_{name}" for name in ("cuda", "cpu", "sparse", "sparse_csr", "meta", "nested", "quantized", "mps")),
    *("size", "ndimension", "numel", "nelement", "len", "element_size", "is_floating_point", "is_complex"),
}
#: The calls that ask for a tensor's gradient.
GRADIENT_REQUESTS = {"retain_grad", "register_hook", "grad", "backward"}
#: The most statements and elements of one edge's value. They leave a second derivative room within a kernel's limits.
_LONGEST, _WIDEST = 400, 2**14


class Lazy(Tensor):
    """Stands for `term`, with the edges in `frame`. Once it has been computed, it stands for that `value`.

    Terms never change, so an operation in place gives the tensor a new term and leaves its readers alone.
    """

    term: Any
    frame: Frame
    scope: Any
    value: Tensor | None = None
    #: For a view: the tensor that it views, and how.
    origin: tuple[Lazy, Callable[[Tensor], Tensor]] | None = None
    views: tuple[weakref.ref[Lazy], ...] = ()
    #: For a view whose axes are out of order in memory: a meta tensor with its strides. PyTorch's results
    #: inherit that order and a later `view` may rely on it, so PyTorch computes them.
    permuted: Tensor | None = None
    #: Whether a gradient flows through its readers without passing it.
    bypassed = False
    #: Whether TorchScript or C++ code computed it, out of autograd's sight.
    unrecorded = False
    #: The `grad_fn` that gnnops gave it. If it has another now, some other code has changed its history.
    link: Any = None
    #: Whether gradients were enabled when it was made. Set only in a traced call, where it has no `link`.
    grad_mode: bool | None = None
    #: A lazy tensor may be made of other tensors, and have no term. Its `form` joins them, and has the rules for it.
    pieces: Sequence[Tensor] = ()
    form: Any = None

    # These are asked for so often that they answer without a detour through `__torch_function__`.
    shape = property(lambda self: self.declared_shape if self.value is None else self.value.shape)
    ndim = property(lambda self: len(self.shape))
    dtype = property(lambda self: self.declared_dtype if self.value is None else self.value.dtype)
    device = property(lambda self: self.declared_device if self.value is None else self.value.device)

    def dim(self) -> int:
        return len(self.shape)

    def has_history(self) -> bool:
        """Whether a gradient may flow through it."""
        return self.link is not None or bool(self.grad_mode)

    def is_pending(self) -> bool:
        """Whether its term still stands for it."""
        return not self.pieces and self._is_uncomputed()

    def has_pieces(self) -> bool:
        return bool(self.pieces) and self._is_uncomputed()

    def _is_uncomputed(self) -> bool:
        """Whether nothing has been computed that it must share memory with."""
        if self.value is not None or (self.origin and not self.origin[0].is_pending()):
            return False
        if not self.scope.is_current():
            return False  # a checkpoint that began since will find it computed when it runs again
        if self.grad_mode is not None:
            return self.grad_mode == torch.is_grad_enabled()
        with _internals.no_torch_function():
            return self.grad_fn is self.link

    def inner_axis(self, dim: Any) -> int:
        return self.frame.inner_axis(dim, self.ndim)

    def edges(self) -> Edges:
        return Edges(self.frame.size, self.device)

    def empty(self) -> Tensor:
        """Its like with no edges, on which PyTorch works out a result's shape and type at no cost."""
        shape = self.frame.around(self.term.expr.shape, [0] * len(self.frame.edges))
        return torch.empty(shape, dtype=self.dtype, device=self.device)

    def scalar(self) -> Tensor:
        """Its like with no axes, to make new tensors from. `vmap` maps over those if it maps over this one."""
        like = torch.empty((), dtype=self.dtype, device=self.device)
        if _internals.transforming():
            for x in self.pieces or [leaf.data for leaf in self.term.tensors()]:
                like = like + x.new_empty((), dtype=self.dtype)
        return like

    @classmethod
    @_context.outside_dynamo
    def __torch_function__(cls, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs, name = kwargs or {}, name_of(func)
        if name in _FACTS and args and args[0].value is None:
            if name == "get requires_grad" and args[0].grad_mode:
                return args[0].is_floating_point() and (bool(args[0].pieces) or args[0].term.has_gradient)
            with _internals.no_torch_function():
                return func(*args, **kwargs)
        rules = next((x.form.rules for x in args if isinstance(x, Lazy) and x.pieces), RULES)
        result = attempt(rules.get(name), func, args, kwargs)
        return _run_on_values(func, name, args, kwargs) if result is None else result

    @classmethod
    def __torch_dispatch__(cls, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:  # type: ignore[override]
        def plain(lazy: Lazy) -> Tensor:
            if lazy.grad_mode is not None:
                raise RuntimeError(
                    "TorchScript or C++ code was given a fused per-edge tensor under torch.func or torch.export, "
                    "where its gradient would be lost; expected a model passed through restore()"
                )
            if lazy.value is None:
                _compute(lazy, "TorchScript or C++ code reads it", unrecorded=True)
            return lazy.value  # type: ignore[return-value]

        args, kwargs = tree_map_only(Lazy, plain, (args, kwargs or {}))
        return func(*args, **kwargs)


def is_pending(value: Any) -> bool:
    return isinstance(value, Lazy) and value.is_pending()


def is_fusable(value: Any) -> bool:
    """Whether a scatter of `value` by PyTorch's own functions may be fused."""
    return isinstance(value, Lazy) and (value.is_pending() or value.has_pieces())


def pending(value: Any) -> Lazy:
    """Declines anything but a lazy tensor that has not been computed."""
    require(is_pending(value))
    return value


def _run_on_values(func: Any, name: str, args: Any, kwargs: Any) -> Any:
    if name in GRADIENT_REQUESTS:
        check_not_bypassed(name, args, kwargs)
    if name in ("retain_grad", "register_hook"):
        _terms.before_write(computed(args[0], "its gradient is asked for"))  # no other tensor may be built on it
    reason = _state.reason_for(name)
    if name == "detach_" and not args[0].origin:
        return _detach_in_place(args[0], reason)
    plain_args, plain_kwargs = all_computed((args, kwargs), reason)
    for target in written_by(name, plain_args, plain_kwargs):
        _terms.before_write(target)
    result = func(*plain_args, **plain_kwargs)
    for target in written_by(name, args, kwargs):
        if isinstance(target, Lazy):
            result = target if result is target.value else result
            _follow_value(target)
    # `nn.Parameter` wants a subclass's `detach` to give that subclass.
    return _standing_for(result) if name == "detach" and args[0].grad_mode is None else result


def _detach_in_place(lazy: Lazy, reason: str) -> Lazy:
    """The value may be a view of a kernel's result, which PyTorch would refuse to detach in place."""
    lazy.value, lazy.link = computed(lazy, reason).detach(), None
    if lazy.grad_mode is None:
        with _internals.no_torch_function():
            lazy.detach_()
    return lazy


def check_not_bypassed(name: str, args: Any, kwargs: Any) -> None:
    """Refuses one of the `GRADIENT_REQUESTS` if it would miss a part of the gradient."""
    asked = tree_leaves(kwargs.get("inputs") if name == "backward" else args[1] if name == "grad" else args[0])
    tensors = [x for x in asked if isinstance(x, Tensor)]
    if any(x.bypassed if isinstance(x, Lazy) else _expansions.is_bypassed(x) for x in tensors):
        raise RuntimeError(
            "the gradient of a per-edge tensor was asked for after gnnops had fused the operations that read it; "
            "expected retain_grad() on it before its first use, or a model passed through restore()"
        )


def _without_memory(shape: Any, dtype: torch.dtype, device: torch.device) -> Lazy:
    lazy = _internals.tensor_without_memory(Lazy, shape, dtype=dtype, device=device)
    with _internals.no_torch_function():
        _internals.refuse_address(lazy)  # code that PyTorch does not see then gets an error, and no null pointer
    lazy.declared_shape, lazy.declared_dtype, lazy.declared_device = torch.Size(shape), dtype, device
    return lazy


def _standing_for(value: Tensor) -> Lazy:
    lazy = _without_memory(value.shape, value.dtype, value.device)
    _set_value(lazy, value)
    return lazy


def _set_value(lazy: Lazy, value: Tensor) -> None:
    """It also takes the value's memory, for code that reads memory without asking."""
    lazy.value = value
    if lazy.grad_mode is None:
        with _internals.no_torch_function():
            lazy.data = value


def make(term: Term, dtype: torch.dtype, frame: Frame, device: torch.device) -> Lazy:
    """A new lazy tensor, in the gradient mode that is in force."""
    require(term.length <= _LONGEST and (0 < term.expr.size <= _WIDEST or contractions_in([term.expr])))
    lazy = _without_memory(frame.around(term.expr.shape, frame.edges), dtype, device)
    lazy.frame, lazy.scope = frame, _state.current.scope
    lazy.scope.lazies[id(lazy)] = _sharing.pending.lazies[id(lazy)] = lazy
    lazy.scope.lazy_counts.add(lazy.scope.example(frame.size))
    if lazy.scope.is_traced:
        lazy.grad_mode = torch.is_grad_enabled()
        return assign(lazy, term)  # which is computed in the same mode, where forward derivatives go on
    return assign(lazy, term if torch.is_grad_enabled() else _terms.detached(term))


def composite(pieces: Sequence[Tensor], form: Any, shape: Sequence[int]) -> Lazy:
    """A new lazy tensor that `form` makes of private ones."""
    lazy = _without_memory(shape, pieces[0].dtype, pieces[0].device)
    lazy.form, lazy.scope = form, _state.scope()
    lazy.scope.lazies[id(lazy)] = lazy
    return relink(lazy, pieces)


def relink(lazy: Lazy, pieces: Sequence[Tensor]) -> Lazy:
    """Makes `lazy` stand for these pieces."""
    lazy.pieces, lazy.bypassed = pieces, False
    if lazy.scope.is_traced:
        lazy.grad_mode = torch.is_grad_enabled()
        return lazy
    with _internals.no_torch_function():
        LinkToPieces.apply(lazy, *pieces)
        lazy.link = lazy.grad_fn
    return lazy


def assign(lazy: Lazy, term: Term) -> Lazy:
    """Makes `lazy` stand for `term`."""
    lazy.term, lazy.bypassed = term, False
    if term.has_gradient and lazy.grad_mode is None:
        constants = _terms.cut_off((term.expr,))
        tracked = [node for node, leaf in term.leaves.items() if getattr(leaf.data, "requires_grad", False)]
        tracked = [node for node in tracked if node not in constants]
        with _internals.no_torch_function():
            Link.apply(lazy, tracked, *(term.leaves[node].data for node in tracked))
            lazy.link = lazy.grad_fn
    return lazy


def read(lazy: Lazy) -> Term:
    """The term of a pending tensor, for another to be built on."""
    if torch.is_grad_enabled() and lazy.has_history():
        lazy.bypassed = True
        if lazy.origin:
            read(lazy.origin[0])
    return lazy.term


def _follow_value(lazy: Lazy) -> None:
    """After a write in place, leads the gradients of `lazy` and of what it views through the new values."""
    if lazy.value is None or lazy.grad_mode is not None:
        return
    _set_value(lazy, lazy.value)  # whose shape may have changed
    if torch.is_grad_enabled() and lazy.value.requires_grad:
        with _internals.no_torch_function():
            Redirect.apply(lazy, lazy.value)
            lazy.link = lazy.grad_fn
        if lazy.origin:
            _follow_value(lazy.origin[0])


def computed(lazy: Lazy, reason: str) -> Tensor:
    """The ordinary tensor that `lazy` stands for."""
    if lazy.value is None:
        _compute(lazy, reason, unrecorded=False)
    with _internals.no_torch_function():
        if lazy.unrecorded or lazy.grad_fn is not lazy.link:  # other code has had a say in its history
            with _context.recording(lazy.requires_grad):
                lazy.value = Through.apply(lazy)
            lazy.unrecorded, lazy.link = False, lazy.grad_fn
    return lazy.value  # type: ignore[return-value]


def all_computed(values: Any, reason: str) -> Any:
    """A copy of `values`, with ordinary tensors for the lazy ones in it."""
    return tree_map_only(Lazy, lambda lazy: computed(lazy, reason), values)


def _compute(lazy: Lazy, reason: str, unrecorded: bool) -> None:
    """A tensor's views are computed with it, since an operation in place may change its shape or its history later."""
    if lazy.origin and lazy.origin[0].value is None:
        return _compute(lazy.origin[0], reason, unrecorded)
    # A checkpoint that began after the user's operation must not count what that operation saves.
    foreign = _context.saving_hook() not in (None, lazy.scope.saving_hook)
    hooks = (
        torch.autograd.graph.saved_tensors_hooks(Tensor.detach, lambda x: x) if foreign else contextlib.nullcontext()
    )
    _sharing.pending.lazies.pop(id(lazy), None)
    has_gradient = lazy.has_history()
    with hooks, _context.recording(has_gradient), _internals.no_torch_function():
        with torch.set_grad_enabled(has_gradient and not unrecorded):
            if lazy.origin:
                base, view = lazy.origin
                value = view(base.value if unrecorded else computed(base, reason))  # type: ignore[arg-type]
            elif lazy.pieces:
                value = lazy.form.joined([computed(x, reason) if isinstance(x, Lazy) else x for x in lazy.pieces])
            else:
                value = lazy.frame.tensor_of(_rows(lazy, reason)).contiguous()
        _set_value(lazy, value)
    lazy.unrecorded, lazy.term, lazy.pieces, lazy.scope = unrecorded, None, (), None
    for reference in lazy.views:
        if (view_of_it := reference()) is not None and view_of_it.value is None:
            _compute(view_of_it, reason, unrecorded)


def _rows(lazy: Lazy, reason: str) -> Tensor:
    """`[E, *shape]`, in memory of its own."""
    term = lazy.term
    if term.expr.op is read_array:
        leaf = term.leaves[term.expr]
        is_spare = leaf.is_private and not leaf.is_saved
        leaf.is_private &= not is_spare
        return leaf.current().to(lazy.dtype, copy=not is_spare)
    lazy.scope.note_stored(reason, term.expr.size)
    if end := _terms.end_of(term):
        return select_rows(_terms.table_of(term), 0, end.by.current()).to(lazy.dtype)
    return _sharing.run([Goal(term.expr, EDGE, lazy.dtype)], term, lazy.edges(), shows_bits=True)[0]
