"""The edge weights that a graph holds."""

from __future__ import annotations

from gnnops import _checks
from gnnops._dtypes import FLOATS, INTEGERS, accumulator
from gnnops._library import Array, Library
from gnnops._owned import Constant, capturing
from gnnops._structure import Structure


class Weights:
    """Weights that a framework is tracing, which can only be passed along."""

    def __init__(self, array: Array, dtype: str) -> None:
        self.array = array
        #: The type in which users get them back.
        self.dtype = dtype

    def on(self, xp: Library, dtype: str) -> Array:
        """As a float32 or float64 array of `xp`. It must not reach a user."""
        return xp.base.astype(self.array, dtype)


class ConstantWeights(Weights):
    """A private copy, in each accumulator type that has been asked for."""

    def __init__(self, xp: Library, array: Array, dtype: str) -> None:
        storage = xp.storage
        with xp.plain(), storage.plain():
            wide = storage.adopt(xp.astype(array, accumulator(dtype)))
            self.first = Constant(storage, storage.contiguous(storage.copy(wide)))
            xp.wait_for_storage()
        super().__init__(self.first.array, dtype)
        self._copies = {self.first.dtype: self.first}
        self._negative: bool | None = None

    def on(self, xp: Library, dtype: str) -> Array:
        return self.constant(xp, dtype).on(xp)

    def constant(self, xp: Library, dtype: str) -> Constant:
        constant = self._copies.get(dtype)
        if constant is None:
            storage = xp.base.storage
            with storage.plain():
                constant = Constant(storage, storage.astype(self.first.on(storage), dtype))
            if not capturing(storage):
                constant = self._copies.setdefault(dtype, constant)
        return constant

    def any_negative(self, xp: Library) -> bool:
        """Waits for the device the first time."""
        if self._negative is None:
            with xp.storage.plain():
                self._negative = bool((self.first.on(xp.storage) < 0).any())
        return self._negative


def hold(xp: Library, structure: Structure, weight: Array) -> Weights | None:
    """Checks the `weight` argument of a graph whose arrays are `xp`'s."""
    if weight is None:
        return None
    if isinstance(weight, list | tuple):
        with xp.plain():
            weight = xp.from_numpy(_checks.listed(weight, "float64"))
    xp, (weight,) = _checks.arrays(structure, {"weight": weight})
    _checks.shape("weight", weight, "[num_edges]", structure.num_edges)
    dtype = xp.dtype(weight)
    if dtype not in (*FLOATS, *INTEGERS, "bool"):
        raise TypeError(f"weight has type {dtype}; expected real numbers")
    if xp.needs_gradient(weight):
        raise ValueError(
            "weight requires a gradient, but a graph's weights are constants; expected a detached array. "
            "Pass learned weights to the operator as edge_weight"
        )
    if dtype not in FLOATS:
        dtype = "float64" if xp.index_type == "int64" else "float32"
    if xp.is_traced(weight) or structure.tracer is not None:
        return Weights(xp.copy(weight), dtype)
    return ConstantWeights(xp, weight, dtype)
