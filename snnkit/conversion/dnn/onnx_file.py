"""Opens an ONNX file, with the weights that it keeps in files beside it."""

from __future__ import annotations

from collections.abc import Iterator
from pathlib import Path, PurePath
from typing import Any

import onnx
from google.protobuf.message import DecodeError, Message  # type: ignore[import-untyped]
from onnx import TensorProto, external_data_helper, inliner

from snnkit.conversion.dnn.builder import first_line, require
from snnkit.errors import ConversionError

STANDARD_DOMAINS = ("", "ai.onnx")
_MAX_BYTES = 1 << 31
"""Protocol buffers hold less than this."""


def open_onnx(path: Path) -> tuple[onnx.ModelProto, int]:
    """The model with its weights, and the version of its operator set."""
    if path.stat().st_size >= _MAX_BYTES:
        raise ConversionError(f"{path} is not an ONNX model, which holds less than 2 GiB")
    damaged = ConversionError(f"{path} is not an ONNX model, or is truncated")
    try:
        model = onnx.load(path, format="protobuf", load_external_data=False)
        model = inliner.inline_local_functions(model) if model.functions else model
    except (DecodeError, RuntimeError, ValueError, onnx.checker.ValidationError) as error:
        raise damaged from error
    opsets = [entry.version for entry in model.opset_import if entry.domain in STANDARD_DOMAINS]
    if not model.graph.node or (not opsets and model.ir_version >= 3):
        raise damaged
    try:
        for tensor in filter(external_data_helper.uses_external_data, _tensors(model.graph)):
            _load_external(tensor, path.absolute().parent)
    except (OSError, TypeError, ValueError, onnx.checker.ValidationError) as error:
        raise ConversionError(
            f"cannot read the external data of {path}, which must be whole and in the same "
            f"folder: {first_line(error)}"
        ) from error
    return model, max(opsets, default=1)


def _tensors(message: Any) -> Iterator[TensorProto]:
    """Every tensor at any depth.

    onnx's own walk misses some, whose data it would later seek in the working directory.
    """
    if isinstance(message, TensorProto):
        yield message
        return
    for field, content in message.ListFields():
        if field.message_type:
            for part in [content] if isinstance(content, Message) else content:
                yield from _tensors(part)


def _load_external(tensor: TensorProto, folder: Path) -> None:
    """onnx refuses a link and a short file, but would read any file in or below the folder."""
    for location in (entry.value for entry in tensor.external_data if entry.key == "location"):
        parts = PurePath(location).parts
        beside = len(parts) == 1 and not parts[0].startswith(".")
        require(beside, f"{location!r} is hidden or lies elsewhere")
    external_data_helper.load_external_data_for_tensor(tensor, str(folder))
    tensor.data_location = TensorProto.DEFAULT
