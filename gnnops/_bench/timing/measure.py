"""Checks, warms up and times the contenders of one case."""

import contextlib
import gc
import re
import statistics
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

from gnnops._bench.cases import Case, Contender, Trial, WrongResult, blank_row
from gnnops._bench.timing.host import Host

MIN_ROUNDS, MAX_ROUNDS = 3, 41
_TURNS = 15  # the rounds that the batches are sized for
#: Seconds. A shorter call is warmed up before it is timed: besides caches and threads, a virtual machine's free pages
#: go cold while others run. For a longer one, the call that gave the peak memory stands for the first round.
_LONG = 2.0
_NO_MEMORY = re.compile(
    r"out of memory|can('t|not) allocate|not enough memory|bad_alloc|RESOURCE_EXHAUSTED|ALLOC_FAILED",
    re.IGNORECASE,
)
_UNSUPPORTED = re.compile(r"not implemented|not supported|does not support", re.IGNORECASE)


def diagnose(error: Exception) -> tuple[str, str]:
    """A row's status and detail. The libraries share no exception for these, so their words decide."""
    text = str(error).strip()
    detail = text.partition("\n")[0][:300]
    if isinstance(error, WrongResult):
        return "wrong", detail
    if isinstance(error, MemoryError) or _NO_MEMORY.search(text):
        return "out of memory", detail
    if isinstance(error, NotImplementedError) or _UNSUPPORTED.search(text):
        return "unsupported", detail
    return "failed", f"{type(error).__name__}: {detail}"


@dataclass
class _Runner:
    number: int
    contender: Contender
    row: dict[str, Any]
    entry: Any = None  # None once it is out of the race
    run: Any = None
    steps: int = 1
    first: float = 0.0
    warm_up: float = 0.0
    estimate: float = 0.0
    #: The seconds of all its timed calls.
    timed: float = 0.0
    samples: list[float] = field(default_factory=list)

    def record(self, calls: int) -> None:
        """Counts `estimate`, the mean of this many calls, as a round."""
        self.samples.append(self.estimate / self.steps)
        self.timed += calls * self.estimate


