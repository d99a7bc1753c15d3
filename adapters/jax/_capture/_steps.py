"""A jaxpr as one list of steps, with its nested calls written out."""

from __future__ import annotations

import dataclasses
import operator
import os
from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np

from gnnops._arrays.arrays import Array
from gnnops.adapters.jax._capture._sparse import jaxpr_of_sparse_product
from gnnops.adapters.jax._internals import Literal, Tracer, frames_of, is_plain_call, nested_jaxprs

#: These give an array that is filled with one number, if their argument is.
_KEEP_NUMBER = {"broadcast_in_dim", "convert_element_type", "reshape", "pvary", "stop_gradient"}
#: These do so for integers. With them JAX makes even a fixed index count from the end.
_ON_INTEGERS: dict[str, Callable[..., Any]] = {
    "lt": operator.lt,
    "add": lambda a, b: (a + b) % 2**64,  # NumPy holds no more bits, and the cast to the result's type wraps too
    "select_n": lambda which, *cases: cases[which] if 0 <= which < len(cases) else None,
}
JAX_FOLDER = os.path.dirname(jax.__file__) + os.sep
_OWN = JAX_FOLDER, os.path.dirname(os.path.dirname(__file__)) + os.sep


class Value:
    """One array of a program. It is an argument, a constant, or a result of `step`."""

    def __init__(self, aval: Any, step: Step | None = None, constant: Array = None) -> None:
        self.aval, self.step, self.constant = aval, step, constant
        self.shape: tuple[int, ...] = getattr(aval, "shape", ())
        self.dtype = str(getattr(aval, "dtype", ""))
        #: Whether it can be computed while tracing.
        self.is_known = constant is not None and not isinstance(constant, Tracer)
        #: What all of its elements are, if that is plain to see.
        self.number: float | None = None

    def made_by(self, *names: str) -> Step | None:
        return self.step if self.step and self.step.name in names else None


@dataclasses.dataclass(eq=False)
class Step:
    equation: Any
    inputs: Sequence[Value]
    #: The calls that it was written out of, innermost first.
    callers: Sequence[Any]

    def __post_init__(self) -> None:
        self.name: str = self.equation.primitive.name
        self.params: dict[str, Any] = self.equation.params
        self.outputs = [Value(var.aval, self) for var in self.equation.outvars]
        for y in self.outputs:
            y.is_known = self.is_pure() and self.name != "pvary" and all(x.is_known for x in self.inputs)
            if (number := self._number()) is not None:
                with np.errstate(all="ignore"):
                    y.number = np.real(np.array(number).astype(y.aval.dtype)).item()

    def _number(self) -> Any:
        numbers = [x.number for x in self.inputs]
        if self.name in _ON_INTEGERS and all(isinstance(number, int) for number in numbers):
            return _ON_INTEGERS[self.name](*numbers)
        return numbers[0] if self.name in _KEEP_NUMBER else None

    def is_pure(self) -> bool:
        return not self.equation.effects and self.name != "rng_uniform"

    def place(self) -> str:
        """The innermost line that led to it, outside installed libraries if there is one."""
        calls = (self.equation, *self.callers)
        frames = [frame for call in calls for frame in frames_of(call) if not frame[0].startswith(_OWN)]
        path, line = next((frame for frame in frames if "-packages" not in frame[0]), frames[0] if frames else ("", 0))
        return f"{os.path.basename(path)}:{line}"


class Listing:
    """Equal steps on indices are listed once, so an index that each layer computes anew is sorted only once."""

    def __init__(self, closed: Any, is_linear: bool = False) -> None:
        self.steps: list[Step] = []
        self._seen: dict[Any, Any] = {}
        self.inputs = [Value(var.aval) for var in getattr(closed, "jaxpr", closed).invars]
        #: With `is_linear`, the arguments are tangents, and so is whatever is computed from one.
        self._tangents = set(self.inputs if is_linear else ())
        self.outputs = self._listed(closed, self.inputs)

    def is_inlined(self, equation: Any, inputs: Sequence[Value]) -> bool:
        if equation.primitive.name == "custom_jvp_call":  # on tangents it is linear, and needs no rule
            return not self._tangents.isdisjoint(inputs)
        return equation.primitive.name == "jit" and is_plain_call(equation.params)

    def visit(self, step: Step) -> None:
        """Called as each step is listed."""

    def _listed(self, closed: Any, arguments: Sequence[Value], *callers: Any) -> list[Value]:
        jaxpr = getattr(closed, "jaxpr", closed)
        values = dict(zip(jaxpr.invars, arguments))
        values |= {var: self._constant(var.aval, x) for var, x in zip(jaxpr.constvars, getattr(closed, "consts", ()))}

        def value_of(atom: Any) -> Value:
            return self._constant(atom.aval, atom.val) if isinstance(atom, Literal) else values[atom]

        for equation in jaxpr.eqns:
            inputs = list(map(value_of, equation.invars))
            if self.is_inlined(equation, inputs):
                outputs = self._listed(nested_jaxprs(equation.params)[0], inputs, equation, *callers)
            elif product := jaxpr_of_sparse_product(equation):
                outputs = self._listed(product, inputs, equation, *callers)
            else:
                outputs = self._added(Step(equation, inputs, callers)).outputs
            values.update(zip(equation.outvars, outputs))
        return list(map(value_of, jaxpr.outvars))

    def _constant(self, aval: Any, array: Array) -> Value:
        value = Value(aval, constant=array)
        if value.is_known and not value.shape and value.dtype.startswith(("float", "bfloat", "int", "uint", "bool")):
            value.number = np.asarray(array).item()
        return self._seen.setdefault((aval, id(array) if value.number is None else repr(value.number)), value)

    def _added(self, step: Step) -> Step:
        if step.is_pure() and all(y.dtype.startswith(("int", "uint", "bool")) for y in step.outputs):
            # A scatter's name says all that its nested jaxpr does.
            params = [item for item in step.params.items() if item[0] != "update_jaxpr" or step.name == "scatter"]
            earlier = self._seen.setdefault((step.equation.primitive, *step.inputs, *params), step)
            if earlier is not step:
                return earlier
        self.steps.append(step)
        self._tangents.update(() if self._tangents.isdisjoint(step.inputs) else step.outputs)
        self.visit(step)
        return step
