"""Runs single cases in this process."""

from gnnops._bench import plans
from gnnops._bench.inputs.edges import Graphs
from gnnops._bench.machine import Machine
from gnnops._bench.timing.host import Host
from gnnops._bench.timing.measure import Race
from gnnops._bench.timing.worker import make_trial

CPU = Machine("cpu", "a CPU", 2, 16 << 30, frozenset(["numpy", "scipy", "torch", "torch_geometric", "jax"]))
GPU = Machine("cuda:0", "a GPU", 16, 64 << 30, frozenset(["cupy", "torch", "torch_geometric"]))
WITH_DGL = CPU._replace(libraries=CPU.libraries | {"dgl"})
BARE = CPU._replace(libraries=frozenset(["numpy", "scipy"]))


class Hasty(Host):
    """Neither waits for threads nor measures memory, which would take most of these tests' time."""

    sees_memory = False

    def settle(self):
        pass


def race(case, machine=CPU, device=None, datasets=None):
    """The case's rows by contender, with all the peers that need no compiler."""
    device = device or Hasty(1, None)
    case = plans.with_peers(case, machine, plans.EAGER)
    trial = make_trial(case, Graphs(device.xp, datasets or {}, 0))
    return {row["contender"]: row for row in Race(case, trial, device).run(0, 1e9)}


def assert_timed(rows, *names):
    assert {name: (row["status"], row["detail"]) for name, row in rows.items()} == dict.fromkeys(names, ("ok", None))
