"""What `train` and `predict` share: the fanouts option, and finding a run's data again."""

import argparse
import os
import warnings
from typing import TYPE_CHECKING, Any

from gnnops._commands._data_options import add_data_arguments, load_from_arguments

if TYPE_CHECKING:
    from gnnops.data import Dataset


def fanouts(text: str) -> tuple[int, ...]:
    """Parses `25,10`. `all` spares users a leading minus sign, which would read as another option."""
    try:
        return tuple(-1 if part.strip() == "all" else int(part) for part in text.split(","))
    except ValueError:
        raise argparse.ArgumentTypeError(f"expected counts such as 25,10 or all,10, found {text!r}") from None


def _defaults() -> dict[str, Any]:
    parser = argparse.ArgumentParser()
    add_data_arguments(parser)
    return vars(parser.parse_args([]))


def data_source(args: argparse.Namespace, earlier: Any = None) -> dict[str, Any]:
    """Which data to read, and how. Without `--data`, a checkpoint's record `earlier` fills the gaps."""
    given = {name: value for name, default in _defaults().items() if (value := getattr(args, name)) != default}
    if args.data is not None:
        for name in ("undirected", "reverse"):
            if earlier and earlier.get(name) and name not in given:
                warnings.warn(f"the run's edges were read with --{name}, and these are not", stacklevel=2)
        return {"data": args.data} | given
    if earlier is None:
        return {"data": "karate"} | given
    if not isinstance(earlier.get("data"), str):
        raise ValueError("the checkpoint does not say where its data came from; give --data")
    return earlier | given


def load_source(source: dict[str, Any]) -> "Dataset":
    return load_from_arguments(source["data"], argparse.Namespace(**_defaults() | source))


def portable(source: dict[str, Any]) -> dict[str, Any]:
    """The same, with absolute paths, so that the run can be continued from another folder."""
    from gnnops.data._load import is_name

    def absolute(name: str, value: Any) -> Any:
        if name in ("features", "labels", "data_path"):
            return os.path.abspath(os.path.expanduser(value))
        if name != "data" or "data_path" in source or is_name(value):  # found from any folder
            return value
        # A Planetoid set is named by its files' prefix.
        return os.path.abspath(value) if os.path.exists(value) or os.path.exists(f"{value}.graph") else value

    return {name: absolute(name, value) for name, value in source.items()}
