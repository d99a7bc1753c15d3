"""Test accuracy of `gnnops train`'s default settings on Planetoid and TU sets.

    python benchmarks/accuracy.py DATA_FOLDER [CASE ...]

DATA_FOLDER holds planetoid/ind.cora.*, planetoid/ind.citeseer.*, tu/MUTAG.zip and tu/PROTEINS.zip.
Node sets are run with five seeds on their public split, and graph sets once over ten folds.
"""

import argparse
import statistics
from pathlib import Path
from typing import Any

from gnnops.data import load
from gnnops.training import Settings, train

CORA, CITESEER = "planetoid/ind.cora", "planetoid/ind.citeseer"
CASES: dict[str, tuple[str, dict[str, Any]]] = {
    "cora-gcn": (CORA, {"model": "gcn"}),
    "cora-gat": (CORA, {"model": "gat"}),
    "cora-gatv2": (CORA, {"model": "gatv2"}),
    "cora-transformer": (CORA, {"model": "transformer"}),
    "cora-sage": (CORA, {"model": "sage"}),
    "cora-sage-sampled": (CORA, {"model": "sage", "fanouts": (10, 5), "batch_size": 64}),
    "citeseer-gcn": (CITESEER, {"model": "gcn"}),
    "citeseer-gat": (CITESEER, {"model": "gat"}),
    "mutag-gin": ("tu/MUTAG.zip", {"model": "gin"}),
    "mutag-gcn": ("tu/MUTAG.zip", {"model": "gcn"}),
    "proteins-gin": ("tu/PROTEINS.zip", {"model": "gin"}),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path, metavar="DATA_FOLDER")
    parser.add_argument("cases", nargs="*", metavar="CASE", help=f"default: all of {', '.join(CASES)}")
    args = parser.parse_args()
    if unknown := set(args.cases) - set(CASES):
        parser.error(f"unknown cases: {', '.join(sorted(unknown))}")
    for case in args.cases or CASES:
        path, options = CASES[case]
        dataset = load(args.folder / path)
        seeds = range(5 if dataset.node_ptr is None else 1)
        results = [train(dataset, Settings(seed=seed, **options)) for seed in seeds]
        runs = results[0].get("folds", results)
        test, val = ([100 * run[f"{split}_accuracy"] for run in runs] for split in ("test", "val"))
        print(
            f"{case:<18} test {statistics.mean(test):.1f} ± {statistics.stdev(test):.1f}  "
            f"validation {statistics.mean(val):.1f}  {len(runs)} runs  {results[0]['backend']} back end",
            flush=True,
        )


if __name__ == "__main__":
    main()
