"""The checkpoint format."""

import os
from pathlib import Path
from typing import Any

import torch

from gnnops.training._files import atomic_write

FORMAT, VERSION = "gnnops-checkpoint", 1
_KEYS = {"settings": dict, "data": dict, "epoch": int, "weights": dict}
_DATA_KEYS = (
    "name",
    "task",
    "classes",
    "num_nodes",
    "num_features",
    "has_features",
    "degrees",
    "edge_checksum",
)


def save_checkpoint(path: Path, content: dict[str, Any]) -> None:
    """Replaces `path` atomically."""
    with atomic_write(path) as file:
        torch.save({"format": FORMAT, "version": VERSION, **content}, file)


def load_checkpoint(path: str | os.PathLike[str]) -> dict[str, Any]:
    """Reads a checkpoint onto the CPU. Only tensors and plain values are accepted, so no code runs.

    `weights` is the model's `state_dict` after `epoch` epochs, `settings` holds the fields of `Settings`,
    and `data` describes the training data. `latest.pt` also has `state`, from which a run continues.
    """
    with open(path, "rb") as file:
        try:
            content = torch.load(file, map_location="cpu", weights_only=True)
        except Exception as error:  # a damaged file can fail in any part of the zip or pickle reader
            raise ValueError(
                f"{path} is damaged, or is no gnnops checkpoint: expected only tensors and plain values"
            ) from error
    if not isinstance(content, dict) or content.get("format") != FORMAT:
        raise ValueError(f"{path} is not a gnnops checkpoint: it has no format mark")
    if content.get("version") != VERSION:
        raise ValueError(f"{path} has format version {content.get('version')}; this gnnops reads version {VERSION}")
    for key, kind in _KEYS.items():
        if not isinstance(content.get(key), kind):
            raise ValueError(f"{path} is not a complete gnnops checkpoint: it lacks {key!r}")
    for key in _DATA_KEYS:
        if key not in content["data"]:
            raise ValueError(f"{path} is not a complete gnnops checkpoint: it lacks 'data.{key}'")
    return content
