"""Read graphs, with their features, labels and splits, from the files that people have."""

from ._dataset import DataError, Dataset
from ._load import load

__all__ = ["DataError", "Dataset", "load"]
