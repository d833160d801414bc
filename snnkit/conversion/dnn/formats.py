"""Tells what a file of a DNN or of its weights is, by its content."""

from __future__ import annotations

import zipfile
from pathlib import Path
from typing import Literal, TypeAlias

from snnkit.errors import ConversionError

Format: TypeAlias = Literal["checkpoint", "safetensors", "pt2", "zip", "hdf5", "other"]

_MAX_HEADER = 100_000_000
"""The longest header that the safetensors format allows."""


def format_of(path: Path) -> Format:
    """The file's format. ONNX has no mark, so it is among "other"."""
    try:
        with path.open("rb") as file:
            start = file.read(64)
    except OSError as error:
        raise ConversionError(f"cannot read {path}: {error.strerror}") from error
    if not start:
        raise ConversionError(f"{path} is empty")
    if start.startswith(b"version https://git-lfs"):
        raise ConversionError(
            f"{path} is a Git LFS pointer, not the model: fetch it with `git lfs pull`"
        )
    if start[8:9] == b"{" and int.from_bytes(start[:8], "little") <= _MAX_HEADER:
        return "safetensors"
    if start.startswith(b"PK"):
        return _zip_format(path)
    if start.startswith(b"\x89HDF"):
        return "hdf5"
    pickled = start.startswith((b"\x80\x02", b"\x80\x03", b"\x80\x04", b"\x80\x05"))
    return "checkpoint" if pickled else "other"


def _zip_format(path: Path) -> Format:
    try:
        with zipfile.ZipFile(path) as archive:
            # torch puts everything in one folder, named after the file as it was first saved.
            names = {name.split("/", 1)[-1] for name in archive.namelist()}
    except (zipfile.BadZipFile, NotImplementedError, ValueError) as error:
        raise ConversionError(f"{path} is a damaged or truncated zip file") from error
    if names & {"archive_format", "serialized_exported_program.json"}:
        return "pt2"
    if "constants.pkl" in names:
        raise ConversionError(
            f"{path} is TorchScript, which holds code and is not opened: export the model with "
            "torch.export.save or torch.onnx.export, or save its state_dict() for --weights"
        )
    return "checkpoint" if "data.pkl" in names else "zip"