class Race:
    """One case. `announce` is told which contender is about to run, in case the process dies in it.

    `lost` holds the status and detail of the contenders in which earlier processes died.
    """

    def __init__(
        self,
        case: Case,
        trial: Trial,
        device: Host,
        announce: Callable[[int], None] = lambda number: None,
        lost: dict[int, tuple[str, str]] | None = None,
    ) -> None:
        self._trial, self._device, self._announce, self._lost = trial, device, announce, lost or {}
        sizes = {"num_nodes": trial.num_nodes, "num_edges": trial.num_edges, "timing": device.timing}
        self._runners = []
        for number, contender in enumerate(trial.contenders):
            row = blank_row(case, contender.name, *self._lost.get(number, ())) | sizes
            row |= {"variant": contender.variant, "traffic_bytes": contender.traffic}
            self._runners.append(_Runner(number, contender, row, steps=trial.steps))

    def run(self, seconds: float, bandwidth: float) -> list[dict[str, Any]]:
        """A row for each name. Rounds go on for about `seconds`, and number at least three."""
        self._device.begin(self._trial.replay)
        for runner in self._runners:
            if runner.number not in self._lost:
                with self._guarded(runner):
                    self._qualify(runner)
                if not runner.entry:
                    gc.collect()  # a traceback may hold the arrays that filled the memory
                self._device.release()
        if self._trial.replay:
            self._capture()
        estimates, start = [runner.estimate for runner in self._alive()] or [0.0], time.perf_counter()
        # A slow contender uses up the time in three rounds. The others go on until they have been timed as long.
        enough = min(MIN_ROUNDS * max(estimates), seconds)
        turn = max(seconds / len(estimates), enough) / _TURNS
        for number in range(MAX_ROUNDS):
            alive = self._alive()
            if number >= MIN_ROUNDS and time.perf_counter() - start > seconds:
                alive = [runner for runner in alive if runner.timed < enough]
            if not alive:
                break
            shift = number % len(alive)  # nobody always goes first
            for runner in alive[shift:] + alive[:shift]:
                if len(runner.samples) <= number:
                    with self._guarded(runner):
                        self._take_turn(runner, turn)
        return self._rows(bandwidth)

    def _alive(self) -> list[_Runner]:
        return [runner for runner in self._runners if runner.entry]

    @contextlib.contextmanager
    def _guarded(self, runner: _Runner) -> Iterator[None]:
        self._announce(runner.number)
        try:
            yield
        except Exception as error:
            runner.row["status"], runner.row["detail"] = diagnose(error)
            runner.entry = runner.run = runner.row["peak_bytes"] = None

    def _qualify(self, runner: _Runner) -> None:
        device, kept = self._device, []
        device.settle()
        runner.row["setup_seconds"] = device.seconds(lambda: kept.append(runner.contender.build()), 1)
        entry = kept.pop()
        runner.first = device.seconds(lambda: kept.append(entry.probe()), 1)
        entry.verify(kept.pop())
        if entry.needs_warm_up:
            runner.warm_up = device.seconds(entry.run, 1)

        def metered() -> None:
            runner.estimate = device.seconds(entry.run, 1)

        peak = device.peak(metered)
        if runner.estimate < _LONG:  # again, now that whatever is made only once exists
            peak = device.peak(metered)
        else:
            runner.record(1)
        runner.row["peak_bytes"] = entry.peak() if entry.peak else peak
        runner.entry, runner.run = entry, entry.run

    def _capture(self) -> None:
        """All are replayed or none is, since the two ways of timing cannot be compared."""
        graphs = []
        for runner in self._alive():
            self._announce(runner.number)
            try:
                graphs.append(self._device.replayed(runner.entry))
            except Exception as error:
                runner.row["detail"] = f"no replay for this case: {diagnose(error)[1]}"
                return
        for runner, graph in zip(self._alive(), graphs):
            if graph:
                runner.run, runner.steps, runner.samples = *graph, []
                runner.row["timing"] = "replay"

    def _take_turn(self, runner: _Runner, turn: float) -> None:
        self._device.settle()
        if runner.estimate < _LONG:
            runner.run()  # wakes its threads, and refills the caches that the others emptied
        calls = runner.row["calls"] = max(1, min(10_000, int(turn / max(runner.estimate, 1e-7))))
        runner.estimate = self._device.seconds(runner.run, calls) / calls
        runner.record(calls)

    def _rows(self, bandwidth: float) -> list[dict[str, Any]]:
        for runner in self._alive():
            low, median, high = statistics.quantiles(runner.samples, n=4, method="inclusive")
            runner.row |= {"seconds": median, "seconds_low": low, "seconds_high": high}
            compiling = max(runner.first - median, 0.0) + max(runner.warm_up - median * runner.steps, 0.0)
            runner.row |= {"rounds": len(runner.samples), "compile_seconds": compiling}
            if runner.contender.traffic:
                runner.row["bandwidth_share"] = runner.contender.traffic / median / bandwidth
        best: dict[str, dict[str, Any]] = {}
        for row in (runner.row for runner in self._runners):
            old = best.setdefault(row["contender"], row)
            if row["seconds"] and row["seconds"] < (old["seconds"] or float("inf")):
                best[row["contender"]] = row
        for row in (runner.row for runner in self._runners):
            kept = best[row["contender"]]
            if kept is not row and row["status"] not in ("ok", "unsupported", kept["status"]):
                kept["detail"] = f"the variant {row['variant']} was left out ({row['status']}: {row['detail']})"
        rows = list(best.values())
        for row in rows:
            if row["seconds"] and rows[0]["seconds"]:
                row["ratio"] = row["seconds"] / rows[0]["seconds"]
        return rows
