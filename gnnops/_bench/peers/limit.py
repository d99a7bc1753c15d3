"""The gather limit: a kernel that only reads the rows that an operator reads, in the same order, on the CPU.

It adds no floats and writes no result, so it shows how much of an operator's time is spent waiting for rows.
The writing limit also fills a new result, which no operator can avoid.
"""

import ctypes
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from gnnops._backends import compiler, threads
from gnnops._backends.cpu import pages
from gnnops._backends.cpu.launch import HERE, load
from gnnops._backends.variant import Variant
from gnnops._bench.cases import LIMIT, WRITING_LIMIT, Contender, Entry, WrongResult
from gnnops._bench.inputs.problem import Problem

_PARTS = HERE / "threads.h", Path(__file__).with_name("gather.cpp")
#: Each variant's edges between a prefetch and its use.
_AHEAD = (16, 48)


def contenders(problem: Problem, name: str = LIMIT) -> Iterator[Contender]:
    for ahead in _AHEAD:
        yield Contender(name, partial(_entry, problem, ahead), f"{ahead} ahead")


def with_writing(problem: Problem) -> Iterator[Contender]:
    """The gather limit, and for a forward sum without weights the writing limit too."""
    yield from contenders(problem)
    if problem.case.work == "sum" and not problem.case.backward:
        for ahead in _AHEAD:
            yield Contender(WRITING_LIMIT, partial(_writing_entry, problem, ahead), f"{ahead} ahead")


def _words(problem: Problem, name: str) -> np.ndarray:
    """The memory that gnnops reads, with its alignment and its pages, as rows of 16-bit words."""
    if problem.case.arrays == "torch":
        import torch

        return problem.array(name, "torch").detach().flatten(1).view(torch.uint16).numpy()
    array = problem.array(name, "numpy")
    return array.reshape(len(array), -1).view(np.uint16)


def _gather(words: np.ndarray, indices: np.ndarray, ahead: int) -> Callable[..., int]:
    """A function that returns the checksum. It takes the address and size of a result to fill, if there is one."""
    try:
        kernel = load(Variant("gather", _PARTS, (("ROW_BYTES", words[0].nbytes), ("AHEAD", ahead)))).gather
    except compiler.CompileError as error:
        raise NotImplementedError(f"the gather limit needs a C++ compiler: {error}") from None
    kernel.argtypes = [ctypes.c_int64] * 6
    return partial(_launch, kernel, words, indices)


def _launch(kernel: Any, words: np.ndarray, indices: np.ndarray, out: int = 0, size: int = 0) -> int:
    return kernel(words.ctypes.data, indices.ctypes.data, len(indices), out, size, threads.requested())


def _checksum(words: np.ndarray, indices: np.ndarray) -> int:
    return int(words.sum(1, np.uint16)[indices].sum(dtype=np.uint16))


def _entry(problem: Problem, ahead: int) -> Entry:
    gathers, checksums = [], []
    for name, csr in problem.gathered():
        words = _words(problem, name)
        gathers.append(_gather(words, csr.indices, ahead))
        checksums.append(_checksum(words, csr.indices))

    def run() -> list[int]:
        return [gather() for gather in gathers]

    def verify(found: list[int]) -> None:
        if found != checksums:
            raise WrongResult(f"the rows that were read have the checksums {found}; expected {checksums}")

    return Entry(run, run, verify)


def _writing_entry(problem: Problem, ahead: int) -> Entry:
    """The result comes from the same allocator as gnnops's, with the same request for huge pages."""
    words, indices = _words(problem, "x"), problem.edges.csr.indices
    gather, size = _gather(words, indices, ahead), words.nbytes
    if problem.case.arrays == "torch":
        import torch

        allocate: Any = partial(torch.empty, size, dtype=torch.uint8)
        address: Any = torch.Tensor.data_ptr
    else:
        allocate, address = partial(np.empty, size, np.uint8), lambda array: array.ctypes.data

    def run() -> tuple[int, Any]:
        out = allocate()
        if size >= pages.LARGE:
            pages.ask_for_huge(address(out), size)
        return gather(address(out), size), out

    def verify(found: tuple[int, Any]) -> None:
        if found[0] != _checksum(words, indices) or (found[1] != 1).any():
            raise WrongResult("a row was not read, or a byte of the result was not written")

    return Entry(run, run, verify)
