"""The gather limit: a kernel that only reads the rows that an operator reads, in the same order, on the CPU.

It adds no floats and writes no result, so it shows how much of an operator's time is spent waiting for rows.
"""

import ctypes
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import numpy as np

from gnnops._backends import compiler, threads
from gnnops._backends.cpu.launch import HERE, load
from gnnops._backends.variant import Variant
from gnnops._bench.cases import LIMIT, Contender, Entry, WrongResult
from gnnops._bench.problem import Problem

_PARTS = HERE / "threads.h", Path(__file__).with_name("gather.cpp")
#: Each variant's edges between a prefetch and its use.
_AHEAD = (16, 48)


def contenders(problem: Problem, name: str = LIMIT) -> Iterator[Contender]:
    for ahead in _AHEAD:
        yield Contender(name, partial(_entry, problem, ahead), f"{ahead} ahead")


def _words(problem: Problem, name: str) -> np.ndarray:
    """The memory that gnnops reads, with its alignment and its pages, as rows of 16-bit words."""
    if problem.case.arrays == "torch":
        import torch

        return problem.array(name, "torch").detach().flatten(1).view(torch.uint16).numpy()
    array = problem.array(name, "numpy")
    return array.reshape(len(array), -1).view(np.uint16)


def _gather(words: np.ndarray, indices: np.ndarray, ahead: int) -> Callable[[], int]:
    try:
        kernel = load(Variant("gather", _PARTS, (("ROW_BYTES", words[0].nbytes), ("AHEAD", ahead)))).gather
    except compiler.CompileError as error:
        raise NotImplementedError(f"the gather limit needs a C++ compiler: {error}") from None
    kernel.argtypes = [ctypes.c_int64] * 4
    return lambda: kernel(words.ctypes.data, indices.ctypes.data, len(indices), threads.requested())


def _entry(problem: Problem, ahead: int) -> Entry:
    gathers, checksums = [], []
    for name, csr in problem.gathered():
        words = _words(problem, name)
        gathers.append(_gather(words, csr.indices, ahead))
        checksums.append(int(words.sum(1, np.uint16)[csr.indices].sum(dtype=np.uint16)))

    def run() -> list[int]:
        return [gather() for gather in gathers]

    def verify(found: list[int]) -> None:
        if found != checksums:
            raise WrongResult(f"the rows that were read have the checksums {found}; expected {checksums}")

    return Entry(run, run, verify)
