"""Recognises what a vector holds now, even after a write that PyTorch does not count: through `.data`, NumPy or CuPy.

On the host, every use hashes the values. On a GPU that would wait for the device. So a vector is recognised there by
its memory and its version, and the device compares it with a copy; `_backends/cuda/watch.py` says what follows.
"""

from __future__ import annotations

import contextlib
import functools
import threading
import weakref
from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import Any, TypeVar

import torch
from torch import Tensor
from torch.autograd import forward_ad

from gnnops._arrays.owned import Owned
from gnnops._arrays.streams import Stream
from gnnops._backends.base import host_view
from gnnops._backends.cuda.watch import Comparison, Watch
from gnnops._backends.selection import host, select
from gnnops._runtime.adapters import library_of

from .. import _device, _internals, _modes
from .memos import Memo, is_looking_back, lasting_copy, memo_of, recorded, remember

T = TypeVar("T")

_MOST_HELD = 8  # views for each owner: the rows of an edge list, or the columns of a table of categories


class Contents:
    """The values that a vector held at one time.

    On the host they are known by their `digest`. On a GPU they are row `row` of the private matrix `copy`.
    """

    def __init__(self, copy: Owned | None = None, row: int = 0, digest: Hashable = None) -> None:
        self.copy, self.row, self.digest = copy, row, digest
        #: For what follows from these values.
        self.memo: Memo = {}
        #: Their `Index`, once they have been used as indices.
        self.index: Any = None


class _Sighting:
    """Says that one view of a GPU's memory holds `contents`, for as long as its stamp stays the same."""

    def __init__(self, vector: Tensor, contents: Contents) -> None:
        self.contents, self.stamp = contents, _stamp(vector)


class _Call(threading.local):
    #: Within `one_call`: the vectors whose comparison is queued, done or needless.
    checked: dict[_Sighting, Tensor] | None = None
    #: Whether it was given a `known_copy`, which PyTorch's operations can read without any kernel of ours.
    has_copies = False
    watch: tuple[Watch, Stream] | None = None


_call = _Call()
#: A call may be a whole loop over batches, whose vectors must not all be kept.
_MOST_CHECKED = 256
_by_hash: weakref.WeakValueDictionary[Hashable, Contents] = weakref.WeakValueDictionary()
#: By storage, and then by view.
_sightings: weakref.WeakKeyDictionary[Any, weakref.WeakValueDictionary] = weakref.WeakKeyDictionary()


def is_constant(tensor: Tensor) -> bool:
    """Whether no derivative can flow through `tensor`, and its values can be read."""
    return not (
        tensor.requires_grad
        or _internals.is_wrapped(tensor)
        or _modes.is_traced(tensor)
        or forward_ad.unpack_dual(tensor).tangent is not None
    )


def unseen() -> contextlib.AbstractContextManager[Any]:
    """Hides the registry's own work on tensors from modes and transforms. The functions below run within it."""
    return _internals.no_torch_function() if _modes.is_unobserved() else _modes.suspended()


def watch_of(vector: Tensor) -> Watch:
    xp = library_of(vector)
    return select(xp.device).watch(xp)  # type: ignore[attr-defined]


def _view(vector: Tensor) -> Hashable:
    return vector.data_ptr(), vector.shape, vector.stride(), vector.dtype


def _stamp(vector: Tensor) -> Hashable:
    return None if vector.is_inference() else _internals.version(vector), watch_of(vector).errors


def _sightings_of(vector: Tensor) -> Any:
    """A replay may find other values in a tensor, so a CUDA graph starts with none of the earlier sightings."""
    tables: Any = _sightings if (during_capture := recorded()) is None else during_capture
    storage = vector.untyped_storage()
    if storage not in tables:
        tables[storage] = weakref.WeakValueDictionary() if during_capture is None else {}
    return tables[storage]


def _sighting(vector: Tensor) -> _Sighting | None:
    sighting = _sightings_of(vector).get(_view(vector))
    return sighting if sighting and sighting.stamp == _stamp(vector) else None


def hold(owner: object, vector: Tensor, kept: Any) -> None:
    """Keeps what is known of `vector` for as long as `owner` lives, or if that is None the vector's memory."""
    held = memo_of(vector.untyped_storage() if owner is None else owner).setdefault("held", {})
    held[type(kept), _view(vector)] = kept
    if len(held) > _MOST_HELD:
        held.pop(next(iter(tuple(held))), None)


def find(vector: Tensor, owner: object = None) -> Contents | None:
    """The contents of `vector`. None on a GPU, unless they have been noted since its last counted write."""
    if not _device.is_on_gpu(vector):
        key = library_of(vector), host(), digest(vector)
        contents = _by_hash.get(key) or _by_hash.setdefault(key, Contents(digest=key))
        hold(owner, vector, contents)
        return contents
    sighting = _sighting(vector)
    if sighting is None:
        return None
    if vector.numel() and (_call.checked is None or sighting not in _call.checked):
        watch = watch_of(vector)
        watch.queue.entries[sighting] = functools.partial(_comparison, vector, sighting)
        _call.watch = watch, library_of(vector).stream()  # type: ignore[assignment]
        _check_off(sighting, vector, owner)
    return sighting.contents


def digest(tensor: Tensor) -> Hashable:
    """Equal for host tensors of equal type, shape and values."""
    import xxhash  # a program that passes only a Graph, or GPU tensors, runs without it

    values = tensor.resolve_neg().contiguous()
    memory = host_view(values.data_ptr(), (values.nbytes,), "uint8")  # `numpy` would forbid resizing it for good
    return tensor.dtype, tensor.shape, xxhash.xxh3_128_intdigest(memory)


