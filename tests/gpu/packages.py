"""Exits with 0 if this Python has what `scripts/test --gpu` needs. It imports none of it."""

import shutil
import sys
from importlib.util import find_spec

NEEDED = ["tomllib"]  # which came with Python 3.11
NEEDED += ["numpy", "scipy", "ml_dtypes", "pyarrow", "tqdm", "xxhash", "pytest", "torch", "torch_geometric", "jax"]
NEEDED += ["filelock", "matplotlib", "networkx", "sklearn", "tensorboard"]  # for training
NEEDED += ["cupy"] if shutil.which("nvidia-smi") else ["platformdirs"]

if __name__ == "__main__":
    missing = [name for name in NEEDED if find_spec(name) is None]
    if missing:
        sys.exit(f"{sys.executable} lacks {', '.join(missing)}; using the clone's own environment.")
