"""Which back end runs, and on how many threads."""

from typing import Any

from gnnops._backends import selection, threads
from gnnops._runtime import checks


def backend(device: Any = "cpu") -> str:
    """The back end that serves arrays on `device`: "cuda", "cpu" or "reference"."""
    kind = str(device).partition(":")[0]
    checks.choice("device", kind, ("cpu", "cuda"))
    return "cuda" if kind == "cuda" else selection.host().name


def set_num_threads(count: int | None) -> None:
    """Sets the threads of the `cpu` back end. None follows OpenMP, and so `torch.set_num_threads`.

    Results do not depend on the count. A forked process always uses one thread.
    """
    if count is not None and not 1 <= checks.count("count", count) <= 4096:
        raise ValueError(f"count is {count}; expected 1 to 4096 threads, or None")
    threads.state.chosen = int(count or 0)


def get_num_threads() -> int:
    """The threads that host kernels use now."""
    return selection.host().threads()