def _comparison(vector: Tensor, sighting: _Sighting, stream: Stream) -> Comparison | None:
    with unseen():
        if _sighting(vector) is not sighting:
            return None
        copy, row, size = sighting.contents.copy, sighting.contents.row, vector.itemsize
        assert copy is not None
        length, copy_size = len(vector), copy.array.itemsize
        start = copy.read_on(stream) + row * length * copy_size
        return Comparison(_device.address(vector), length, vector.stride(0) * size, size, start, copy_size)


def _check_off(sighting: _Sighting, vector: Tensor, owner: object) -> None:
    if recorded() is None:
        hold(owner, vector, sighting)
    if _call.checked is not None:
        _call.checked[sighting] = vector
        if len(_call.checked) > _MOST_CHECKED:
            del _call.checked[next(iter(_call.checked))]


def note(vector: Tensor, contents: Contents, owner: object = None) -> Contents:
    """Records that a vector on a GPU holds `contents`."""
    sighting = _sightings_of(vector)[_view(vector)] = _Sighting(vector, contents)
    _check_off(sighting, vector, owner)
    return contents


def _contents_of(vector: Tensor) -> Contents:
    if (contents := find(vector)) is not None:
        return contents
    return note(vector, Contents(Owned(library_of(vector), vector.clone(memory_format=torch.contiguous_format))))


@_modes.hidden_from_dynamo
def remember_for(tensors: Sequence[Tensor], key: Hashable, make: Callable[[], T], memo: Memo | None = None) -> T:
    """As `remember`, for a result that depends on what `tensors` hold. Only the latest result is kept.

    `memo` is by default that of the first tensor's contents.
    """
    if not all(map(is_constant, tensors)):
        return make()
    with unseen():
        found = [_contents_of(vector) for tensor in tensors for vector in _vectors(tensor)]
    latest: Memo = remember(found[0].memo if memo is None else memo, key, dict)
    now = tuple(map(weakref.ref, found))
    if now not in latest and recorded() is None:
        latest.clear()
    return remember(latest, now, make)


def from_warm_up(tensors: Sequence[Tensor], key: Hashable, memo: Memo | None = None) -> Any:
    """While a CUDA graph is recorded: what `remember_for` gave before, or None. A replay on other values gives NaN."""
    token = is_looking_back.set(True)
    try:
        found: list[Any] = [find(vector) for tensor in tensors for vector in _vectors(tensor)]
        if not all(found):
            return None
        kept = (found[0].memo if memo is None else memo).get(key, {}).get(tuple(map(weakref.ref, found)))
        if not kept:
            return None
        watch_of(tensors[0]).before_launch(library_of(tensors[0]).stream())  # type: ignore[arg-type]
    finally:
        is_looking_back.reset(token)
    # Every replay reads them, and it cannot outlive the tensor.
    memo_of(tensors[0].untyped_storage()).setdefault("recorded", {})[id(kept)] = kept, found
    return kept


def _vectors(tensor: Tensor) -> Sequence[Tensor]:
    return tensor.unbind() if tensor.ndim == 2 and len(tensor) == 2 else [tensor.reshape(-1)]


def known_copy(private: Tensor) -> Tensor:
    """A copy of a `[2, E]` tensor that nothing will change. All such copies are recognised without a wait."""
    with unseen():
        copy, memo, rows = lasting_copy(private), memo_of(private), private.unbind()
        if not _device.is_on_gpu(private):
            remember(memo, "contents", lambda: [find(row) for row in rows])
            return copy
        found = remember(memo, "contents", lambda: [Contents(Owned(library_of(row), row.detach())) for row in rows])
        for row, contents in zip(copy.unbind(), found):
            note(row, contents)
        _call.has_copies = True
        return copy


def unchanged_vector(index: Any) -> Tensor | None:
    """A GPU vector that this call was given with `index` as its contents, if PyTorch has counted no write since."""
    with unseen():
        found = (item for item in (_call.checked or {}).items() if item[0].contents.index is index)
        return next((vector for sighting, vector in found if _sighting(vector) is sighting), None)


def before_write(target: Tensor) -> None:
    """Forgets what a GPU tensor holds. Capture sees writes that PyTorch does not count, and calls this for each."""
    if not _sightings:
        return
    with unseen():
        storage = target.untyped_storage() if _internals.has_storage(target) else None
    if storage is not None and storage in _sightings:
        if _call.watch:
            _call.watch[0].before_launch(_call.watch[1])  # the queued comparisons need the values as they are now
        _sightings.pop(storage, None)


@contextlib.contextmanager
def one_call() -> Iterator[None]:
    """Within this, each GPU vector is compared only once."""
    if _call.checked is not None:
        yield
        return
    _call.checked, _call.has_copies, _call.watch = {}, False, None
    try:
        yield
        if _call.has_copies and _call.watch and _call.watch[0].queue.entries:
            _call.watch[0].wait(_call.watch[1])  # no kernel has run, which would have turned old edges into NaN
    finally:
        _call.checked = None
        if _call.watch:
            _call.watch[0].queue.entries.clear()


@contextlib.contextmanager
def outside_call() -> Iterator[None]:
    """Within this, the enclosing `one_call` does not count."""
    outer = _call.checked, _call.has_copies, _call.watch
    _call.checked = None
    try:
        yield
    finally:
        _call.checked, _call.has_copies, _call.watch = outer
