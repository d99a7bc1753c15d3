"""The functions of `cupy`: NumPy's, on device arrays, with CuPy's restrictions and waits."""

import numpy as np

from . import lending, state
from .arrays import allocate, compute, mutate, ndarray, routines, upload
from .cuda import namespace

_UFUNCS = """abs absolute add bitwise_and bitwise_or bitwise_xor ceil cos divide equal exp exp2 expm1 floor
    floor_divide fmax fmin greater greater_equal invert isfinite isinf isnan left_shift less less_equal log
    log1p log2 logical_and logical_not logical_or logical_xor maximum minimum mod multiply negative
    not_equal power reciprocal remainder right_shift rint sign signbit sin sqrt square subtract tanh
    true_divide"""
_PLAIN = """all allclose amax amin any argmax argmin around array_equal atleast_1d atleast_2d
    broadcast_arrays broadcast_to clip column_stack concatenate copy count_nonzero cumsum diff dot einsum
    expand_dims flip hstack isclose isin matmul max mean min moveaxis nan_to_num outer pad prod ravel
    reshape roll round split squeeze stack std sum swapaxes take take_along_axis tensordot tile transpose
    var vstack"""
_WAITING = "argwhere bincount flatnonzero nonzero unique"  # the result's size depends on the data
_CREATING = "arange eye full linspace ones"


def _offer(function):
    routines[function.__name__] = function
    return function


def _needs_device_array(name, args):
    items = [item for arg in args for item in (arg if isinstance(arg, tuple | list) else [arg])]
    if not any(isinstance(item, ndarray) for item in items):
        raise TypeError(f"cupy.{name} needs a cupy.ndarray, and got {[type(arg).__name__ for arg in args]}")


def _wrap(name, creates=False, waits=False):
    def routine(*args, **kwargs):
        if not creates:
            _needs_device_array(name, args)
        if waits:
            state.host_wait(name)
        return compute(name, getattr(np, name), *args, **kwargs)

    routine.__name__ = name
    return routine


class _Ufunc:
    def __init__(self, name):
        self.__name__, self._function = name, getattr(np, name)

    def __call__(self, *args, out=None, dtype=None, casting="same_kind"):
        if any(isinstance(arg, list | tuple) for arg in args):
            raise TypeError(f"Unsupported type: cupy.{self.__name__} takes arrays and scalars")
        count = self._function.nin
        out = args[count] if len(args) > count else out
        return compute(self.__name__, self._function, *args[:count], out=out, dtype=dtype, casting=casting)

    def at(self, a, indices, b=None):
        if self.__name__ not in ("add", "subtract", "maximum", "minimum"):
            raise NotImplementedError(f"`cupy_{self.__name__}.at` is not supported yet")
        mutate(f"{self.__name__}.at", self._function.at, a, indices, b)


routines.update({name: _Ufunc(name) for name in _UFUNCS.split()})
routines.update({name: _wrap(name) for name in _PLAIN.split()})
routines.update({name: _wrap(name, waits=True) for name in _WAITING.split()})
routines.update({name: _wrap(name, creates=True) for name in _CREATING.split()})


@_offer
def empty(shape, dtype=float, order="C"):
    return allocate(shape, dtype, order=order)


@_offer
def zeros(shape, dtype=float, order="C"):
    result = allocate(shape, dtype, zeroed=True, order=order)
    state.note("memsets", state.Transfer(result.nbytes, state.current.stream, state.current.device))
    if state.current.stream in state.captures:
        state.submit(state.current.stream, lambda: result._host.fill(0))
    return result


@_offer
def empty_like(prototype, dtype=None, shape=None):
    order = "F" if prototype.flags.f_contiguous and not prototype.flags.c_contiguous else "C"
    return empty(prototype.shape if shape is None else shape, prototype.dtype if dtype is None else dtype, order)


