"""Test results of `gnnops train` on public data sets.

    python benchmarks/accuracy.py DATA_FOLDER [CASE ...]

DATA_FOLDER holds the files that CASES names. Planetoid's nodes are run with five seeds, the TU sets once over ten
folds, FB15k-237 once, and the rest with three seeds.
"""

import argparse
import statistics
import time
from pathlib import Path
from typing import Any, NamedTuple

from gnnops.data import load
from gnnops.training import Settings, train


class Case(NamedTuple):
    path: str
    settings: dict[str, Any]
    seeds: int
    undirected: bool = False


CORA, CITESEER, TOLOKERS = "planetoid/ind.cora", "planetoid/ind.citeseer", "graphs/tolokers.npz"
CASES = {
    "cora-gcn": Case(CORA, {"model": "gcn"}, 5),
    "cora-gat": Case(CORA, {"model": "gat"}, 5),
    "cora-gatv2": Case(CORA, {"model": "gatv2"}, 5),
    "cora-transformer": Case(CORA, {"model": "transformer"}, 5),
    "cora-sage": Case(CORA, {"model": "sage"}, 5),
    "cora-sage-sampled": Case(CORA, {"model": "sage", "fanouts": (10, 5), "batch_size": 64}, 5),
    "citeseer-gcn": Case(CITESEER, {"model": "gcn"}, 5),
    "citeseer-gat": Case(CITESEER, {"model": "gat"}, 5),
    "mutag-gin": Case("tu/MUTAG.zip", {"model": "gin"}, 1),
    "mutag-gcn": Case("tu/MUTAG.zip", {"model": "gcn"}, 1),
    "proteins-gin": Case("tu/PROTEINS.zip", {"model": "gin"}, 1),
    "tolokers-sage": Case(TOLOKERS, {"model": "sage"}, 3, undirected=True),
    "tolokers-sage-deep": Case(
        TOLOKERS, {"model": "sage", "layers": 3, "residual": True, "norm": "layer", "preprocess": True}, 3, True
    ),
    "esol-gin": Case("formats/ogbg_molesol", {}, 3),
    "cora-links": Case(CORA, {"task": "link"}, 3),
    "umls-rgcn": Case("triples/umls", {}, 3),
    "fb15k-237-rgcn": Case("triples/fb15k-237", {"epochs": 8}, 1),
}


def summary(values: list[float]) -> str:
    spread = f" ± {statistics.stdev(values):.3f}" if len(values) > 1 else ""
    return f"{statistics.mean(values):.3f}{spread}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path, metavar="DATA_FOLDER")
    parser.add_argument("cases", nargs="*", metavar="CASE", help=f"default: all of {', '.join(CASES)}")
    args = parser.parse_args()
    if unknown := set(args.cases) - set(CASES):
        parser.error(f"unknown cases: {', '.join(sorted(unknown))}")
    for name in args.cases or CASES:
        case, start = CASES[name], time.process_time()
        dataset = load(args.folder / case.path, **({"undirected": True} if case.undirected else {}))
        results = [train(dataset, Settings(seed=seed, **case.settings)) for seed in range(case.seeds)]
        runs = results[0].get("folds", results)
        test, val, baseline = (summary([run[key] for run in runs]) for key in ("test_metric", "val_metric", "baseline"))
        print(
            f"{name:<19} {results[0]['metric']}: test {test}  validation {val}  baseline {baseline}  "
            f"{len(runs)} runs in {time.process_time() - start:.0f} CPU seconds on the {results[0]['backend']} "
            f"back end, peak memory so far {results[-1]['peak_memory_bytes'] / 2**30:.2f} GiB",
            flush=True,
        )


if __name__ == "__main__":
    main()
