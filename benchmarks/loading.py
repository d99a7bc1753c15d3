"""Time and peak memory of `gnnops.data.load` on generated edge lists, beside pandas.

    python benchmarks/loading.py [--edges E] [--nodes N] [--repeats R] [--cases NAME,...] [--folder DIR]

Each reading runs in a new process, timed from after its imports, and the best is reported. pandas reads only the
two columns of ids and numbers them in sorted order, which is the work that `load` does. The two results are compared.
"""

import argparse
import csv
import json
import subprocess
import sys
import tempfile
import time
import zlib
from pathlib import Path

import numpy as np
import pandas as pd

CASES = ("text ids", "quoted row names", "unused timestamp", "integers", "parquet")


def generate(case: str, path: Path, nodes: int, edges: int) -> None:
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.integers(nodes, size=(edges, 2)), columns=["source", "target"])
    if case in ("text ids", "parquet"):
        frame = "user" + frame.astype(str)
    if case == "unused timestamp":
        frame["time"] = np.datetime_as_string(rng.integers(1 << 30, size=edges).astype("datetime64[s]"))
    if case == "parquet":
        frame.to_parquet(path)
    elif case == "quoted row names":  # As R's write.csv does.
        frame.set_axis((frame.index + 1).astype(str)).to_csv(path, quoting=csv.QUOTE_NONNUMERIC)
    else:
        frame.to_csv(path, index=False)


def read_with_pandas(path: Path) -> list[np.ndarray]:
    ends = ["source", "target"]
    frame = pd.read_parquet(path, columns=ends) if path.suffix == ".parquet" else pd.read_csv(path, usecols=ends)
    codes, _ = pd.factorize(pd.concat([frame.source, frame.target], ignore_index=True), sort=True)
    return np.split(codes, 2)


def measure(reader: str, path: Path) -> dict[str, float]:
    if reader == "gnnops":
        from gnnops.data import load

    start = time.perf_counter()
    ends = read_with_pandas(path) if reader == "pandas" else [(data := load(path)).src, data.dst]
    seconds = time.perf_counter() - start
    # Unlike ru_maxrss, this peak does not start from the parent's.
    peak = next(line for line in Path("/proc/self/status").read_text().splitlines() if line.startswith("VmHWM"))
    checksum = zlib.crc32(np.concatenate(ends).astype(np.int32))
    return {"seconds": seconds, "mib": int(peak.split()[1]) / 1024, "checksum": checksum}


def race(path: Path, repeats: int) -> dict[str, dict[str, float]]:
    runs: dict[str, list[dict[str, float]]] = {"gnnops": [], "pandas": []}
    for reader in list(runs) * repeats:
        command = [sys.executable, __file__, "--measure", reader, str(path)]
        runs[reader].append(json.loads(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout))
    if len({run["checksum"] for own in runs.values() for run in own}) > 1:
        raise SystemExit(f"the readers disagree on {path}")
    return {reader: min(own, key=lambda run: run["seconds"]) for reader, own in runs.items()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--edges", type=int, default=5_000_000)
    parser.add_argument("--nodes", type=int, default=1_000_000)
    parser.add_argument("--repeats", type=int, default=3, help="0 only writes the files")
    parser.add_argument("--cases", type=lambda text: text.split(","), default=CASES, help=",".join(CASES))
    parser.add_argument("--folder", type=Path, help="keep the files here, and use those that are there")
    parser.add_argument("--measure", nargs=2, help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.measure:
        print(json.dumps(measure(args.measure[0], Path(args.measure[1]))))
        return
    if unknown := set(args.cases) - set(CASES):
        parser.error(f"unknown cases: {', '.join(unknown)}")
    print("| File | gnnops, s | pandas, s | gnnops, MiB | pandas, MiB |\n|---|---|---|---|---|")
    with tempfile.TemporaryDirectory() as scratch:
        folder = args.folder or Path(scratch)
        folder.mkdir(parents=True, exist_ok=True)
        for case in args.cases:
            path = folder / f"{case}-{args.nodes}-{args.edges}.{'parquet' if case == 'parquet' else 'csv'}"
            if not path.exists():
                generate(case, path, args.nodes, args.edges)
            if args.repeats:
                ours, theirs = race(path, args.repeats).values()
                times = f"{ours['seconds']:.2f} | {theirs['seconds']:.2f}"
                print(f"| {case} | {times} | {ours['mib']:.0f} | {theirs['mib']:.0f} |", flush=True)


if __name__ == "__main__":
    main()
