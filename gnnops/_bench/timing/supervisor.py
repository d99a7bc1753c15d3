"""Runs cases in worker processes, so that a contender that dies costs one row and not the run."""

import contextlib
import itertools
import json
import os
import pickle
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Iterator
from typing import IO, Any

from tqdm import tqdm

from gnnops._bench.cases import blank_row
from gnnops._bench.timing.measure import diagnose
from gnnops._bench.timing.worker import Job

_COMMAND = [sys.executable, "-P", "-c", "from gnnops._bench.timing.worker import main; main()"]
_KILLED = -9
INTERRUPTED = "the run was interrupted"


def _environment(job: Job) -> dict[str, str]:
    pools = ("OMP_NUM_THREADS", "MKL_NUM_THREADS", "PJRT_NPROC", "NPROC")  # the last two are XLA's
    changes = dict.fromkeys(pools, str(job.machine.threads))
    changes["PYTHONPATH"] = os.pathsep.join(map(os.path.abspath, sys.path))
    # glibc's other arenas keep free memory that the meter cannot release. XLA's threads would use them, and so would
    # the main thread once an allocation had failed.
    changes["MALLOC_ARENA_MAX"] = "1"
    if job.cases[0].arrays == "jax":
        changes["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"
        changes |= {} if job.machine.gpu else {"JAX_PLATFORMS": "cpu"}
    return os.environ | changes


def _messages(job: Job, log: IO[bytes], seconds: float | None) -> Iterator[dict[str, Any]]:
    """A worker's messages, and last its exit status."""
    pipe = subprocess.PIPE
    process: Any = subprocess.Popen(_COMMAND, stdin=pipe, stdout=pipe, stderr=log, env=_environment(job))
    timer = threading.Timer(min(seconds or threading.TIMEOUT_MAX, threading.TIMEOUT_MAX), process.kill)
    timer.daemon = True
    timer.start()
    try:
        with contextlib.suppress(BrokenPipeError), process.stdin:
            pickle.dump(job, process.stdin)
        yield from (json.loads(line) for line in process.stdout if line.endswith(b"\n"))
        yield {"exit": process.wait()}
    finally:
        timer.cancel()
        process.kill()
        process.stdout.close()
        process.wait()


def _cause(status: int, log: str) -> tuple[str, str]:
    last = log.strip().rpartition("\n")[2].strip()
    if status == _KILLED:
        return "out of memory", "the system killed the process"
    kind = "out of memory" if diagnose(RuntimeError(log[-500:]))[0] == "out of memory" else "failed"
    return kind, f"the process ended with status {status}" + (f": {last[:300]}" if last else "")


def supervise(job: Job, limit: float | None = None) -> tuple[list[dict[str, Any]], dict[str, Any]]:
    """The rows, and the back end and bandwidth found. After `limit` seconds or Ctrl-C, the rest are skipped."""
    end = limit and time.monotonic() + limit
    waiting, rows, found = list(job.cases), [], {"bandwidth": None, "backend": None}
    lost: dict[int, tuple[str, str]] = {}
    with (
        contextlib.suppress(KeyboardInterrupt),
        tqdm(total=len(waiting), unit="case", disable=None, leave=False) as bar,
    ):

        def finish(new: list[dict[str, Any]]) -> None:
            rows.extend(new)
            del waiting[0]
            lost.clear()
            bar.set_description_str(f"{waiting[0].work} on {waiting[0].graph}" if waiting else "", False)
            bar.update()

        while waiting and not (end and time.monotonic() >= end):
            # JAX gets its own process: on a GPU, it never gives memory back.
            _, group = next(itertools.groupby(waiting, lambda case: case.arrays == "jax"))
            cases, running, ready, finished = list(group), None, False, 0
            datasets = {name: data for name, data in job.datasets.items() if name in {c.graph for c in cases}}
            part = job._replace(cases=cases, datasets=datasets, bandwidth=found["bandwidth"], lost=dict(lost))
            with tempfile.TemporaryFile() as log:
                for message in _messages(part, log, end and max(end - time.monotonic(), 1e-3)):
                    running = message.get("running", running)
                    if "ready" in message:
                        found, ready = message["ready"], True
                    elif "rows" in message:
                        finish(message["rows"])
                        running, finished = None, finished + 1
                log.seek(0)
                said = log.read().decode(errors="replace")
            if said.strip() and ready:
                bar.write(said.rstrip(), sys.stderr)
            if finished == len(cases) or (end and time.monotonic() >= end):
                continue
            status, detail = _cause(message["exit"], said)
            if running is not None:
                lost[running] = status, detail
            elif not ready and not rows:
                raise OSError(f"the measuring process did not start; {detail}")
            elif not finished:  # after a finished case, the next one gets a fresh process first
                finish([blank_row(waiting[0], "gnnops", status, detail)])
    cause = f"the limit of {limit:g} s was reached" if end and time.monotonic() >= end else INTERRUPTED
    rows += [blank_row(case, "gnnops", "skipped", cause) for case in waiting]
    return rows, found
