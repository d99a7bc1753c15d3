"""Runs an operator on concrete arrays. What depends only on the graph and the signature is worked out once."""

from __future__ import annotations

import ctypes
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any

from gnnops._arrays.arrays import Array, Shape
from gnnops._arrays.owned import Owned
from gnnops._backends.base import Backend, GraphAt, Schedule, SortedAt
from gnnops._backends.selection import select
from gnnops._operators.base import Library, Operator
from gnnops._operators.declarations import Signature, row_counts
from gnnops._runtime.binding import Composite, GradientSetup, bind, gradient_setup, row_order_variant, signature_of
from gnnops._structure.edge_list import SortedEdges
from gnnops._structure.topology import Topology
from gnnops._structure.weights import CONSTANTS

_MOST_LAUNCHES = 256  # that an edge list keeps
#: What makes an output, and what gives its address.
_Allocator = tuple[Callable[[], Any], Callable[[Any], int]]


class PreparedLaunch:
    """An operator, ready to run on one graph. It takes the inputs that are present and gives the outputs made.

    Kernels see only addresses, so an operand may have any shape that holds the same entries. `shapes` has
    those that differ from the operator's own. With `returned_only`, an output that it lacks need not be an array.

    The edge list keeps its launches, so a launch must not keep the edge list: each call brings the topology along.
    """

    #: Whether `run_at` serves.
    takes_addresses = True
    #: The prepared calls of its backward pass. They hold the edge list, which would make a reference cycle
    #: if that kept the launch. So only the launches of a prepared call have them.
    backward_calls: dict[Hashable, Any] | None = None

    def __init__(
        self,
        xp: Library,
        backend: Backend,
        op: Operator,
        signature: Signature,
        rows: Sequence[int],
        gas: bool,
        shapes: Mapping[str, Shape],
        returned_only: bool = False,
    ) -> None:
        self.xp, self.op, self.rows, self._gas, self.shapes = xp, op, rows, gas, shapes
        self._backend = backend
        self.bound = bound = bind(self._backend, op, signature)
        self.on_host, self._returned_only = xp.device == "cpu", returned_only
        self._allocators: list[_Allocator] = []
        #: By whether the weights are in row order. Each is made on first use, with the sorted edges that it reads.
        self._schedules: list[tuple[Schedule, list[SortedEdges]] | None] = [None, None]
        self._for_gradients: dict[tuple[bool, ...], tuple[PreparedLaunch, GradientSetup] | None] = {}
        self._row_order = row_order_variant(self._backend, bound, gas)

    def _make_allocators(self) -> list[_Allocator]:
        """On first use, since a launch that autograd replaces by `for_gradients` never runs."""
        self._allocators = list(map(self._allocator, self.bound.outputs))
        return self._allocators

    def _allocator(self, name: str) -> _Allocator:
        if name not in self.shapes and self._returned_only and self.on_host:
            # Working space that nobody reads afterwards. Plain bytes are ten times quicker to get than a tensor.
            return ctypes.c_char * self.bound.span(name, self.rows).size, ctypes.addressof
        shape = self.shapes[name] if name in self.shapes else self.operand_shape(name)
        return self.xp.allocator(shape, self.bound.outputs[name].dtype), self.xp.address

    def operand_shape(self, name: str) -> Shape:
        """The shape in which the operator, and so its derivative rule, knows an operand."""
        if name in self.bound.outputs:
            result = self.bound.outputs[name]
            return self.rows[result.rows], *result.tail
        rows = self.op.inputs[self.op.input_names.index(name)].rows
        return self.rows[rows], *self.bound.inputs[name][0]

    def run(self, topology: Topology | None, inputs: Sequence[Array], outputs: Sequence[Array] = ()) -> Sequence[Array]:
        """Fills the outputs, which it allocates unless they are given."""
        inputs = list(map(self.xp.contiguous, inputs))
        return self.run_at(topology, list(map(self.xp.address, inputs)), outputs)

    def run_at(self, topology: Topology | None, addresses: list[int], outputs: Sequence[Array] = ()) -> Sequence[Array]:
        """`run` for inputs that kernels can read where they are. Every call passes here, so it is kept short."""
        xp = self.xp
        if outputs:
            addresses += map(xp.address, outputs)
        else:
            outputs = []
            for allocate, address_of in self._allocators or self._make_allocators():
                output = allocate()
                outputs.append(output)
                addresses.append(address_of(output))
        ordered = self._ordered_weights(topology, addresses) if self._row_order else None
        in_row_order = ordered is not None
        schedule, reads = self._schedules[in_row_order] or self._schedule(topology, in_row_order)
        run, scratch_bytes = schedule
        if self.on_host:
            run(addresses, 0, None)
            return outputs
        stream = xp.stream()
        for owned in (topology.edges if topology else None, ordered, *reads):
            if owned:
                owned.read_on(stream)
        scratch = xp.empty((scratch_bytes,), "uint8") if scratch_bytes else None
        run(addresses, xp.address(scratch) if scratch_bytes else 0, stream)
        return outputs

    def _ordered_weights(self, topology: Topology | None, addresses: list[int]) -> Owned | None:
        """Where the weights are a graph's constant, points `addresses` at their copy in row order, and returns it.

        The caller holds the copy until it has launched, because the weights' graph may be collected at any moment.
        """
        assert self._row_order is not None and topology is not None
        name, _ = self._row_order
        position = self.bound.positions[name]
        constant = CONSTANTS.get(addresses[position])
        if constant is None or constant.array.shape != (topology.num_edges,):
            return None
        if constant.dtype != self.bound.inputs[name][1]:
            return None
        ordered = constant.in_row_order(self.xp, topology.sorted_edges(self.xp))
        if ordered is not None:
            addresses[position] = ordered.address
        return ordered

    def _schedule(self, topology: Topology | None, in_row_order: bool) -> tuple[Schedule, list[SortedEdges]]:
        launch = self.bound
        if in_row_order and self._row_order:
            launch = bind(self._backend, self._row_order[1], launch.signature)
        graph, reads = None, []
        if topology is not None:
            places: list[SortedAt | None] = [None, None]
            for transposed in launch.directions(topology.gas):
                edges = topology.sorted_edges(self.xp, transposed)
                places[transposed] = SortedAt(edges.layout, edges.address, edges.has_long_row)
                reads.append(edges)
            clustered = topology.edges.natural is not None
            graph = GraphAt(topology.sizes, *topology.end_addresses(None), tuple(places), topology.complete, clustered)
        made = self._schedules[in_row_order] = launch.schedule(graph, self.rows), reads
        return made

    def for_gradients(self, tracked: tuple[bool, ...]) -> tuple[PreparedLaunch, GradientSetup] | None:
        """`tracked` says which inputs a framework wants gradients for. None if none of them has one."""
        found = self._for_gradients.get(tracked)
        if found is None:
            setup = gradient_setup(self._backend, self.bound, tracked)
            if setup is not None:
                # Never `self`, even for the same operator: that cycle would delay freeing the sorted edges.
                rest = self.bound.signature, self.rows, self._gas, self.shapes
                found = type(self)(self.xp, self._backend, setup.op, *rest), setup
                found[0].backward_calls = None if self.backward_calls is None else {}
            self._for_gradients[tracked] = found
        return found


