"""How many threads host kernels may use."""

import math
import os
import re
import sys
from pathlib import Path

_FORKED_WITHOUT_EXEC = 0x40  # Linux's PF_FORKNOEXEC
_GROUPS = Path("/sys/fs/cgroup")


def _born_of_fork() -> bool:
    """Covers a fork that came before gnnops was imported."""
    try:
        return bool(int(Path("/proc/self/stat").read_text().rpartition(")")[2].split()[6]) & _FORKED_WITHOUT_EXEC)
    except (OSError, ValueError, IndexError):
        return False


def _read(path: Path) -> str:
    try:
        return path.read_text()
    except OSError:
        return ""


def control_groups() -> list[Path]:
    """The folders of this process's control group and of those above it, any of which may set a limit."""
    match = re.search(r"^0::/(.*)", _read(Path("/proc/self/cgroup")), re.MULTILINE)
    own = Path(match[1] if match else "")
    return [_GROUPS / group for group in (own, *own.parents)]


def quota() -> int | None:
    """The cores' worth of time that a container allows, rounded up. None if it sets no limit."""
    limits = [_read(group / "cpu.max") for group in control_groups()]
    first_version = _GROUPS / "cpu"
    limits.append(_read(first_version / "cpu.cfs_quota_us") + _read(first_version / "cpu.cfs_period_us"))
    found = [re.match(r"(\d+)\s(\d+)", limit) for limit in limits]
    return min((math.ceil(int(match[1]) / int(match[2])) for match in found if match), default=None)


class _State:
    def __init__(self) -> None:
        self.chosen = 0
        #: OpenMP hangs in a forked child once the parent has used it, through gnnops or any other library.
        self.forked = _born_of_fork()
        named = re.match(r"[1-9]\d*", os.environ.get("OMP_NUM_THREADS", ""))
        #: OpenMP and PyTorch count the host's cores, whatever the quota. A count that the user names overrides it.
        self.ceiling = (None if named else quota()) or sys.maxsize
        self.default = int(named[0]) if named else min(os.cpu_count() or 1, self.ceiling)


state = _State()

if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=lambda: setattr(state, "forked", True))


def requested() -> int:
    """A count of threads, or -n for as many as OpenMP would use, up to n."""
    if state.forked:
        return 1
    if state.chosen:
        return state.chosen
    # OpenMP's own count would miss `torch.set_num_threads` in a new thread, and under another OpenMP library.
    ask_torch = getattr(sys.modules.get("torch"), "get_num_threads", None)
    if ask_torch is None:
        return -state.default
    count = ask_torch()
    return count if count < state.ceiling else state.ceiling
