"""The command-line options that say how to read data, shared by every command that takes a graph."""

from __future__ import annotations

import argparse
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from gnnops.data import Dataset


def add_data_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the options of `gnnops.data.load`."""
    parser.add_argument("--features")
    parser.add_argument("--labels")
    parser.add_argument("--undirected", action="store_true")
    parser.add_argument("--data-path", "--data_path")


def load_from_arguments(name_or_path: str, args: argparse.Namespace) -> Dataset:
    """Load the data as the parsed options say."""
    from gnnops.data import load

    return load(
        name_or_path,
        features=args.features,
        labels=args.labels,
        undirected=args.undirected,
        root=args.data_path,
    )
