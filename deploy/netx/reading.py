"""Reading a NetX file."""

from __future__ import annotations

import math
import warnings
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from snnkit.deploy.hdf5 import DAMAGE, self_contained
from snnkit.deploy.netx.layers import Layer, build
from snnkit.errors import ModelFileError, SnnkitError, SnnkitWarning
from snnkit.files import PathLike
from snnkit.network import Network, limits
from snnkit.network.connections import Shape


def read(
    path: PathLike, input_shape: Shape | None = None, aligned: bool | None = None
) -> tuple[Network, dict[str, Any]]:
    """Give the network and its provenance. `input_shape` is for a file with no input layer.

    Each synapse takes a step, as on Lava, unless `aligned`: that is netx with a `reset_interval`,
    less its latency. By default a file is aligned if snnkit wrote it so, or if its input is the
    bias of CUBA neurons, as such networks are made to be reset layer by layer.
    """
    try:
        with self_contained(path) as stream, h5py.File(stream, "r") as file:
            tree = _content(file)
        if not tree.get("layer"):
            raise ModelFileError("it has no layers, so it is not a NetX file")
        layers = [tree["layer"][str(i)] for i in range(len(tree["layer"]))]
        first = layers[0]
        first["by_bias"] = first["type"] == "input" and "neuron" in first
        if aligned is None and first["by_bias"] and first["neuron"]["type"] != "SDNN":
            aligned = True
        for layer in layers:
            hidden = layer.get("aligned") if aligned is None else aligned
            layer["hop"] = int(not hidden and layer["type"] not in ("input", "average"))
        neurons = [layer["neuron"]["type"] for layer in layers if "neuron" in layer]
        graded = bool(first["by_bias"]) or neurons[:1] == ["SDNN"]
        network = build(layers, input_shape or _input_shape(layers), graded)
        facts: dict[str, Any] = {"format": "NetX", "file": Path(path).name}
        if first["by_bias"]:
            facts["input_weight"] = int(np.ravel(first.get("weight", 64))[0])
            facts["input_bias"] = int(np.ravel(first.get("bias", 0))[0])
        if steps := tree.get("simulation", {}).get("tSample"):
            facts["steps"] = int(steps / tree["simulation"].get("Ts", 1))
    except SnnkitError as error:
        raise ModelFileError(f"cannot open {path}: {error}") from error
    except (*DAMAGE, ArithmeticError) as error:
        reason = getattr(error, "strerror", None) or f"it is not a sound NetX file ({error})"
        raise ModelFileError(f"cannot open {path}: {reason}") from error
    return network, facts


def _input_shape(layers: list[Layer]) -> Shape:
    first = next(layer for layer in layers if layer["type"] != "flatten")
    shape = tuple(limits.COUNT.array("shape", first["shape"]).ravel().tolist())
    if first["type"] in ("dense", "dense_rec"):
        return (np.size(first["weight"]) // math.prod(shape),)
    if first["type"] not in ("conv", "pool"):
        return shape
    stride, sides = np.asarray(first["stride"]), np.array(shape[1:])
    is_conv = first["type"] == "conv"
    kernel = np.array(first["weight"].shape[2:4] if is_conv else first["kernelSize"])
    least = (sides - 1) * stride + (kernel - 1) * first["dilation"] + 1 - 2 * first["padding"]
    channels = first["weight"].shape[1] * first["groups"] if is_conv else shape[0]
    found = (int(channels), *np.clip(sides * stride, least, least + stride - 1).tolist())
    if (stride > 1).any():
        message = f"the file does not state its input's shape; of those that fit, {found} is taken"
        warnings.warn(message, SnnkitWarning, stacklevel=3)
    return found


def _content(node: Any) -> Any:
    """A group as a dictionary, and a field as its array or its text."""
    if isinstance(node, h5py.Group):
        return {key: _content(part) for key, part in node.items()}
    if h5py.check_string_dtype(node.dtype):
        return str(np.ravel(node.asstr()[()])[0])
    return node[()]
