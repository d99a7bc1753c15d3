"""How many threads host kernels may use."""

import os
from pathlib import Path

_FORKED_WITHOUT_EXEC = 0x40  # Linux's PF_FORKNOEXEC


def _born_of_fork() -> bool:
    """Covers a fork that came before gnnops was imported."""
    try:
        return bool(int(Path("/proc/self/stat").read_text().rpartition(")")[2].split()[6]) & _FORKED_WITHOUT_EXEC)
    except (OSError, ValueError, IndexError):
        return False


class _State:
    chosen = 0
    #: OpenMP hangs in a forked child once the parent has used it, through gnnops or any other library.
    forked = _born_of_fork()


state = _State()

if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=lambda: setattr(state, "forked", True))


def requested() -> int:
    """A count, or 0 for as many as OpenMP would use."""
    return 1 if state.forked else state.chosen
