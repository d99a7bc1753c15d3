"""What gathers and scatters go by, and JAX's meaning of an index that is out of range."""

from __future__ import annotations

import math
from typing import NamedTuple

import jax
import jax.numpy as jnp

from gnnops._arrays.arrays import Array
from gnnops.adapters.jax._capture._steps import Step, Value

_Mode = jax.lax.GatherScatterMode
#: The scatters that kernels do, and what each gives for no edges.
IDENTITIES = {"scatter-add": 0, "scatter-max": -math.inf, "scatter-min": math.inf}


class End(NamedTuple):
    """Each edge's row, and how many rows there are. Unless it `clips`, a scatter drops an edge that is out of range."""

    ids: Value
    rows: int
    clips: bool

    @property
    def edges(self) -> int:
        return self.ids.shape[0]

    def is_target_of(self, scatter: End) -> bool:
        """Whether a gather by this end reads, for each edge that the scatter keeps, the row that the edge goes to."""
        if scatter.clips:
            return self == scatter
        own, theirs = _before_narrowing(self.ids), _before_narrowing(scatter.ids)
        is_alike = (self.rows, self.ids.dtype) == (scatter.rows, scatter.ids.dtype)
        return is_alike and theirs in (own, _before_wrapping(own))


class Access(NamedTuple):
    """A scatter of whole rows, or a gather of the same part of each row."""

    end: End
    #: Of the table's rows.
    axis: int
    #: Of the edges, in the array that is gathered or scattered.
    edge_axis: int
    #: The part of the table that is used: where it starts along each axis, and where it stops.
    bounds: tuple[tuple[int, ...], tuple[int, ...]]


def access_of(step: Step) -> Access | None:
    """None unless one vector of indices picks slices along one axis."""
    (table, index, *_), numbers = step.inputs, step.params["dimension_numbers"]
    if len(index.shape) != 2 or numbers.operand_batching_dims or not table.aval.size:
        return None
    rows, window = step.outputs[0] if step.name == "gather" else step.inputs[2], numbers[0]
    (edge_axis,) = set(range(len(rows.shape))) - set(window)
    return _gather(step, edge_axis) if step.name == "gather" else _scatter(step, edge_axis)


def _scatter(step: Step, edge_axis: int) -> Access | None:
    (table, index, rows), (window, dropped, axes) = step.inputs, step.params["dimension_numbers"][:3]
    if len(axes) != 1 or dropped != axes:
        return None
    axis = int(axes[0])
    if [rows.shape[at] for at in window] != [size for at, size in enumerate(table.shape) if at != axis]:
        return None
    return Access(_end(step, index, axis), axis, edge_axis, ((0,) * len(table.shape), table.shape))


def _gather(step: Step, edge_axis: int) -> Access | None:
    """The index has a column for each axis that is indexed, as in `x[i, 2:6]` or a `vmap` of `x[i]`."""
    (table, index), sizes = step.inputs, step.params["slice_sizes"]
    axes = list(map(int, step.params["dimension_numbers"].start_index_map))
    join = _before_varying(index).made_by("concatenate") if len(axes) > 1 else None
    columns = join.inputs if join else [index]
    if [column.shape for column in columns] != [(index.shape[0], 1)] * len(axes):
        return None
    starts, moving = [0] * len(sizes), {}
    for axis, column in zip(axes, columns):
        if join and column.number is not None:
            starts[axis] = int(column.number)
        else:
            moving[axis] = column
    if len(moving) != 1:
        return None
    ((axis, column),) = moving.items()
    stops = [table.shape[at] if at == axis else start + int(sizes[at]) for at, start in enumerate(starts)]
    if sizes[axis] != 1 or min(starts) < 0 or any(stop > size for stop, size in zip(stops, table.shape)):
        return None
    return Access(_end(step, column, axis), axis, edge_axis, (tuple(starts), tuple(stops)))


def _end(step: Step, column: Value, axis: int) -> End:
    return End(_bare(column), step.inputs[0].shape[axis], step.params["mode"] is _Mode.CLIP)


def _bare(index: Value) -> Value:
    """The same indices, before an axis of length 1 was added."""
    step = _before_varying(index).made_by("broadcast_in_dim", "reshape")
    return _before_varying(step.inputs[0] if step and step.inputs[0].shape == index.shape[:1] else index)


def _before_varying(index: Value) -> Value:
    """Under `shard_map`, JAX gives an index that all devices share the type of the array that it is used with."""
    step = index.made_by("pvary")
    return _before_varying(step.inputs[0]) if step else index


def _before_narrowing(index: Value) -> Value:
    """With 64-bit types on, JAX narrows an index just before it is used."""
    step = index.made_by("convert_element_type")
    return step.inputs[0] if step and (step.inputs[0].dtype, index.dtype) == ("int64", "int32") else index


def _before_wrapping(index: Value) -> Value | None:
    """`i`, if `index` differs from it only where `i < 0`. That is how NumPy's indexing counts from the end."""
    choice = index.made_by("select_n")
    test = choice and choice.inputs[0].made_by("lt")
    if choice and test and test.inputs[0] is choice.inputs[1] and test.inputs[1].number == 0:
        return test.inputs[0]
    return None


def rows_of_edges(index: Array, end: End, drops: bool) -> Array:
    """int32. Out of range it is -1 if the edge `drops`, or else one of the two rows that `with_outer_rows` adds."""
    index = index.reshape(-1)
    is_above = index > index.dtype.type(min(end.rows - 1, jnp.iinfo(index.dtype).max))
    below, above = (0, end.rows - 1) if end.clips else (-1, -1) if drops else (end.rows, end.rows + 1)
    return jnp.where(index < 0, below, jnp.where(is_above, above, index.astype(jnp.int32))).astype(jnp.int32)


def joins_indices(step: Step) -> bool:
    """Whether `step` joins two vectors of integers, as code does that adds loops to its edges."""
    is_pair = step.name == "concatenate" and len(step.inputs) == 2
    return is_pair and len(step.outputs[0].shape) == 1 and jnp.issubdtype(step.outputs[0].dtype, jnp.integer)


def joined(first: Array, second: Array) -> Array:
    """`jnp.concatenate`. On several threads, XLA's own can take longer than all the kernels."""
    return jnp.pad(first, (0, len(second))) + jnp.pad(second, (len(first), 0))


def with_outer_rows(table: Array, gather: Step) -> Array:
    """Adds what the gather gives below the first row and above the last.

    JAX reads them from those two rows, so their derivatives are its own: a tangent, but no gradient.
    """
    two_rows = jnp.stack([table[0], table[-1]])
    numbers = jax.lax.GatherDimensionNumbers(tuple(range(1, table.ndim)), (0,), (0,))
    options = {name: gather.params[name] for name in ("mode", "fill_value")}
    outer = jax.lax.gather(two_rows, jnp.array([[-1], [2]]), numbers, (1, *table.shape[1:]), **options)
    return jnp.concatenate([table, outer])
