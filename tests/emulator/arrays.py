"""`cupy.ndarray`: a NumPy view of emulated device memory that NumPy itself cannot reach."""

import math
import operator
from types import SimpleNamespace

import numpy as np

from . import lending, memory, state
from .cuda import Device

_CUBLAS = {"matmul", "rmatmul", "imatmul", "dot", "tensordot", "einsum"}
routines = {}  # the functions of `cupy` by name, for NumPy's dispatch protocols


def allocate(shape, dtype, zeroed=False, order="C"):
    dtype = np.dtype(dtype)
    if dtype.kind not in "biufcV" and dtype.name != "bfloat16":
        raise ValueError(f"Unsupported dtype {dtype}")
    shape = tuple(map(operator.index, shape if isinstance(shape, tuple | list) else [shape]))
    if min(shape, default=0) < 0:
        raise ValueError("Negative dimensions are not allowed")
    owner = memory.Allocation(math.prod(shape) * dtype.itemsize, zeroed)
    return _view(np.asarray(owner).view(dtype).reshape(shape, order=order), owner)


def _view(host, owner):
    array = object.__new__(ndarray)
    array._host, array._owner = host, owner
    return array


def borrow(host, owner):
    """A device array over a NumPy view of another library's memory, which `owner` keeps alive."""
    low, high = getattr(np.lib, "array_utils", np).byte_bounds(host)
    loan = lending.lend(owner, low, high - low)
    return _view(np.ndarray(host.shape, host.dtype, np.asarray(loan), strides=host.strides), loan)


def _owner(host):
    while host is not None and not isinstance(host, memory.Allocation | lending.Loan):
        host = getattr(host, "base", None)
    return host


def _like(host):
    return allocate(host.shape, host.dtype, order="F" if host.flags.fnc else "C")


def upload(host):
    if state.current.stream in state.captures:
        raise RuntimeError("the current stream is capturing, so H2D transfers are disallowed")
    array = _like(host)
    array._host[...] = host
    state.note("uploads", state.Transfer(host.nbytes, state.current.stream, state.current.device))
    return array


def _unwrap(value, seen, convert):
    if isinstance(value, ndarray):
        seen.append(value)
        return convert(value._host)
    if isinstance(value, np.ndarray):
        raise TypeError(f"Unsupported type {type(value)}")
    if type(value) in (tuple, list):
        return type(value)(_unwrap(item, seen, convert) for item in value)
    return value


def _bind(function, args, kwargs, convert=lambda host: host):
    """The call on NumPy views, and the device arrays that it reads."""
    seen = []
    args = _unwrap(args, seen, convert)
    kwargs = {key: _unwrap(value, seen, convert) for key, value in kwargs.items()}

    def call():
        with np.errstate(all="ignore"):
            return function(*args, **kwargs)

    return call, seen


def _begin(name, inputs):
    device = state.current.device
    for array in inputs:
        if array._owner.device != device:
            raise ValueError(
                f"The device where the array resides ({array._owner.device}) is different from the "
                f"current device ({device})."
            )
    if name.strip("_") in _CUBLAS and state.current.stream in state.captures:
        raise NotImplementedError("calling cuBLAS API during stream capture is currently unsupported")
    state.note("operations", state.Call(name, state.current.stream, device))


def mutate(name, function, *args, **kwargs):
    """Queues a NumPy function that writes into one of its arguments."""
    call, inputs = _bind(function, args, kwargs)
    _begin(name, inputs)
    state.submit(state.current.stream, call)


def compute(name, function, *args, any_device=False, **kwargs):
    """Applies a NumPy function. Views stay views; other results get device memory and count as work."""
    if kwargs.get("out") is not None:
        mutate(name, function, *args, **kwargs)
        return kwargs["out"]
    call, inputs = _bind(function, args, kwargs)
    deferred = state.current.stream in state.captures or state.current.stream in state.delayed
    try:
        found = call()
    except IndexError:
        if not deferred:
            raise
        found = _bind(function, args, kwargs, np.zeros_like)[0]()  # earlier work has yet to fill the indices
    several = isinstance(found, tuple | list)
    results, fresh = [], []
    for position, host in enumerate(map(np.asarray, found if several else [found])):
        if (owner := _owner(host)) is None:
            results.append(_like(host))
            fresh.append((position, results[-1]._host))
        else:
            results.append(next((a for a in inputs if a._host is host), None))
            if results[-1] is None:
                results[-1] = _view(host, owner)

    def fill():
        values = call() if deferred else found
        for position, target in fresh:
            target[...] = values[position] if several else values

    if fresh:
        _begin(name, [] if any_device else inputs)
        state.submit(state.current.stream, fill)
    return (list if isinstance(found, list) else tuple)(results) if several else results[0]


def _index(key):
    """CuPy uploads host indices, and waits to learn how many elements a mask selects."""
    parts = key if isinstance(key, tuple) else (key,)
    parts = [upload(np.asarray(p)) if isinstance(p, np.ndarray) or (type(p) is list and p) else p for p in parts]
    masked = any(isinstance(part, ndarray) and part.dtype == bool for part in parts)
    ellipsis = () if any(part is ... for part in parts) else (...,)  # one element is a 0-d view, no scalar
    return (*parts, *ellipsis), masked


