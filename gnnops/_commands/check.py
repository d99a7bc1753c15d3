"""Compare every operator, in every type, with float64 on the host and on each GPU."""

from __future__ import annotations

import argparse
import importlib.util
import itertools
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple

from tqdm import tqdm

import gnnops
from gnnops._backends import versions
from gnnops._verify import graphs
from gnnops._verify.cases import BASIC, SCATTERED, TYPES, Case
from gnnops._verify.devices import Device
from gnnops._verify.search import SEARCH_TYPES, SEARCHES, check_search
from gnnops._verify.trial import Mismatch, Trial

_GRAPHS = ("no edges", "more targets", "medium with dropped edges", "hubs")
_SHOWN = 20


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the command's arguments."""
    operators = [*(case.operator for case in BASIC), *SEARCHES]
    parser.add_argument("--device", help="cpu, cuda or cuda:N (default: the host and every GPU)")
    parser.add_argument(
        "--operator",
        nargs="+",
        choices=operators,
        default=operators,
        metavar="NAME",
        help=f"some of {', '.join(operators)} (default: all)",
    )
    parser.add_argument(
        "--dtype", nargs="+", choices=TYPES, metavar="TYPE", help=f"some of {', '.join(TYPES)} (default: all)"
    )


def _devices(wanted: str | None) -> tuple[list[Device], list[str]]:
    """The devices to check, and what to say about those that are missing."""
    devices, notes = [Device()], []
    if wanted != "cpu":
        if versions.describe()["backend"] == "cuda":
            import cupy

            devices += [Device(cupy, index) for index in range(cupy.cuda.runtime.getDeviceCount())]
        else:
            notes.append("no GPU was checked, since none is usable (see gnnops info)")
    chosen = [device for device in devices if wanted in (None, device.name, device.name.partition(":")[0])]
    if not chosen:
        names = ", ".join(device.name for device in devices)
        raise ValueError(f"--device is {wanted!r}; expected one that is usable here: {names} (see gnnops info)")
    return chosen, notes


def _cases(device: Device, operators: list[str], types: list[str]) -> Iterator[Case]:
    yield from (case.but(dtype=dtype) for dtype in types for case in BASIC if case.operator in operators)
    if device.name != "cpu":  # the host sorts whatever the strategy
        yield from (case.but(dtype=types[0]) for case in SCATTERED if case.operator in operators)


class _Check(NamedTuple):
    device: Device
    operator: str
    dtype: str
    #: Runs the check, and says what is wrong, if anything.
    failure: Callable[[], str | None]


def _checks(device: Device, operators: list[str], types: list[str]) -> Iterator[_Check]:
    for case in _cases(device, operators, types):
        yield _Check(device, case.operator, case.dtype, partial(_failure, case, device))
    for name, dtype in itertools.product(SEARCHES, SEARCH_TYPES):
        if name in operators and dtype in types:
            yield _Check(device, name, dtype, partial(_search_failure, name, dtype, device))


def _search_failure(name: str, dtype: str, device: Device) -> str | None:
    try:
        check_search(name, dtype, device)
    except Mismatch as error:
        return str(error)
    except Exception as error:
        return f"{name} in {dtype}: {type(error).__name__}: {error}"
    return None


def _failure(case: Case, device: Device) -> str | None:
    """The first thing that is wrong with this case."""
    for name in _GRAPHS:
        edges = graphs.standard()[name]
        if not case.accepts(edges):
            continue
        try:
            trial = Trial(case, edges, device)
            trial.check_values()
            trial.check_gradients()
            if case.dtype == "float32":  # in the other types they would add much compilation and little else
                trial.check_tangents()
        except Mismatch as error:
            return str(error)
        except Exception as error:  # a kernel that does not compile or launch is a finding too
            return f"{case} on the graph '{name}': {type(error).__name__}: {error}"
    return None


def run(args: argparse.Namespace) -> dict[str, Any]:
    """How many cases passed and failed, and what was wrong."""
    devices, notes = _devices(args.device)
    types = list(dict.fromkeys(args.dtype or TYPES))
    if "bfloat16" in types and not importlib.util.find_spec("ml_dtypes"):
        reason = "NumPy and CuPy have bfloat16 only with ml_dtypes: pip install ml_dtypes"
        if args.dtype:
            raise ImportError(reason)
        types.remove("bfloat16")
        notes.append(f"bfloat16 was not checked. {reason}")
    backends = {device.name: gnnops.backend(device.name) for device in devices}
    work = [check for device in devices for check in _checks(device, args.operator, types)]
    failures = [
        {"device": check.device.name, "operator": check.operator, "dtype": check.dtype, "message": message}
        for check in tqdm(work, "checking", unit="case", leave=False, disable=None)
        if (message := check.failure())
    ]
    passed = len(work) - len(failures)
    return {
        "passed": passed,
        "failed": len(failures),
        "failures": failures,
        "backends": backends,
        "notes": notes,
    }


def describe(result: dict[str, Any]) -> str:
    """The first failures, the notes, and the totals."""
    failures = result["failures"]
    lines = [f"FAILED on {failure['device']}: {failure['message']}" for failure in failures[:_SHOWN]]
    if len(failures) > _SHOWN:
        lines.append(f"and {len(failures) - _SHOWN} more, which --json lists")
    where = ", ".join(f"{device} ({backend} back end)" for device, backend in result["backends"].items())
    lines += [f"note: {note}" for note in result["notes"]]
    return "\n".join([*lines, f"{result['passed']} passed and {result['failed']} failed on {where}"])
