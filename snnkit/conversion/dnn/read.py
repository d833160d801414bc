"""Picks the reader for a DNN's source."""

from __future__ import annotations

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch

from snnkit.conversion.dnn.arguments import sample_shape
from snnkit.conversion.dnn.formats import format_of
from snnkit.conversion.dnn.graph import Dnn
from snnkit.conversion.dnn.operators import Shape
from snnkit.conversion.dnn.torch_factory import build_module, is_factory
from snnkit.conversion.dnn.torch_program import Program, open_program
from snnkit.conversion.dnn.torch_reader import read_torch
from snnkit.conversion.dnn.torch_weights import read_weights, with_weights
from snnkit.errors import ConversionError
from snnkit.model.file import is_model_file


def open_dnn(source: Any, weights: str | os.PathLike[str] | None = None) -> torch.nn.Module | Path:
    """The module or the file that `read_dnn` is to read, for whatever a user gave.

    A factory is called, and `weights` go into a copy of its module or of the one given.
    """
    if isinstance(source, str | os.PathLike):
        name = os.fspath(source)
        source = build_module(name) if is_factory(name) else Path(name)
    if isinstance(source, torch.nn.Module):
        return source if weights is None else with_weights(source, Path(weights))
    if not isinstance(source, Path | torch.export.ExportedProgram):
        raise ConversionError(
            "a DNN is a torch module, an exported program, 'package.module:factory' or the path "
            f"of an ONNX, Keras or .pt2 file, got {type(source).__name__}"
        )
    kind = format_of(source) if isinstance(source, Path) else "pt2"
    if isinstance(source, Path):
        if source.suffix == ".py":
            raise ConversionError(f"name the class or function that builds the DNN: {source}:NAME")
        if kind in ("checkpoint", "safetensors"):
            read_weights(source)  # A pickle of a whole module gets other advice.
            raise ConversionError(
                f"{source} holds weights but no architecture: name the class or function that "
                f"builds it, as in `snnkit convert package.module:factory --weights {source}`"
            )
    if weights is not None:
        raise ConversionError(
            "weights go with a torch module or package.module:factory; this DNN holds its own"
        )
    return source if isinstance(source, Path) and kind != "pt2" else open_program(source)


def name_of(source: Any) -> str:
    """What to call a DNN in a report or a model's provenance."""
    return Path(source).name if isinstance(source, str | os.PathLike) else type(source).__name__


def read_dnn(source: Any, input_shape: Sequence[int] | None = None) -> Dnn:
    """Read anything that `open_dnn` takes.

    `input_shape` is one sample's. A module needs it; a file uses it only for sizes left open.
    """
    shape = None if input_shape is None else tuple(int(size) for size in input_shape)
    source = open_dnn(source)
    if isinstance(source, Path):
        return _read_file(source, shape)
    if isinstance(source, Program):
        batch, *declared = source.sizes
        return read_torch(source, sample_shape(declared, shape), batch or 2)
    if shape is None:
        raise ConversionError("reading a torch module needs the shape of one input sample")
    return read_torch(source, shape)


def _read_file(path: Path, shape: Shape | None) -> Dnn:
    # h5py and onnx load on first use.
    kind = format_of(path)
    if kind == "other" and is_model_file(path):
        raise ConversionError(f"{path} is a snnkit model, and not a DNN")
    if kind == "other":
        from snnkit.conversion.dnn.onnx_reader import read_onnx

        return read_onnx(path, shape)
    from snnkit.conversion.dnn.keras_file import is_keras
    from snnkit.conversion.dnn.keras_reader import read_keras

    if not is_keras(path):
        container = "an HDF5" if kind == "hdf5" else "a zip"
        raise ConversionError(f"{path} is {container} file, but holds no Keras model")
    return read_keras(path, shape)
