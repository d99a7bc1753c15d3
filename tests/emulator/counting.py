"""Counts what a piece of PyTorch code would ask of a GPU: its launches, PyTorch's own included, and its waits.

    with counted() as counts:       # inside `pytorch.on_the_emulator()`
        model(x, edge_index).sum().backward()
    assert len(counts.launches) < 100 and counts.waits == []

PyTorch's operators are read from its profiler, which changes no route. Each one counts as one launch, but for those in
`_SEVERAL`. Views, allocations and operators with an empty result launch nothing. An operator waits if its
result's size or a Python value depends on the data.

On the emulator every tensor is the device's, with one exception: a tensor made from a NumPy array or by `pin_memory`
is the host's until `to` uploads it. An upload counts as a launch, and as a wait too unless it is pinned and
`non_blocking`, as it does under `torch.cuda.set_sync_debug_mode`. A download is not seen until its values are read.
"""

import contextlib
import dataclasses
import functools
import weakref
from unittest import mock

import numpy as np
import torch
from torch.autograd.profiler import profile, record_function

from . import state

_FREE = {"empty", "empty_like", "empty_strided", "new_empty", "new_empty_strided", "resize_", "set_", "_unsafe_view"}
_FREE |= {"is_set_to"}  # which compares addresses
_WAITING = {"_local_scalar_dense", "nonzero", "masked_select", "equal", "bincount", "_unique2", "unique_dim"}
#: The launches of the gradient of `x[index]`, which sorts, as profiled on an H100. A few other operators take two.
_SEVERAL = {"IndexBackward0": {"_index_put_impl_": 13}}
_MARK = "counted: "


@dataclasses.dataclass
class Counts:
    """The names of the launches, and of whatever made the host wait. Both are filled when the block ends."""

    launches: list = dataclasses.field(default_factory=list)
    waits: list = dataclasses.field(default_factory=list)


@functools.cache
def _kind(name):
    """One of "free", "launch", and "composite" for an operator that only calls others."""
    namespace, _, name = name.partition("::")
    packet = getattr(torch.ops.aten, name, None) if namespace == "aten" else None
    if packet is None:
        return "composite"
    overloads = [getattr(packet, overload) for overload in packet.overloads() if not overload.endswith("out")]
    overloads = [overload for overload in overloads if torch._C._dispatch_has_kernel(overload.name())]
    if name in _FREE or any(torch.Tag.inplace_view in overload.tags for overload in overloads):
        return "free"
    composite = torch._C.DispatchKey.CompositeImplicitAutograd
    if all(overload.has_kernel_for_dispatch_key(composite) for overload in overloads):
        return "composite"
    return "free" if any(overload.is_view for overload in overloads) else "launch"


def _calls(event, name):
    return any(child.name == name or _calls(child, name) for child in event.cpu_children)


def _waits(name, event):
    if name == "repeat_interleave":  # unless it is told its result's size
        return _calls(event, "aten::item")
    return name in _WAITING or _calls(event, "aten::nonzero")  # as indexing by a mask does


def _has_empty_result(name, event):
    """Whether it made a new tensor from an empty one, and needed no memory for it."""
    inputs = getattr(event, "structured_input_shapes", event.input_shapes)  # PyTorch 2.11 has no shapes of a list
    shapes = [shape for given in inputs for shape in (given if name == "cat" else [given])]
    return not name.endswith("_") and not event.cpu_memory_usage and any(0 in shape for shape in shapes if shape)


def _add(counts, event):
    name, kind = event.name.removeprefix("aten::"), _kind(event.name)
    if name.startswith(_MARK):
        field, _, what = name.removeprefix(_MARK).partition(" ")
        getattr(counts, field).append(what)
    elif kind == "composite":
        for child in event.cpu_children:
            _add(counts, child)
    elif kind == "launch":
        if name != "_local_scalar_dense" and not _has_empty_result(name, event):
            caller = event.cpu_parent.name if event.cpu_parent else ""
            counts.launches += [name] * _SEVERAL.get(caller, {}).get(name, 1)
        if _waits(name, event):
            counts.waits.append(name)


def _mark(field, what):
    """A context that counts once in `field`, and hides the operators within."""
    return record_function(f"{_MARK}{field} {what}")


def _transfers():
    """Patches that tell the host's tensors from the device's, and mark what passes between them."""
    is_pinned = weakref.WeakKeyDictionary()  # by the storage of each host tensor
    from_numpy, to = torch.from_numpy, torch.Tensor.to

    def pinned_or_none(tensor):
        with torch._C.DisableTorchFunction():
            return is_pinned.get(tensor.untyped_storage()) if torch._C._has_storage(tensor) else None

    def on_host(tensor, pinned):
        is_pinned[tensor.untyped_storage()] = pinned
        return tensor

    def upload(tensor, waits):
        if waits:
            state.host_wait("upload")
        with _mark("launches", "upload"):
            return tensor.clone()

    @functools.wraps(to)
    def moved(tensor, *args, **kwargs):
        pinned = pinned_or_none(tensor)
        names_device = "device" in kwargs or any(isinstance(arg, str | torch.device) for arg in args)
        if pinned is not None and names_device:
            tensor = upload(tensor, not (pinned and kwargs.get("non_blocking")))
        return to(tensor, *args, **kwargs)

    def pin_memory(tensor):
        return on_host(from_numpy(tensor.detach().numpy().copy()), True)

    def creating(create):
        @functools.wraps(create)
        def created(data, *args, **kwargs):
            tensor = create(data, *args, **kwargs)
            is_upload = kwargs.get("device") is not None and isinstance(data, np.ndarray | list | int | float)
            return upload(tensor, True) if is_upload else tensor

        return created

    def reading(read):
        @functools.wraps(read)
        def values(tensor, *args, **kwargs):
            with _mark("waits", read.__name__) if pinned_or_none(tensor) is None else contextlib.nullcontext():
                return read(tensor, *args, **kwargs)

        return values

    functions = {name: creating(getattr(torch, name)) for name in ("tensor", "as_tensor")}
    methods = {name: reading(getattr(torch.Tensor, name)) for name in ("tolist", "numpy")}
    yield mock.patch.multiple(torch, from_numpy=lambda array: on_host(from_numpy(array), False), **functions)
    yield mock.patch.multiple(torch.Tensor, to=moved, pin_memory=pin_memory, **methods)


@contextlib.contextmanager
def counted():
    """Yields the `Counts` of this thread's PyTorch operators, and of every thread's work on the emulator."""
    counts = Counts()
    with contextlib.ExitStack() as stack:
        for patch in _transfers():
            stack.enter_context(patch)
        log = stack.enter_context(state.record())
        profiler = stack.enter_context(profile(record_shapes=True, profile_memory=True))
        yield counts
    for event in profiler.function_events:
        if event.cpu_parent is None:
            _add(counts, event)
    counts.launches += [entry.name for entry in log.launches + log.operations]
    counts.launches += ["memset"] * len(log.memsets) + ["upload"] * len(log.uploads)
    counts.waits += [entry.name for entry in log.host_waits]