class _CompositeLaunch(PreparedLaunch):
    takes_addresses = False

    def run(self, topology: Topology | None, inputs: Sequence[Array], outputs: Sequence[Array] = ()) -> Sequence[Array]:
        assert isinstance(self.op, Composite) and topology is not None
        outputs = outputs or [allocate() for allocate, _ in self._make_allocators()]

        def named(names: Mapping[str, object], arrays: Sequence[Array]) -> dict[str, Array]:
            return {name: self.xp.reshape(x, self.operand_shape(name)) for name, x in zip(names, arrays)}

        self.op.run(self.xp, topology, named(self.bound.inputs, inputs), named(self.bound.outputs, outputs))
        return outputs


def prepare_launch(
    xp: Library, backend: Backend, op: Operator, topology: Topology, signature: Signature, shapes: Mapping[str, Shape]
) -> PreparedLaunch:
    """`shapes` has the inputs and the outputs that the caller will read; or is empty, for the operator's own."""
    rows = row_counts(topology, ())
    if isinstance(op, Composite):
        return _CompositeLaunch(xp, backend, op, signature, rows, topology.gas, shapes)
    return PreparedLaunch(xp, backend, op, signature, rows, topology.gas, shapes, returned_only=bool(shapes))


def launch_for(xp: Library, op: Operator, topology: Topology | None, inputs: Sequence[Array]) -> PreparedLaunch:
    """The launch that the edge list keeps for these inputs, which have None for the absent ones."""
    backend, signature = select(xp.device), signature_of(xp, inputs)
    if topology is None:
        return PreparedLaunch(xp, backend, op, signature, row_counts(None, inputs), False, {})
    kept = topology.edges.launches
    key = op, signature, topology.flipped, topology.gas, xp, backend
    launch = kept.get(key)
    if launch is None:
        launch = prepare_launch(xp, backend, op, topology, signature, {})
        keep(kept, key, launch, _MOST_LAUNCHES)
    return launch


def keep(cache: dict[Hashable, Any], key: Hashable, value: Any, limit: int) -> None:
    """Adds an entry, in place of the oldest if the cache is full."""
    if len(cache) >= limit:
        cache.pop(next(iter(tuple(cache))), None)  # the copy is safe while other threads add entries
    cache[key] = value


def present(arrays: Sequence[Array]) -> list[Array]:
    return [x for x in arrays if x is not None]


def all_outputs(launch: PreparedLaunch, made: Sequence[Array]) -> tuple[Array, ...]:
    """With None for each output that is not made."""
    return tuple(map(dict(zip(launch.bound.outputs, made)).get, launch.op.output_names))


def execute(
    op: Operator, topology: Topology | None, xp: Library, inputs: Sequence[Array], outputs: Sequence[Array] = ()
) -> tuple[Array, ...]:
    """Fills the outputs on `xp`'s stream. Unless `outputs` has those that are made, `xp` allocates them."""
    launch = launch_for(xp, op, topology, inputs)
    return all_outputs(launch, launch.run(topology, present(inputs), outputs))