class ndarray:
    __module__ = "cupy"
    __slots__ = ("__weakref__", "_host", "_owner")
    __hash__ = None
    __array_priority__ = 100

    def __new__(cls, shape, dtype=float):
        return allocate(shape, dtype)

    @property
    def data(self):
        address = self._host.__array_interface__["data"][0] if self._owner.nbytes else 0
        return SimpleNamespace(ptr=address, device_id=self._owner.device, device=self.device)

    @property
    def device(self):
        return Device(self._owner.device)

    @property
    def flags(self):
        flags = self._host.flags
        return _Flags(c_contiguous=flags.c_contiguous, f_contiguous=flags.f_contiguous)

    @property
    def T(self):
        return self.transpose()

    def _read(self, name, stream=None):
        with self.device:
            state.host_wait(name, stream and stream.ptr)
        return self._host

    def get(self, stream=None, order="C"):
        return self._read("get", stream).copy(order)

    def set(self, arr):
        if not isinstance(arr, np.ndarray) or arr.dtype != self.dtype:
            raise TypeError(f"only a NumPy array of {self.dtype} can be set")
        if arr.shape != self.shape:
            raise ValueError(f"Shape mismatch. Old shape: {self.shape}, new shape: {arr.shape}")
        self[...] = upload(arr)

    def item(self):
        return self._read("item").item()

    def tolist(self):
        return self._read("tolist").tolist()

    def copy(self, order="C"):
        return compute("copy", np.ndarray.copy, self, order, any_device=True)

    def astype(self, dtype, order="K", copy=True):
        return compute("astype", np.ndarray.astype, self, dtype, order, copy=copy)

    def fill(self, value):
        mutate("fill", np.ndarray.fill, self, value)

    def sort(self, axis=-1):
        mutate("sort", np.ndarray.sort, self, axis)

    def __getitem__(self, key):
        key, masked = _index(key)
        if masked:
            state.host_wait("mask")
        return compute("getitem", operator.getitem, self, key)

    def __setitem__(self, key, value):
        key, masked = _index(key)
        if masked and isinstance(value, ndarray):
            state.host_wait("mask")
        mutate("setitem", operator.setitem, self, key, value)

    def __len__(self):
        return len(self._host)

    def __iter__(self):
        return (self[i] for i in range(len(self)))

    def __bool__(self):
        return bool(self._read("bool"))

    def __int__(self):
        return int(self._read("int"))

    def __float__(self):
        return float(self._read("float"))

    def __repr__(self):
        return repr(self._host)

    def __format__(self, spec):
        return format(self._read("format"), spec)

    def __reduce__(self):
        return upload, (self.get(),)

    def __deepcopy__(self, memo):
        with self.device:
            return self.copy()

    def __array__(self, dtype=None, copy=None):
        raise TypeError(
            "Implicit conversion to a NumPy array is not allowed. "
            "Please use `.get()` to construct a NumPy array explicitly."
        )

    def __array_ufunc__(self, ufunc, method, *inputs, **kwargs):
        if ufunc.__name__ not in routines or method not in ("__call__", "at"):
            return NotImplemented
        # NumPy turns a scalar on the left of a comparison into a 0-d array.
        inputs = [x[()] if isinstance(x, np.ndarray) and x.ndim == 0 else x for x in inputs]
        if "out" in kwargs:
            (kwargs["out"],) = kwargs["out"]
        return getattr(routines[ufunc.__name__], method)(*inputs, **kwargs)

    def __array_function__(self, function, types, args, kwargs):
        routine = routines.get(function.__name__)
        return NotImplemented if routine is None else routine(*args, **kwargs)

    def __dlpack_device__(self):
        return 2, self._owner.device

    def __dlpack__(self, **options):
        raise BufferError("emulated device memory cannot be exported to another library")


class _Flags(SimpleNamespace):
    def __getitem__(self, name):
        return getattr(self, name.lower())


def _method(name):
    return lambda self, *args, **kwargs: compute(name, getattr(np.ndarray, name), self, *args, **kwargs)


def _routine(name):
    return lambda self, *args, **kwargs: routines[name](self, *args, **kwargs)


def _operator(name, in_place=False):
    def apply(self, *other):
        if not all(isinstance(x, ndarray | np.ndarray | np.generic | int | float | complex) for x in other):
            return NotImplemented
        if in_place:
            mutate(name, getattr(np.ndarray, name), self, *other)
            return self
        return compute(name, getattr(np.ndarray, name), self, *other)

    return apply


def _complete_class():
    for name in ("shape", "dtype", "ndim", "size", "nbytes", "strides", "itemsize"):
        setattr(ndarray, name, property(operator.attrgetter(f"_host.{name}")))
    shaping = (
        "reshape",
        "view",
        "ravel",
        "flatten",
        "transpose",
        "squeeze",
        "swapaxes",
        "take",
        "clip",
        "round",
    )
    reducing = (
        "sum",
        "prod",
        "mean",
        "std",
        "var",
        "min",
        "max",
        "any",
        "all",
        "argmax",
        "argmin",
        "cumsum",
        "dot",
    )
    for name in shaping + reducing:
        setattr(ndarray, name, _method(name))
    for name in ("argsort", "nonzero", "repeat", "searchsorted"):
        setattr(ndarray, name, _routine(name))
    for name in ("eq", "ne", "lt", "le", "gt", "ge", "neg", "pos", "abs", "invert"):
        setattr(ndarray, f"__{name}__", _operator(f"__{name}__"))
    arithmetic = ("add", "sub", "mul", "truediv", "floordiv", "mod", "pow", "matmul")
    for name in (*arithmetic, "and", "or", "xor", "lshift", "rshift"):
        for prefix in ("", "r", "i"):
            setattr(ndarray, f"__{prefix}{name}__", _operator(f"__{prefix}{name}__", prefix == "i"))


_complete_class()
