"""Loads a state dict or a safetensors file into a copy of a module, running nothing in it."""

from __future__ import annotations

import pickle
import re
import warnings
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from snnkit.conversion.dnn.builder import first_line
from snnkit.conversion.dnn.formats import format_of
from snnkit.conversion.dnn.torch_reader import float_copy
from snnkit.errors import ConversionError

_NESTS = ("state_dict", "model_state_dict", "model_state", "model", "net")
"""The keys under which training scripts keep the weights in a checkpoint."""

_WRAPPERS = re.compile(r"^(?:(?:module|model|_orig_mod)\.)+|(?<=\.)_orig_mod\.")
"""What DataParallel, Lightning and torch.compile add to the names of weights."""


def with_weights(module: nn.Module, path: Path) -> nn.Module:
    """A copy of `module` with the weights at `path`, which must be all of its own and no others."""
    module = float_copy(module)
    own = module.state_dict(keep_vars=True)
    state = _renamed(read_weights(path), own)
    # safetensors keeps a tensor that has several names under one of them.
    shared = {id(own[name]): tensor for name, tensor in state.items() if name in own}
    state = {name: shared[id(own[name])] for name in own if id(own[name]) in shared} | state
    misfits = [
        f"{name} is {tuple(tensor.shape)} for {tuple(own[name].shape)}"
        for name, tensor in state.items()
        if name in own and not nn.parameter.is_lazy(own[name]) and tensor.shape != own[name].shape
    ]
    faults = {
        "missing": [n for n in own if n not in state and not n.endswith("num_batches_tracked")],
        "unexpected": [name for name in state if name not in own],
        "of the wrong shape": misfits,
    }
    unfit = f"the weights in {path} do not fit {type(module).__name__}"
    if any(faults.values()):
        listed = (f"{len(names)} {kind} ({_few(names)})" for kind, names in faults.items() if names)
        raise ConversionError(f"{unfit}: {'; '.join(listed)}")
    try:
        module.load_state_dict(state, strict=False)
    except RuntimeError as error:
        raise ConversionError(f"{unfit}: {' '.join(str(error).split())[:300]}") from error
    return module


def read_weights(path: Path) -> dict[str, Tensor]:
    """The tensors of a state dict, of the one in a checkpoint, or of a safetensors file."""
    content = _load(path)
    while isinstance(content, Mapping):
        nest = next((key for key in _NESTS if isinstance(content.get(key), Mapping)), None)
        if nest is None:
            break
        content = content[nest]
    entries = content.items() if isinstance(content, Mapping) else ()
    state = {str(name): entry for name, entry in entries if isinstance(entry, Tensor)}
    if not state:
        held = _few([str(name) for name, _ in entries]) or f"a {type(content).__name__}"
        raise ConversionError(f"{path} holds no state dict, only {held}")
    return state


def _load(path: Path) -> Any:
    kind = format_of(path)
    if kind not in ("checkpoint", "safetensors"):
        raise ConversionError(f"{path} is neither a torch state dict nor a safetensors file")
    try:
        if kind == "safetensors":
            from safetensors.torch import load_file

            return load_file(path)
        # Given a path, torch would pick the format by its suffix.
        with path.open("rb") as file, warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Detected pickle protocol")
            return torch.load(file, map_location="cpu", weights_only=True)
    except pickle.UnpicklingError as error:
        raise ConversionError(
            f"{path} is a pickle of a whole module or of other objects, which could run code if "
            "opened: save the model's state_dict() alone, for --weights, or export it with "
            "torch.export.save or torch.onnx.export"
        ) from error
    except Exception as error:  # A damaged file can trip any check in either library.
        raise ConversionError(f"{path} is damaged or truncated: {first_line(error)}") from error


def _renamed(state: dict[str, Tensor], own: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """`state` under the module's own names, where only wrappers set them apart."""
    bare = {_WRAPPERS.sub("", name): name for name in own}
    renamed = {
        name if name in own else bare.get(_WRAPPERS.sub("", name), name): tensor
        for name, tensor in state.items()
    }
    return renamed if len(renamed) == len(state) else state


def _few(names: Sequence[str]) -> str:
    return " ".join(", ".join([*names[:3], "..."] if len(names) > 3 else names).split())
