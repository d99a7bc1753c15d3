"""What one captured call keeps track of."""

from __future__ import annotations

import math
import os
import threading
import traceback
import weakref
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.utils.weak import WeakIdKeyDictionary

import gnnops
from gnnops._backends.cuda import policy

from .. import _device, _gpu_limits, _modes
from .._compile import sizes
from .._edges.index import Index, index_of
from . import _context

#: (Edges - nodes) times (features + 16). Below this, recording a weighted sum and sorting its new graph cost two
#: CPU cores more than the kernel saves. Nodes count against it since their table is copied, and the 16 is PyTorch's
#: cost for a row of any width.
LEAST_WORK = 1_400_000
#: The layers of a deep model share that sort, so a gather in one of them counts this many times.
_IN_DEEP_MODEL = 1.5
#: That holds for this many features at most, since PyTorch moves longer rows well.
_WIDEST_IN_DEEP_MODEL = 128
#: The attribute that marks such a model, or its layers.
DEEP = "_gnnops_is_deep"
#: A call that has fused work on its edges has paid for capture and the sort. A gather then counts this many times.
_BESIDE_KERNELS = 4
#: A linear map with this many multiplications repays capture by itself, on the host's kernel.
_LARGE_PRODUCT = 2**25
#: A smaller map runs there too if the call's gathers are likely to be fused. It takes them to have its own width, and
#: this many edges a node.
_USUAL_DEGREE = 5
#: This many multiplications in an edge's linear map count as one of its features.
_FEATURE_COST = 48
#: Code that is compiled for changing sizes is fused from this many edges on, whatever the width.
_MANY_EDGES = 2**16
#: On a GPU such code is fused once a layer of width 64 would be, whose edges each count this many elements.
_USUAL_ELEMENTS = 64 + policy.EDGE_ELEMENTS
#: A call may be a whole loop over batches, whose indices must not all be kept.
_MOST_INDICES = 256
#: The folders of the code that carries out a user's operation.
_LIBRARIES = tuple(str(Path(module.__file__).parent) + os.sep for module in (torch, gnnops, _modes))  # type: ignore[arg-type]


class Work(NamedTuple):
    """The sizes that decide whether something is fused. `cost` is the features + 16 of `LEAST_WORK`, or a multiple."""

    edges: float
    rows: float = 0
    cost: float = 1

    def saved(self, more_edges: float = 1, fewer_rows: float = 1) -> float:
        """What counts towards `LEAST_WORK`, once the edges and the rows are multiplied by these factors."""
        edges, rows = self.edges * more_edges, self.rows * fewer_rows
        return (edges - rows) * self.cost if policy.is_dense(edges, rows) else 0


