"""What a known graph owns, as JAX arrays."""

from __future__ import annotations

import weakref
from typing import Any

from gnnops._arrays.arrays import Array
from gnnops._arrays.owned import Owned
from gnnops._operators.base import Library
from gnnops._runtime.adapters import library_of
from gnnops._structure.weights import CONSTANTS, Constant

#: The index that makes `[E]` into `[E, 1]`.
COLUMN = (..., None)

_VIEWS: weakref.WeakKeyDictionary[Owned, dict[Any, Array]] = weakref.WeakKeyDictionary()
#: By the `id` of a view, since JAX arrays cannot be hashed and need not share the constant's address.
_VIEWED: weakref.WeakValueDictionary[int, Constant] = weakref.WeakValueDictionary()


def view(xp: Library, owned: Owned, index: Any = ...) -> Array:
    """An owned array at `index`. Users may get hold of it and donate it, after which it is made anew."""
    views = _VIEWS.get(owned) or _VIEWS.setdefault(owned, {})
    x = views.get(index)
    if x is None or x.is_deleted():
        with xp.storage.untraced():
            x = views[index] = xp.adopt(owned.on(xp.storage)[index])
    return x


def note(original: Array, adopted: Array) -> Array:
    constant = CONSTANTS.get(library_of(original).address(original))
    if constant is not None:
        _VIEWED[id(adopted)] = constant
    return adopted


def constant_of(xp: Library, x: Array) -> Constant | None:
    """The constant weights of which `x` is the private view or the column."""
    constant = _VIEWED.get(id(x))
    if constant is not None and (x is _VIEWS.get(constant, {}).get(COLUMN) or x is constant.on(xp)):
        return constant
    return None
