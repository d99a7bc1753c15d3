"""Peak memory of sampled training on a generated graph of 2 M nodes and 50 M edges.

    python benchmarks/large_graph.py [--nodes N] [--edges E] [--folder DIR]

The graph is written to files (about 1 GB), and `gnnops train` reads them in a process of its own, so the
figure covers loading too. A node's features hint weakly at its class and most edges stay within a class:
accuracy well above that of the features alone shows that the sampled neighbours were used.
"""

import argparse
import json
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

CLASSES, WIDTH, CHUNK = 8, 128, 1 << 17


def generate(folder: Path, nodes: int, edges: int) -> float:
    """Writes graph.npz and features.npy. Returns the best accuracy possible from a node's own features."""
    rng = np.random.default_rng(0)
    labels = np.arange(nodes) % CLASSES
    dst = (nodes * rng.random(edges) ** 2).astype(np.int32)  # skewed degrees, with hubs
    inside = rng.random(edges, np.float32) < 0.7
    src = rng.integers(nodes // CLASSES, size=edges, dtype=np.int32) * CLASSES
    src += np.where(inside, dst % CLASSES, rng.integers(CLASSES, size=edges, dtype=np.int32))
    chosen = rng.permutation(nodes)[: nodes // 8]
    val, test, train = np.split(chosen, [nodes // 80, nodes // 40])
    np.savez(
        folder / "graph.npz",
        src=src,
        dst=dst,
        num_nodes=nodes,
        labels=labels,
        train=train,
        val=val,
        test=test,
    )

    features = np.lib.format.open_memmap(folder / "features.npy", "w+", np.float16, (nodes, WIDTH))
    for start in range(0, nodes, CHUNK):
        part = labels[start : start + CHUNK]
        features[start : start + CHUNK] = rng.standard_normal((len(part), WIDTH), np.float32) + np.eye(WIDTH)[part]
    features.flush()
    return float(np.mean(features[test, :CLASSES].argmax(1) == labels[test]))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--nodes", type=int, default=2_000_000)
    parser.add_argument("--edges", type=int, default=50_000_000)
    parser.add_argument("--folder", help="where the temporary files go")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory(dir=args.folder) as name:
        folder = Path(name)
        alone = generate(folder, args.nodes, args.edges)
        data = ["--data", folder / "graph.npz", "--features", folder / "features.npy"]
        options = ["--model", "sage", "--fanouts", "15,10", "--half", "--epochs", "1", "--json"]
        command = [sys.executable, "-m", "gnnops", "train", *map(str, data), *options]
        result = json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout)
    print(f"{args.nodes:,} nodes, {args.edges:,} edges, {result['backend']} back end")
    print(f"peak memory {result['peak_memory_bytes'] / 2**30:.2f} GiB")
    print(f"test accuracy {result['test_accuracy']:.1%}; from the features alone {alone:.1%}")


if __name__ == "__main__":
    main()