@_offer
def full_like(a, fill_value, dtype=None, shape=None):
    result = empty_like(a, dtype, shape)
    result.fill(fill_value)
    return result


@_offer
def zeros_like(a, dtype=None, shape=None):
    return full_like(a, 0, dtype, shape)


@_offer
def ones_like(a, dtype=None, shape=None):
    return full_like(a, 1, dtype, shape)


@_offer
def array(obj, dtype=None, copy=True, order="K"):
    if isinstance(obj, ndarray):
        if obj.device.id != state.current.device:
            obj, copy = obj.copy(), False
        return obj.astype(obj.dtype if dtype is None else dtype, order or "K", bool(copy))
    if isinstance(obj, list | tuple) and obj and all(isinstance(item, ndarray) for item in obj):
        return array(routines["stack"](obj), dtype, False, order)
    return upload(np.asarray(obj, dtype, order))


@_offer
def asarray(a, dtype=None, order=None):
    return array(a, dtype, False, order)


@_offer
def ascontiguousarray(a, dtype=None):
    if not isinstance(a, ndarray):
        raise TypeError(f"Argument 'a' has incorrect type (expected cupy.ndarray, got {type(a).__name__})")
    if a.flags.c_contiguous and (dtype is None or a.dtype == dtype):
        return a
    return compute("ascontiguousarray", np.ascontiguousarray, a, dtype)


@_offer
def asnumpy(a, stream=None, order="C"):
    return a.get(stream, order) if isinstance(a, ndarray) else np.asarray(a, order=order)


@_offer
def from_dlpack(array):
    for kind, export in lending.exporters.items():
        if isinstance(array, kind):
            return export(array)
    if not isinstance(array, ndarray):
        raise BufferError(f"CuPy imports only device memory, and this {type(array).__name__} is on the host")
    return array.view()


@_offer
def copyto(dst, src, casting="same_kind"):
    mutate("copyto", np.copyto, dst, src, casting)


@_offer
def where(condition, x=None, y=None):
    if x is None and y is None:
        return routines["nonzero"](condition)
    _needs_device_array("where", [condition])
    return compute("where", np.where, condition, x, y)


def _sorting(name):
    def routine(a, axis=-1, kind=None):
        if kind not in (None, "stable"):
            raise ValueError("kind can only be None or 'stable'")
        _needs_device_array(name, [a])
        return compute(name, getattr(np, name), a, axis, "stable")

    return routine


routines.update(sort=_sorting("sort"), argsort=_sorting("argsort"))


@_offer
def lexsort(keys):
    if not isinstance(keys, ndarray):
        raise TypeError("cupy.lexsort takes one array of keys, not a sequence")
    return compute("lexsort", np.lexsort, keys)


@_offer
def searchsorted(a, v, side="left"):
    if not isinstance(a, ndarray) or not (isinstance(v, ndarray) or np.isscalar(v)):
        raise NotImplementedError("Only int or ndarray are supported for a and v")
    return compute("searchsorted", np.searchsorted, a, v, side)


@_offer
def repeat(a, repeats, axis=None):
    if isinstance(repeats, ndarray):
        state.host_wait("repeat")
    return compute("repeat", np.ndarray.repeat, a, repeats, axis)


@_offer
def result_type(*arrays_and_dtypes):
    return np.result_type(*(x.dtype if isinstance(x, ndarray) else x for x in arrays_and_dtypes))


routines.update(shape=lambda a: a.shape, ndim=lambda a: a.ndim, size=lambda a: a.size)

_generator = np.random.RandomState()


def _drawing(name):
    def draw(*args, dtype=int if name == "randint" else float, **kwargs):
        return compute(name, lambda: np.asarray(getattr(_generator, name)(*args, **kwargs), dtype))

    return draw


random = namespace(
    "cupy.random",
    seed=_generator.seed,
    **{name: _drawing(name) for name in ("randint", "rand", "randn", "random", "standard_normal", "uniform", "normal")},
)
