"""Proves a GPU machine, most telling checks first. Without a GPU, rehearses on the emulator."""

import argparse
import os
import shutil
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

from tests.conftest import has_gpu
from tests.gpu import runner
from tests.gpu.runner import ROOT

FOLDER = Path(__file__).parent
#: Any other file of this folder follows these, and then come the operator tests.
FIRST = ("test_machine.py", "test_training.py", "test_streams.py", "test_layers.py", "test_jax.py", "test_compile.py")
#: Files of the ordinary tests, whose GPU cases are dealt out to this many processes.
OPERATOR_TESTS = {"test_values.py": 8, "test_streams.py": 1, "test_graph.py": 1, "test_known_faults.py": 1}
LAST = "test_sanitizer.py"
REHEARSED = 8  # a rehearsal takes one operator test in this many


def plan(real):
    """The name of each group, and its arguments for pytest."""
    others = sorted({path.name for path in FOLDER.glob("test_*.py")} - {*FIRST, LAST})
    for name in (*FIRST, *others):
        yield f"gpu/{name}", [FOLDER / name]
    for name, parts in OPERATOR_TESTS.items():
        path = ROOT / "tests" / "operators" / name
        if real:
            for part in range(parts):
                yield f"operators/{name} {part + 1}/{parts}", [path, "-k", "cuda", f"--part={part}/{parts}"]
        else:
            yield f"operators/{name}, one in {REHEARSED}", [path, "-k", "emulated", f"--part=0/{REHEARSED}"]
    yield f"gpu/{LAST}", [FOLDER / LAST]


def driver_sees_a_gpu():
    return shutil.which("nvidia-smi") and "GPU 0" in _output("nvidia-smi", "-L")


def _output(*command):
    return subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True).stdout


def parse_arguments():
    parser = argparse.ArgumentParser(prog="scripts/test --gpu", description=__doc__)
    cores = len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count()
    parser.add_argument("files", nargs="*", type=Path, help="run only these test files")
    parser.add_argument("--report", type=Path, default=ROOT / "build" / "gpu-report.md", help="default: %(default)s")
    parser.add_argument("--jobs", type=int, default=min(cores, 12), help="processes at a time (default: %(default)s)")
    parser.add_argument("--minutes", type=float, help="when to stop (default: 8, or 30 for a rehearsal)")
    options = parser.parse_args()
    if options.jobs < 1:
        parser.error(f"--jobs is {options.jobs}; expected at least 1")
    return options


def main():
    options, real = parse_arguments(), has_gpu()
    # The processes fill the cores between them, and share the GPU.
    os.environ.update(OMP_NUM_THREADS="1", XLA_PYTHON_CLIENT_PREALLOCATE="false", TORCHINDUCTOR_COMPILE_THREADS="2")
    if real:
        os.environ.setdefault("GNNOPS_CACHE_DIR", str(ROOT / "build" / "cache"))
    machine = _output(sys.executable, "-m", "gnnops", "info")
    if real:
        title = "gnnops on a GPU"
    elif driver_sees_a_gpu() and not os.environ.get("GNNOPS_EMULATE"):
        sys.exit(f"nvidia-smi shows a GPU, but CuPy cannot use it. GNNOPS_EMULATE=1 rehearses instead.\n{machine}")
    else:
        title = "A rehearsal on the emulator: nothing here ran on a GPU"
        os.environ["GNNOPS_EMULATE"] = "all"
    heading = "\n".join([f"# {title}", "", *("    " + line for line in machine.splitlines())])
    print(f"{title}. The report is {options.report}", flush=True)
    options.report.parent.mkdir(parents=True, exist_ok=True)
    signal.signal(signal.SIGTERM, lambda *_: sys.exit("stopped"))
    chosen = [(path.name, [path.resolve()]) for path in options.files] or plan(real)
    with tempfile.TemporaryDirectory() as folder:
        groups = [runner.Group(name, arguments, Path(tempfile.mkdtemp(dir=folder))) for name, arguments in chosen]
        seconds = 60 * (options.minutes or (8 if real else 30))
        runner.run(groups, options.jobs, seconds, lambda: options.report.write_text(runner.report(heading, groups)))
        print(f"{runner.summary(groups)}. {title}.")
        return 0 if runner.succeeded(groups) else 1


if __name__ == "__main__":
    sys.exit(main())
