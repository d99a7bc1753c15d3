"""The checkpoint format."""

import os
import zipfile
from pathlib import Path
from typing import Any, BinaryIO

import torch

from gnnops._migrations.runs import upgrade_checkpoint

FORMAT, VERSION = "gnnops-checkpoint", 3
_KEYS = {"settings": dict, "data": dict, "epoch": int, "weights": dict, "fitted": dict, "reading": dict}
_DATA_KEYS = ("name", "task", "classes", "num_nodes", "num_features", "has_features", "degrees", "checksums")


def write_checkpoint(file: BinaryIO, content: dict[str, Any]) -> None:
    """Writes a checkpoint with the checksums that `load_checkpoint` verifies, even if PyTorch's are turned off."""
    before = torch.serialization.get_crc32_options()
    torch.serialization.set_crc32_options(True)
    try:
        torch.save({"format": FORMAT, "version": VERSION, **content}, file)
    finally:
        torch.serialization.set_crc32_options(before)


def load_checkpoint(path: str | os.PathLike[str]) -> dict[str, Any]:
    """Verifies a checkpoint and reads it onto the CPU. Only tensors and plain values are accepted, so no code runs.

    `weights` is the model's `state_dict` after `epoch` epochs, `settings` holds the fields of `Settings`,
    `data` describes the training data, `reading` holds the `defaults` with which `load` reads new data alike,
    and `fitted` is what was measured on the training rows. `latest.pt` also has `state`, from which a run continues.
    """
    content = _read(Path(path))
    if not isinstance(content, dict) or content.get("format") != FORMAT:
        raise ValueError(f"{path} is not a gnnops checkpoint: it has no format mark")
    version = content.get("version")
    if version not in range(1, VERSION + 1):
        raise ValueError(f"{path} has format version {version}; this gnnops reads versions 1 to {VERSION}")
    try:
        content = upgrade_checkpoint(content)
        lacking = [key for key, kind in _KEYS.items() if not isinstance(content.get(key), kind)]
        lacking = lacking or [f"data.{key}" for key in _DATA_KEYS if key not in content["data"]]
    except (KeyError, TypeError) as error:
        lacking = [error.args[0]]
    if lacking:
        raise ValueError(f"{path} is not a complete gnnops checkpoint: it lacks {lacking[0]!r}")
    return content


def _read(path: Path) -> Any:
    with path.open("rb") as file:
        try:
            with zipfile.ZipFile(file) as archive:
                # PyTorch reads neither the checksums, nor the content of a part that is marked as a folder.
                intact = not any(part.external_attr & 0x10 for part in archive.infolist()) and not archive.testzip()
            file.seek(0)
            content = torch.load(file, map_location="cpu", weights_only=True) if intact else None
        except Exception as error:  # a damaged file can fail in any part of the zip or pickle reader
            raise ValueError(
                f"{path} is damaged, or is no gnnops checkpoint: expected only tensors and plain values"
            ) from error
    if not intact:
        raise ValueError(f"{path} is damaged: its content does not match its checksums")
    return content
