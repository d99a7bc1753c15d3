"""Checks of users' arguments. Each error names the argument, what was found and what was expected."""

from __future__ import annotations

import math
import numbers
import operator
import sys
from collections.abc import Sequence
from typing import Any

import numpy as np

from gnnops._arrays.arrays import Array
from gnnops._arrays.dtypes import EXACT, FLOATS, INTEGERS, LIMIT, accumulator, rounded
from gnnops._operators.base import Library
from gnnops._runtime.adapters import library_of
from gnnops._runtime.entry import MisplacedGraphError
from gnnops._runtime.libraries import NUMPY
from gnnops._structure.structure import Structure


def arrays(structure: Structure | None, named: dict[str, Array]) -> tuple[Library, list[Array]]:
    """The library of a call, and its arrays as that library's. None stays None; one must be given."""
    xp: Any = None if structure is None else structure.tracer
    mixed = False
    for name, x in named.items():
        if x is not None:
            library = library_of(x, name)
            if library is not xp:
                mixed = xp is not None
                if xp is None or library.rank > xp.rank:
                    xp = library
                if mixed:
                    break
    if mixed or xp is None:
        return _mixed_arrays(structure, named)
    _same_device(structure, xp, named)
    return xp, list(named.values())


def _mixed_arrays(structure: Structure | None, named: dict[str, Array]) -> tuple[Library, list[Array]]:
    libraries = {name: library_of(x, name) for name, x in named.items() if x is not None}
    if not libraries:
        raise TypeError(f"{next(iter(named))} is None; expected an array")
    candidates: dict[str, Any] = dict(libraries)
    if structure is not None and structure.tracer is not None:
        candidates["graph"] = structure.tracer
    leader = max(candidates, key=lambda name: candidates[name].rank)
    xp, accepted = candidates[leader], dict(named)
    for name, library in libraries.items():
        if library is not xp:
            accepted[name] = xp.accept(named[name], library)
            if accepted[name] is None:
                kind = ValueError if library.name == xp.name else TypeError
                raise kind(
                    f"{name} is a {library.name} array on {library.device}; expected a {xp.name} array on "
                    f"{xp.device}, like {leader}"
                )
    _same_device(structure, xp, named)
    return xp, list(accepted.values())


def _same_device(structure: Structure | None, xp: Library, named: dict[str, Array]) -> None:
    if structure is not None and structure.tracer is None and structure.device != xp.device:
        name = next(name for name, x in named.items() if x is not None)
        message = f"{name} is on {xp.device}; expected it on {structure.device}, like graph (see Graph.to)"
        error = MisplacedGraphError(message)
        error.library, error.device = xp.base.name, xp.device
        raise error


def beside_graph(xp: Library, structure: Structure, x: Array) -> Array:
    """`x`, moved to the GPU if it is a NumPy array for a JAX graph there: JAX takes NumPy's as its own."""
    if isinstance(x, np.ndarray) and structure.tracer is None and xp.device != "cpu" and xp.storage is not xp:
        with xp.storage.untraced():
            return xp.storage.from_numpy(x)
    return x


def given(**named: Array) -> None:
    for name, x in named.items():
        if x is None:
            raise TypeError(f"{name} is None; expected an array")


def features(xp: Library, named: dict[str, Array], reduce: str | None = None) -> tuple[str, list[Array]]:
    """The one type of these arrays, and the arrays in it. It is a float type, unless `reduce` is exact on integers."""
    allowed = (*FLOATS, *EXACT) if reduce in ("sum", "max", "min") else FLOATS
    first, dtype, promote = "", "", False
    for name, x in named.items():
        if x is not None:
            found = xp.dtype(x)
            if found not in allowed:
                with_reduce = f" with reduce={reduce!r}" if reduce and found in EXACT else ""
                expected = f"{', '.join(allowed[:-1])} or {allowed[-1]}"
                raise TypeError(f"{name} has type {found}{with_reduce}; expected {expected}")
            if not dtype:
                first, dtype = name, found
            elif found != dtype:
                if found in EXACT or dtype in EXACT or not xp.mixes_precision():
                    raise TypeError(f"{name} has type {found}; expected {dtype}, like {first}")
                dtype, promote = accumulator("float64" if "float64" in (found, dtype) else found), True
    return dtype, [xp.astype(x, dtype) if promote and x is not None else x for x in named.values()]


def weights(xp: Library, name: str, x: Array, dtype: str, wide: bool = False) -> Array:
    """Weights or scores for features of `dtype`, in its accumulator type. With `wide`, float64 goes with any float."""
    if x is None:
        return None
    found = xp.dtype(x)
    allowed = [dtype] if dtype in EXACT else [dtype, "float32", *(["float64"] if wide else [])]
    if found not in allowed and not (found in FLOATS and dtype in FLOATS and xp.mixes_precision()):
        expected = " or ".join(dict.fromkeys(allowed))
        raise TypeError(f"{name} has type {found}; expected {expected}, to go with {dtype} features")
    return xp.astype(x, accumulator(dtype))


def shape(name: str, x: Array, meaning: str, *sizes: Any) -> None:
    """`sizes` holds a size or None for each axis, and may end with `...`. `meaning` spells them out."""
    if x is None:
        return
    found, fixed = tuple(x.shape), sizes[:-1] if sizes[-1] is ... else sizes
    fits = len(found) >= len(fixed) if sizes[-1] is ... else len(found) == len(fixed)
    if not fits or any(want is not None and want != size for want, size in zip(fixed, found)):
        expected = ", ".join("..." if size is ... else "any" if size is None else str(size) for size in sizes)
        raise ValueError(f"{name} has shape {found}; expected {meaning} = [{expected}]")


