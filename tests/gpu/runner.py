"""Runs groups of tests side by side, each in a process of its own, and keeps one report up to date."""

import collections
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

from tests.gpu import journal

ROOT = Path(__file__).resolve().parents[2]
_PYTEST = (sys.executable, "-m", "pytest", "-p", "tests.gpu.journal", "-p", "no:cacheprovider", "-x", "--tb=short")
_NO_TESTS = 5  # pytest's exit status
_DETAIL = 3000  # characters kept of a failure


class Group:
    """Tests that share a process until one fails. A CUDA error poisons its process, so the rest get a new one."""

    def __init__(self, name, arguments, folder):
        self.name, self._arguments = name, arguments
        self._journal, self._output = folder / "journal", folder / "output"
        self._journal.touch()
        self._process = self._began = None
        self.seconds, self.finished = 0.0, False

    def start(self):
        self._began, self._before = self._began or time.monotonic(), self.counts()
        with self._output.open("w") as output:
            command = [*_PYTEST, f"--journal={self._journal}", *self._arguments]
            # In a session of its own, so that its children can be stopped with it.
            self._process = subprocess.Popen(
                command, cwd=ROOT, stdin=subprocess.DEVNULL, stdout=output, stderr=output, start_new_session=True
            )

    def poll(self):
        """Notes the end of the process, and starts another if tests remain."""
        self.seconds = time.monotonic() - self._began
        status = self._process.poll()
        if status is None:
            return
        crash = f"{self._output.read_text(errors='replace')[-_DETAIL:]}\nThe process ended with status {status}."
        self._fail_running(crash)
        blamed = self.counts()["failed"] > self._before["failed"]
        if status not in (0, _NO_TESTS) and not blamed:  # it failed while collecting, or while exiting
            self._fail(self.name, crash)
        if blamed and self.counts()["not run"]:
            self.start()
        else:
            self.finished = True

    def stop(self):
        os.killpg(self._process.pid, signal.SIGKILL)
        self._process.wait()
        self._fail_running("It was still running when the run was stopped.")

    def _fail(self, test, detail):
        journal.Journal(self._journal, None).write(test, "failed", detail)

    def _fail_running(self, detail):
        for entry in self.entries():
            if entry["outcome"] == "running":
                self._fail(entry["test"], detail)

    def entries(self):
        return list(journal.read(self._journal).values())

    def counts(self):
        return collections.Counter(entry["outcome"] for entry in self.entries())

    @property
    def state(self):
        if self.counts()["failed"]:
            return "FAILED"
        if not self.finished:
            return "not started" if self._began is None else "unfinished"
        return "passed" if self.counts()["passed"] else "skipped"


def _tally(counts):
    return ", ".join(f"{count} {outcome}" for outcome, count in sorted(counts.items()))


def succeeded(groups):
    states = {group.state for group in groups}
    return "passed" in states and states <= {"passed", "skipped"}


def summary(groups):
    unfinished = sum(not group.finished for group in groups)
    verdict = "PASSED" if succeeded(groups) else "NOT PASSED"
    total = sum((group.counts() for group in groups), collections.Counter())
    return f"{verdict}: {_tally(total) or 'no tests'}" + f"; {unfinished} groups unfinished" * bool(unfinished)


def report(heading, groups):
    """In Markdown."""
    lines = [heading, "", summary(groups), "", "| Group | State | Tests | Seconds |", "|---|---|---|---|"]
    lines += [f"| {g.name} | {g.state} | {_tally(g.counts())} | {g.seconds:.0f} |" for g in groups]
    entries = [entry for group in groups for entry in group.entries()]
    reasons = collections.Counter(entry["detail"] for entry in entries if entry["outcome"] == "skipped")
    if reasons:
        lines += ["", "## Skipped", "", *(f"- {reason} ({count})" for reason, count in reasons.items())]
    for entry in entries:
        if entry["outcome"] == "failed":
            quoted = ("    " + line for line in entry["detail"][-_DETAIL:].splitlines())
            lines += ["", f"## Failed: `{entry['test']}`", "", *quoted]
    return "\n".join(lines) + "\n"


def run(groups, jobs, seconds, write_report):
    """Starts the groups in order, `jobs` at a time, and stops those that outlast `seconds`."""
    waiting, running = collections.deque(groups), []
    deadline = time.monotonic() + seconds
    try:
        while (waiting or running) and time.monotonic() < deadline:
            while waiting and len(running) < jobs:
                waiting[0].start()
                running.append(waiting.popleft())
            write_report()
            time.sleep(0.5)
            for group in tuple(running):
                group.poll()
                if group.finished:
                    running.remove(group)
                    print(f"{group.state:8} {group.name}: {_tally(group.counts())}, {group.seconds:.0f} s", flush=True)
    finally:
        for group in running:
            group.stop()
        write_report()
