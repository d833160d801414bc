"""A module of lava-dl's SLAYER blocks as a `Network` that gives the same spikes."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any
from unittest.mock import patch

import numpy as np
import torch
from numpy.typing import NDArray

from snnkit.deploy.netx.layers import Layer, build
from snnkit.engine import Engine
from snnkit.errors import ConversionError, NetworkError
from snnkit.network import Network

_BLOCKS = "lava.lib.dl.slayer.block."
_KINDS = {
    "Input": "input",
    "Flatten": "flatten",
    "Dense": "dense",
    "Recurrent": "dense_rec",
    "Conv": "conv",
    "Pool": "pool",
    "Average": "average",
}
_SHARP_THRESHOLDS = 4096
"""From here on, float32 loses the margin by which lava-dl tells `v > threshold` from `>=`."""


def blocks(module: torch.nn.Module) -> list[Any]:
    """The SLAYER blocks in `module`."""
    return [part for part in module.modules() if _stock(part)]


def from_slayer(module: torch.nn.Module, spikes: NDArray[Any]) -> Network:
    """Follow `module` through `spikes[batch, steps, *shape]`, and check the network against it."""
    called: list[tuple[Any, Any]] = []
    given = torch.tensor(np.moveaxis(spikes, 1, -1), dtype=torch.float32).contiguous()
    for block in blocks(module):
        _check_kind(block)
    with _at_rest(module), torch.no_grad(), ExitStack() as hooks:
        for block in blocks(module):
            hooks.enter_context(block.register_forward_hook(lambda b, _, y: called.append((b, y))))
        try:
            module(given.to(next(module.parameters(), given).device))
        except (RuntimeError, AssertionError) as error:
            cause = str(error).splitlines()[0]
            raise ConversionError(
                f"the module fails on input {tuple(given.shape)}: {cause}"
            ) from error
        outputs = [y[0] if isinstance(y, tuple) else y for _, y in called]
        layers = [_layer(b, y.shape[1:-1]) for (b, _), y in zip(called, outputs, strict=True)]
    try:
        network = build(layers, spikes.shape[2:], graded=spikes.dtype != bool)
    except NetworkError as error:
        raise ConversionError(str(error)) from None
    expected = outputs[-1].movedim(-1, 1).cpu().numpy()
    if layers[-1]["type"] == "average":
        expected = np.rint(expected * (outputs[-2].numel() / outputs[-1].numel()))
    _check_same(network, spikes, expected)
    return network


def _stock(part: Any) -> type | None:
    """The class of lava-dl's that `part` is, or is derived from."""
    return next((c for c in type(part).__mro__ if c.__module__.startswith(_BLOCKS)), None)


def _check_kind(block: Any) -> None:
    kind, neuron = _stock(block), getattr(block, "neuron", None)
    assert kind
    name = f"{kind.__module__.removeprefix(_BLOCKS)}.{kind.__name__}"
    if kind.__name__ not in _KINDS or (neuron and not name.startswith("cuba.")):
        raise ConversionError(f"snnkit takes cuba's {', '.join(_KINDS)} blocks, but not {name}")
    if neuron and neuron.v_th_mant >= _SHARP_THRESHOLDS:
        raise ConversionError(
            f"{name} has a threshold of {neuron.v_th_mant}; from {_SHARP_THRESHOLDS} on, lava-dl "
            "fires where the chip does not"
        )
    if neuron and neuron.norm and type(neuron.norm).__name__ != "MeanOnlyBatchNorm":
        raise ConversionError(f"{name} has a {type(neuron.norm).__name__}, which the chip lacks")


@contextmanager
def _at_rest(module: torch.nn.Module) -> Iterator[None]:
    """Evaluate without the state that earlier calls left, and then put it all back."""
    fresh = {"training": False, "delay_buffer": None}
    with ExitStack() as stack:
        for part in module.modules():
            for key in fresh.keys() & vars(part).keys():
                stack.enter_context(patch.object(part, key, fresh[key]))
            for key, state in list(part.named_buffers(recurse=False)):
                if key in ("current_state", "voltage_state", "spike_state"):
                    stack.callback(setattr, part, key, state)
                    setattr(part, key, state.new_zeros(1))
        yield


def _layer(block: Any, shape: tuple[int, ...]) -> Layer:
    kind, neuron = _KINDS[(_stock(block) or object).__name__], getattr(block, "neuron", None)
    layer = {"type": kind, "shape": shape, "hop": 0, "shift": int(getattr(block, "delay_shift", 0))}
    if not neuron:
        return layer
    if kind == "input":
        raise ConversionError("an Input block with neurons takes real values; export it as NetX")

    def scaled(values: torch.Tensor, hook: Any) -> NDArray[Any]:
        return np.asarray(((hook(values) if hook else values) * neuron.scale).cpu().numpy())

    synapse = block.input_synapse if kind == "dense_rec" else block.synapse
    layer |= {"neuron": neuron.device_params, "weight": scaled(synapse.weight, synapse.pre_hook_fx)}
    if kind == "dense_rec":
        loop = block.recurrent_synapse
        layer["weight_rec"] = scaled(loop.weight, loop.pre_hook_fx)
    if kind in ("conv", "pool"):
        layer |= {k: np.array(getattr(synapse, k)[:2]) for k in ("stride", "padding", "dilation")}
        layer |= {"kernelSize": synapse.kernel_size[:2], "groups": synapse.groups}
    if neuron.norm:
        layer["bias"] = -scaled(neuron.norm.running_mean, neuron.norm.pre_hook_fx).ravel()
    if block.delay:
        layer["delay"] = block.delay.delay.floor().flatten().cpu().numpy()
    return layer


def _check_same(network: Network, spikes: NDArray[Any], expected: NDArray[Any]) -> None:
    run = Engine(network).run(spikes)
    if run.counts and (over := [name for name, n in run.counts.overflows.items() if n.any()]):
        raise ConversionError(f"layer {over[0]!r} overflows the chip's fields on this input")
    if wrong := np.count_nonzero(run.output.ravel() != expected.ravel()):
        raise ConversionError(
            f"the module's blocks, taken as one chain, differ from it in {wrong} spikes; "
            "its forward must only pass spikes from each block to the next"
        )