def choice(name: str, value: Any, options: Sequence[str | None]) -> None:
    if not (value is None or isinstance(value, str)) or value not in options:
        raise ValueError(f"{name} is {value!r}; expected one of {', '.join(map(repr, options))}")


def flags(**named: Any) -> None:
    for name, value in named.items():
        if not isinstance(value, bool | np.bool_) and not (type(value) is int and value in (0, 1)):
            raise TypeError(f"{name} is {value!r}; expected True or False")


def number(name: str, value: Any, low: float = -math.inf, high: float = math.inf) -> float:
    if isinstance(value, bool) or not isinstance(value, numbers.Real):
        raise TypeError(f"{name} is of type {type(value).__name__}; expected a Python number")
    if not (math.isfinite(value) and low <= float(value) <= high):
        expected = "a finite number" if low == -math.inf else f"a number from {low:g} to {high:g}"
        raise ValueError(f"{name} is {value}; expected {expected}")
    return float(value)


def initial(value: Any, reduce: str, dtype: str) -> float | None:
    """The `initial` of a max or min, as features of `dtype` hold it."""
    if value is None:
        return None
    if reduce not in ("max", "min"):
        raise ValueError(f"initial was given with reduce={reduce!r}; expected 'max' or 'min'")
    if type(value).__name__ == "SymInt":
        value = int(value)  # it is one of the operator's fields, so a compiler has to fix it
    if isinstance(value, bool) or not isinstance(value, numbers.Real):
        raise TypeError(f"initial is of type {type(value).__name__}; expected a Python number")
    if dtype in EXACT:
        limits = np.iinfo(dtype)
        if not (limits.min <= value <= limits.max and value == int(value)):  # type: ignore[operator, call-overload]
            raise ValueError(f"initial is {value}; expected a whole number that {dtype} can hold, like the features")
        return int(value)  # type: ignore[call-overload]
    if value != value or (isinstance(value, int) and abs(value) > sys.float_info.max):
        raise ValueError(f"initial is {value}; expected a number that a float can hold, or an infinity")
    return float(rounded(value, dtype)) + 0.0  # -0.0 becomes 0.0, as equal operators share their launches


def count(name: str, value: Any) -> int:
    """A number of nodes or groups. A compiler's symbolic integer passes through."""
    if type(value).__name__ == "SymInt":
        return value
    try:
        size = operator.index(value)
    except TypeError:
        size = None
    if size is None or isinstance(value, bool):
        raise TypeError(f"{name} is {value!r}; expected an integer that is known when the call is made")
    if not 0 <= size < LIMIT:
        raise ValueError(f"{name} is {size}; expected at least 0 and below 2^31")
    return size


def listed_beside(x: Any, name: str, other: Array) -> Array:
    """A Python sequence as an array of the same library and device as the argument `other`."""
    if not isinstance(x, list | tuple | range):
        return x
    xp, array = library_of(other, name), listed(x)
    accepted = xp.accept(array, library_of(array))  # JAX keeps it known under `jit`
    return xp.from_numpy(array) if accepted is None else accepted


def listed(x: Any, empty: str = "int64") -> Array:
    """A Python sequence as a NumPy array; anything else as it is."""
    if isinstance(x, list | tuple | range):
        array = np.asarray(x)
        return array if array.size else array.astype(empty)
    return x


def indices(xp: Library, name: str, x: Array) -> None:
    if xp.dtype(x) not in INTEGERS:
        raise TypeError(f"{name} has type {xp.dtype(x)}; expected an integer type")
    if len(x.shape) != 1:
        raise ValueError(f"{name} has shape {tuple(x.shape)}; expected one axis")
    if isinstance(x.shape[0], int) and x.shape[0] >= LIMIT:
        raise ValueError(f"{name} has {x.shape[0]} entries; expected fewer than 2^31")


def seed(xp: Library, value: Any, used: bool = True) -> Array:
    """The seed as kernels read it, or None where nothing is dropped."""
    if isinstance(value, bool | float | str):
        raise TypeError(f"seed is {value!r}; expected an int, a one-element integer array or a JAX key")
    if type(value).__name__ == "SymInt":
        value = xp.base.full((1,), value, "int64")
    elif isinstance(value, int | np.integer):
        value = int(value)
        if not -(2**63) <= value < 2**64:
            raise ValueError(f"seed is {value}; expected an integer that fits 64 bits")
    elif value is not None:
        xp, library = xp.base, library_of(value, "seed")
        is_key = library.name == "JAX" and (library.dtype(value), value.shape) == ("uint32", (2,))
        is_key |= library.dtype(value).startswith("key") and math.prod(value.shape) == 1
        if not is_key and (library.dtype(value) not in INTEGERS or math.prod(value.shape) != 1):
            raise TypeError(
                f"seed is a {library.dtype(value)} array of shape {tuple(value.shape)}; expected one integer"
            )
        if library is not xp and library.name != xp.name and library.device == "cpu" and not is_key:
            value = int(NUMPY.adopt(value).reshape(()))
        elif library is not xp:
            value = xp.accept(value, library)
            if value is None:
                raise ValueError(
                    f"seed is a {library.name} array on {library.device}; expected an int, or a {xp.name} "
                    f"array on {xp.device}"
                )
    return xp.seed(value) if used else None
