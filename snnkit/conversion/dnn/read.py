"""Picks the reader for a DNN's source."""

from __future__ import annotations

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch

from snnkit.conversion.dnn.graph import Dnn
from snnkit.conversion.dnn.torch_reader import read_torch
from snnkit.errors import ConversionError

_PICKLE = (
    "is a torch checkpoint or another pickle, which could run code if opened: "
    "export the model with torch.onnx.export, or pass the module to snnkit.convert in Python"
)
_FOREIGN = {
    b"\x89HDF": "is an HDF5 file, not an ONNX model",
    b"version https://git-lfs": "is a Git LFS pointer, not the model: fetch it with `git lfs pull`",
    **{b"\x80" + bytes([protocol]): _PICKLE for protocol in range(2, 6)},
}


def open_dnn(source: Any, weights: str | os.PathLike[str] | None = None) -> Any:
    """What `read_dnn` is to read, for whatever a user gave."""
    return source


def read_dnn(
    source: torch.nn.Module | str | os.PathLike[str], input_shape: Sequence[int] | None = None
) -> Dnn:
    """Read a torch module or an ONNX file.

    `input_shape` is one sample's. A module needs it; a file uses it only for sizes left open.
    """
    shape = None if input_shape is None else tuple(int(size) for size in input_shape)
    if isinstance(source, torch.nn.Module):
        if shape is None:
            raise ConversionError("reading a torch module needs the shape of one input sample")
        return read_torch(source, shape)
    if not isinstance(source, str | os.PathLike):
        raise ConversionError(
            f"a DNN is a torch.nn.Module or the path of an ONNX file, got {type(source).__name__}"
        )
    from snnkit.conversion.dnn.onnx_reader import read_onnx  # onnx loads on first use.

    path = Path(source)
    _refuse_foreign(path)
    return read_onnx(path, shape)


def _refuse_foreign(path: Path) -> None:
    """Name the files that are most often mistaken for ONNX, by their first bytes."""
    try:
        with path.open("rb") as file:
            start = file.read(512)
    except OSError as error:
        raise ConversionError(f"cannot read {path}: {error.strerror}") from error
    if not start:
        raise ConversionError(f"{path} is empty")
    if start.startswith(b"PK"):
        pickled = b".pkl" in start or path.suffix.lower() in (".pt", ".pth")
        raise ConversionError(
            f"{path} {_PICKLE if pickled else 'is a zip file, not an ONNX model'}"
        )
    for magic, complaint in _FOREIGN.items():
        if start.startswith(magic):
            raise ConversionError(f"{path} {complaint}")