class Scope:
    """One call of a layer, or of a function given to `fuse`.

    Attributes:
        owner: the layer or function.
        edge_counts: the lengths of its indices, by which other arrays with a row for each edge are recognised.
        gpu: the device of its first tensor on a GPU, if it has one.
        maps: the shapes of the owner's weights.
        models: the modules among which equivariant ones are looked for.
        lazy_counts: the numbers of edges of the lazy tensors that it has made.
        gathered_widths, mapped_widths: of the gathers and the linear maps that feed tensor products.
        has_mapped: whether a linear map ran on the host's kernel, whose last bits may differ from PyTorch's.
        declined: the gathers and linear maps that it left to PyTorch for being too small. It is empty on a GPU.
        has_selected: whether `index_select` made a large gather that was not fused.
        is_in_function: whether it began inside a custom Function, as under a reentrant checkpoint.
        is_traced: whether a compiler or a transform of `torch.func` watches it, so that autograd knows no lazy tensor.
        is_opaque: whether its indices cannot be read. `opaque` then has their `End`s, by view and number of rows.
        origins: for each copy that it made of such an index, what was copied.
        positions: the `End`s of dense lists of neighbours, by their shapes.
        lazies: the lazy tensors that it made and that are still alive.
        indices: kept until the next call, which then finds them sorted.
        work: that of its largest gather, as for `LEAST_WORK`.
        launches: how many reductions it fused.
        has_kernels: whether it launched any term, even one for each edge.
        held: tensors that were saved under a checkpoint, and are guarded until the call ends.
        stored: why arrays were computed for every edge after all, and their widths.
    """

    def __init__(self, owner: Any, tensors: list[Tensor], edge_counts: set[int], maps: set[tuple[int, int]]) -> None:
        self.owner, self.edge_counts, self.maps, self._tensors = owner, edge_counts, maps, tensors
        self.gpu = next((x.device for x in tensors if _device.is_on_gpu(x)), None)
        self.has_mapped = False
        self.declined: set[Work] = set()
        self.saving_hook = _context.saving_hook()
        self.is_in_function = _context.inside_autograd_function() and not torch.is_grad_enabled()
        self.models: list[torch.nn.Module] = []
        self.lazy_counts: set[int] = set()
        self.gathered_widths: set[int] = set()
        self.mapped_widths: set[int] = set()
        self.is_traced, self._setting = not _modes.is_unobserved(), None
        if self.is_traced:
            self._setting, self._tensors = _context.setting(), []
            lengths = [size for x in tensors if not x.is_floating_point() for size in x.shape]
            self._longest = max(lengths, key=lambda size: sizes.example(size, 0), default=0)
        self.is_opaque = _modes.is_tracing() or _device.is_capturing()
        self.opaque: dict[Any, Any] = {}
        self.origins: Any = WeakIdKeyDictionary() if self.is_opaque else {}
        self.positions: dict[str, Any] = {}
        self.lazies: weakref.WeakValueDictionary[int, Any] = weakref.WeakValueDictionary()
        self.indices: dict[Index, None] = {}
        self.work, self.launches = 0.0, 0
        self.has_kernels = self.has_selected = False
        self.held: list[Tensor] = []
        self.stored: dict[str, int] = {}

    @property
    def is_on_gpu(self) -> bool:
        return self.gpu is not None

    def note_table(self, table: Any) -> None:
        """Where a call's tensors are hidden in an object or a closure, its first gather tells the device."""
        if self.gpu is None and isinstance(table, Tensor) and _device.is_on_gpu(table):
            self.gpu = table.device

    def index(self, values: Tensor) -> Index:
        index = index_of(_modes.peeled(values) if self.is_traced else values, self._tensors)
        self.indices[index] = None
        if len(self.indices) > _MOST_INDICES:
            del self.indices[next(iter(self.indices))]
        self.edge_counts.add(index.count)
        return index

    def note_gather(self, edges: int, rows: int) -> None:
        """Even a gather that is not fused, such as one of coordinates, tells how many edges the call has made."""
        if not self.is_traced and policy.is_dense(edges, rows) and edges > max(self.edge_counts):
            self.edge_counts.add(edges)

    def example(self, size: int) -> int:
        """`size` as a number. One that only the data tell is taken for that of the longest index."""
        return size if type(size) is int else sizes.example(size, max(self.edge_counts) or 2**30)

    def include(self, part: Scope) -> None:
        """Takes over what a checkpoint inside it did."""
        self.indices |= part.indices
        self.work, self.launches = max(self.work, part.work), self.launches + part.launches
        self.has_kernels |= part.has_kernels
        self.has_mapped |= part.has_mapped
        self.declined |= part.declined
        self.has_selected |= part.has_selected
        for reason, width in part.stored.items():
            self.note_stored(reason, width)

    def is_worth_it(self, edges: int, rows: int, width: int, entries: int | None = None) -> bool:
        """Whether to fuse a gather of `edges` rows, each of `width`, from a table of `rows`.

        `entries` are those of the edges' linear map. If it is yet to come, it is taken to be the owner's largest that
        could take both ends' rows.
        """
        if self.is_traced and not type(edges) is type(rows) is type(width) is int:
            return self._is_worth_it_at_any_size(edges, rows, width, entries)
        if not 1 < edges < 2**31 or not width:
            return False
        is_gather = entries is None
        if entries is None:
            entries = max((n * m for n, m in self.maps if 2 * width <= m <= 4 * width), default=0)
        cost: float = width + 16 + entries // _FEATURE_COST
        if edges in self.lazy_counts:
            cost *= _BESIDE_KERNELS
        elif is_gather and not self.is_traced and DEEP in getattr(self.owner, "__dict__", ()):
            cost = max(cost, _IN_DEEP_MODEL * (min(width, _WIDEST_IN_DEEP_MODEL) + 16))
        work = Work(edges, rows, cost).saved()
        if self.gpu is not None:
            work = LEAST_WORK if self._gains_on(self.gpu, edges, rows, width) else min(work, LEAST_WORK - 1)
        elif work < LEAST_WORK:
            self.declined.add(Work(edges, rows, cost))
        if width in self.gathered_widths and self._ignores_host_time():
            work = LEAST_WORK
        self.work = max(self.work, work)
        return work >= LEAST_WORK or torch.are_deterministic_algorithms_enabled()

    def keeps_map_lazy(self, outputs: int, edges: int) -> bool:
        """Whether a linear map of `edges` rows gives the weights of a tensor product that is worth fusing."""
        if outputs not in self.mapped_widths:
            return False
        return self._ignores_host_time() or any(self.is_worth_it(edges, 0, width) for width in self.gathered_widths)

    def _ignores_host_time(self) -> bool:
        """Whether tensor products gain at any size: on the host, or in a CUDA graph."""
        return self.gpu is None or _gpu_limits.may_be_replayed(self.gpu, self.owner)

    def _least_elements(self, gpu: torch.device) -> int:
        is_compiled = self.is_traced and self.is_opaque and not torch.compiler.is_exporting()
        return _gpu_limits.least_elements(gpu, is_compiled)

    def _gains_on(self, gpu: torch.device, edges: int, rows: int, width: int) -> bool:
        """Whether fusing a gather saves the host's time; or in a CUDA graph, the device's."""
        if not policy.is_worth_fusing(edges, rows, width, policy.LEAST_REPLAYED_ELEMENTS):
            return False
        if edges in self.lazy_counts or policy.is_worth_fusing(edges, rows, width, self._least_elements(gpu)):
            return True
        return _gpu_limits.may_be_replayed(gpu, self.owner)

    def _is_worth_it_at_any_size(self, edges: int, rows: int, width: int, entries: int | None) -> bool:
        """Either choice is right at every size, so the sizes of the call that is traced decide."""
        count = self.example(edges)
        # If only the data tell the rows, as after a mask of the nodes, the graph is taken to be a usual one.
        unknown_rows = count if sizes.is_certain(rows >= edges) else count // _USUAL_DEGREE
        now = count, sizes.example(rows, unknown_rows), self.example(width)
        if torch.compiler.is_exporting():  # whose examples are small, and whose widths must stay symbols if they are
            return sizes.is_certain(width == now[2]) and (type(edges) is not int or self.is_worth_it(*now, entries))
        if self.is_worth_it(*now, entries):
            return True
        is_dense = policy.is_dense(now[0], now[1])
        # A guard has the code compiled again for a graph that is worth fusing. It can read only the inputs' sizes.
        edges = edges if sizes.example(edges, 0) else self._longest
        rows = rows if sizes.example(rows, 0) else 0
        if type(edges) is int:
            return False
        many = _MANY_EDGES if self.gpu is None else self._least_elements(self.gpu) // _USUAL_ELEMENTS
        if is_dense and now[0] >= many:
            return True
        return not sizes.is_known((edges < many) | (2 * edges < 3 * rows)) and is_dense

    def takes_product(self, x: Tensor, matrix: Tensor) -> bool:
        """Whether to give the product of rows and a matrix to the host's kernel."""
        if self.is_on_gpu or (self.is_traced and not self.is_opaque):
            return False
        multiplications = self.example(math.prod(x.shape[:-1]) * matrix.numel())
        width = min(map(self.example, matrix.shape), default=0)
        by_itself = multiplications / _LARGE_PRODUCT * LEAST_WORK
        beside_gathers = max(self.edge_counts) * (1 - 1 / _USUAL_DEGREE) * (width + 16)
        work = max(by_itself, beside_gathers)
        if work < LEAST_WORK and not (self.has_kernels or self.lazy_counts):
            self.declined.add(Work(work))
            return False
        self.has_mapped = True
        return True

    def is_current(self) -> bool:
        """Whether no checkpoint and no custom Function has begun since it did; and if it is traced, no transform."""
        if self.is_traced and self._setting != _context.setting():
            return False
        return self.saving_hook is _context.saving_hook() and self.is_in_function == _context.inside_autograd_function()

    def note_stored(self, reason: str, width: int) -> None:
        if reason:
            self.stored[reason] = max(width, self.stored.get(reason, 0))


