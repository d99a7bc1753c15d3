"""A pytest plugin that writes a line as each test starts and ends, so that a crash loses nothing."""

import json
from pathlib import Path


def read(path):
    """The newest entry of each test, in the order of collection."""
    lines = Path(path).read_text().split("\n")[:-1]  # the last may be half written
    return {entry["test"]: entry for entry in map(json.loads, lines)}


class Journal:
    def __init__(self, path, part):
        self._path, self._part = path, part

    def write(self, test, outcome, detail=""):
        with open(self._path, "a") as file:
            print(json.dumps({"test": test, "outcome": outcome, "detail": detail}), file=file)

    def select(self, items):
        """This process's share of the tests, less those that an earlier process got to."""
        index, count = map(int, self._part.split("/"))
        known = read(self._path)
        return [item for item in items[index::count] if known.get(item.nodeid, _WAITING)["outcome"] == "not run"]

    def pytest_collection_finish(self, session):
        session.items[:] = self.select(session.items)
        for item in session.items:
            self.write(item.nodeid, "not run")

    def pytest_runtest_logstart(self, nodeid):
        self.write(nodeid, "running")

    def pytest_runtest_logreport(self, report):
        if report.skipped:
            reason = report.longrepr[2] if isinstance(report.longrepr, tuple) else "expected to fail"
            self.write(report.nodeid, "skipped", reason.removeprefix("Skipped: "))
        elif report.failed:
            self.write(report.nodeid, "failed", report.longreprtext)
        elif report.when == "call":
            self.write(report.nodeid, "passed")


_WAITING = {"outcome": "not run"}


def pytest_addoption(parser):
    parser.addoption("--journal", help="the file to write")
    parser.addoption("--part", default="0/1", help="I/N runs every Nth test, from the Ith")


def pytest_configure(config):
    config.pluginmanager.register(Journal(config.getoption("journal"), config.getoption("part")))