class _Current(threading.local):
    scope: Scope | None = None
    #: The layer or function that is running, captured or not.
    owner: Any = None
    #: While `describe` runs: what each owner's calls did.
    outcomes: dict[Any, list[Any]] | None = None


current = _Current()


def is_running(owner: Any) -> bool:
    """Whether a call of `owner` is part of one that has begun.

    One in a checkpoint of its own is not, since it will run again by itself.
    """
    if current.owner is not owner:
        return False
    hook, scope = _context.saving_hook(), current.scope
    return hook is None or (scope is not None and scope.owner is owner and scope.saving_hook is hook)


def active() -> Scope | None:
    """The scope that records operations now, if any.

    None does inside a custom Function, whose results autograd takes over; inside a checkpoint, which will
    run again with no scope; or under a transform or tracer that began after the scope did.
    """
    scope = current.scope
    return scope if scope is not None and scope.is_current() and (scope.is_traced or _modes.is_unobserved()) else None


def can_read(x: Tensor) -> bool:
    """Whether a rule may look at the values of `x`."""
    return not (_modes.is_traced(x) or _device.is_capturing())


def scope() -> Scope:
    """The scope that a rule runs in."""
    assert current.scope is not None
    return current.scope


def reason_for(name: str) -> str:
    """Why the function of this name computes a lazy tensor. For `describe` it adds the line that called it."""
    reason = name.removeprefix("get ") or "a TorchScript module"
    if current.scope is None or current.scope.is_current():
        reason += " has no fused form for these arguments"
    else:
        reason += " runs inside a checkpoint or a custom Function"
    stack = traceback.extract_stack() if current.outcomes is not None else ()
    callers = [line for line in stack if not line.filename.startswith(_LIBRARIES)]
    return f"{reason}, at {Path(callers[-1].filename).name}:{callers[-1].lineno}" if callers else reason
