"""The gradient of a model's loss by its input spikes or images. This module imports torch."""

from __future__ import annotations

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from snnkit.attacks.batches import BATCH
from snnkit.attacks.target import Answers, Target
from snnkit.attacks.victim import Victim
from snnkit.encoding import Encoder, GradedImage
from snnkit.encoding.spikes import FirstSpikeImage, SpikeImage
from snnkit.errors import OptionError
from snnkit.model import Model
from snnkit.model.readouts import Last, PixelMask, Sum, Vote
from snnkit.network import LIF, Graded, Network, Population, SoftResetIF
from snnkit.training import Trainable
from snnkit.training.rules import Reset, Rule, Slayer

_LIF_WIDTH = 2.0
"""In thresholds. Wider than in training, so that a silent class still shows the way to it."""
_HELD_STATES = 1 << 22
"""Neurons times steps in one pass over images, which bounds its memory."""
_PROBE_STEPS = 32
_HIDDEN_REACH, _OUTPUT_REACH = 0.2, 5.0
"""The least width of a LIF surrogate, in RMS inputs. An output is mostly far from its threshold."""


class Gradient(NamedTuple):
    """The `slope` of the loss, which an attack lowers, and how the model took that input."""

    slope: NDArray[np.float32]
    answer: Answers


class _Counting(Slayer):
    """With the reset differentiated, a soft-reset neuron's count has the slope of its rate."""

    reset = Reset.DIFFERENTIATED


def by_spikes(target: Target, spikes: NDArray[Any]) -> Gradient:
    """Differentiate by the input `[windows, steps, *shape]` of one sample. It takes one query.

    For classes, the loss is the log odds of the true one. It is `-log(1 - p)` under a rising
    function, so its gradient points the same way but does not vanish with `p`. For a mask it is
    a soft IoU.
    """
    readout = _summing(target.victim.model)
    target.queries += 1
    inputs = torch.from_numpy(np.array(spikes, np.float32)).requires_grad_()
    with torch.enable_grad():
        output, values = _run(target.victim, inputs)
        (slope,) = torch.autograd.grad(_loss(readout, values, target.truth), inputs)
    if isinstance(readout, Vote):  # votes weigh the same, however faint a window's slope is
        slope /= slope.abs().amax(tuple(range(1, slope.ndim)), keepdim=True).clamp(min=1e-35)
    ballots = readout.ballots(readout.values(output.detach().numpy().astype(np.int64)))
    return Gradient(slope.numpy(), target.answers(ballots.mean(axis=0, keepdims=True)))


def by_images(target: Target, coder: Encoder, images: NDArray[Any]) -> Gradient:
    """Differentiate by the images `[windows, ...]` of one sample, which `coder` encodes.

    Rounding passes gradients straight through, and so does clipping. A rate code is taken at its
    mean, and a first spike as moving to the step before.
    """
    spikes = coder(images)
    slope, answer = by_spikes(target, spikes)
    return Gradient(_by_pixel(coder, spikes, slope).reshape(np.shape(images)), answer)


def pulled_back(
    victim: Victim, images: NDArray[Any], by_value: NDArray[Any]
) -> NDArray[np.float32]:
    """The gradient by a batch of images, from that by their values.

    The last bits of a product follow the size of its batch, so the twin always gets full blocks.
    """
    model = victim.model
    states = model.steps * sum(population.size for population in model.network.populations)
    size = min(BATCH, 1 << max(0, (_HELD_STATES // states).bit_length() - 1))
    slopes = np.zeros(images.shape, np.float32)
    wanted = np.flatnonzero(by_value.reshape(len(images), -1).any(axis=1))
    for start in range(0, len(wanted), size):
        block = np.resize(wanted[start : start + size], size)
        spikes = model.encoder(images[block])
        inputs = torch.from_numpy(np.array(spikes, np.float32)).requires_grad_()
        with torch.enable_grad():
            values = _run(victim, inputs)[1]
            (slope,) = torch.autograd.grad(values, inputs, torch.tensor(by_value[block]).to(values))
        slopes[block] = _by_pixel(model.encoder, spikes, slope.numpy())
    return slopes


def _summing(model: Model) -> Sum:
    if not isinstance(model.readout, Sum):
        raise OptionError(f"the readout {type(model.readout).__name__} has no gradient")
    return model.readout


def _run(victim: Victim, inputs: Tensor) -> tuple[Tensor, Tensor]:
    """The twin's output spikes, and their values."""
    readout = _summing(victim.model)
    if Trainable not in victim.shared:
        victim.shared[Trainable] = twin_of(victim.model)
    output = victim.shared[Trainable](inputs)
    totals = output[:, -1] if isinstance(readout, Last) else output.sum(1)
    return output, totals * torch.tensor(readout.scale) + torch.tensor(readout.offset)


def _by_pixel(coder: Encoder, spikes: NDArray[Any], slope: NDArray[Any]) -> NDArray[np.float32]:
    if isinstance(coder, GradedImage):
        gain = np.divide(coder.scale, coder.std)
    elif isinstance(coder, SpikeImage):
        gain = 1 / np.subtract(coder.high, coder.low)
    else:
        raise OptionError(f"the encoder {type(coder).__name__} has no gradient")
    if isinstance(coder, FirstSpikeImage):
        # A black pixel's spike lies one step past the end, where it has no effect.
        earlier = -np.diff(slope, axis=1, prepend=slope[:, :1], append=0) * coder.steps
        slope = earlier * np.concatenate([spikes, ~spikes.any(axis=1, keepdims=True)], axis=1)
    by_pixel = slope.sum(axis=1) * gain.reshape(-1, *(1,) * (len(coder.shape) - 1))
    return np.asarray(by_pixel, np.float32)


def _loss(readout: Sum, values: Tensor, truth: Any) -> Tensor:
    if isinstance(readout, PixelMask):
        return _soft_iou(readout, values.mean(0), truth)
    if not isinstance(readout, Vote):
        return _log_odds(values.mean(0, keepdim=True), int(truth)).sum()
    # A window that votes against the truth already has nothing more to give.
    ballots = readout.ballots(values.detach().numpy())
    return _log_odds(values, int(truth))[torch.from_numpy(ballots[:, int(truth)] > 0)].sum()


def as_logits(values: Tensor) -> Tensor:
    """`[batch, classes]`. A lone output is the logit of class 1."""
    flat = values.flatten(1)
    return torch.cat([torch.zeros_like(flat), flat], 1) if flat.shape[1] == 1 else flat


def log_odds_each(logits: Tensor, labels: Tensor) -> Tensor:
    """The loss of samples that have a label each, and nothing to do with one another."""
    rows = zip(torch.split(logits, 1), labels.tolist(), strict=True)
    return torch.cat([_log_odds(row, label) for row, label in rows])


def _log_odds(values: Tensor, truth: int) -> Tensor:
    flat = as_logits(values)
    others = flat[:, torch.arange(flat.shape[1]) != truth]
    # In units of their spread at most: over spike rates a plain softmax is flat, and would
    # push every rival a little and none to the top.
    spread = float(flat.detach().std(1).mean().clamp(max=1)) or 1.0
    return flat[:, truth] - spread * (others / spread).logsumexp(1)


def _soft_iou(readout: PixelMask, values: Tensor, truth: Any) -> Tensor:
    wanted = torch.from_numpy(readout.masks(np.asarray(truth)[None], (1, *values.shape))[0])
    marked = ((values - readout.threshold) / (float(values.detach().std()) or 1.0)).sigmoid()
    both = (marked * wanted).sum()
    return (both + 1) / (marked.sum() + wanted.sum() - both + 1)


def rules_for(network: Network) -> dict[str, Rule]:
    """Surrogates no narrower than one input spike, which would jump over them."""
    rules: dict[str, Rule] = {}
    for population in network.populations:
        neuron = population.neuron
        if isinstance(neuron, LIF | SoftResetIF):
            kicks = [
                np.abs(c.weights).sum() / max(np.count_nonzero(c.weights), 1) * 2.0**c.weight_exp
                for c in network.incoming(population.name)
            ]
            kick = float(max(kicks, default=0)) / max(neuron.threshold, 1)
            kind, width = (Slayer, _LIF_WIDTH) if isinstance(neuron, LIF) else (_Counting, 1.0)
            rules[population.name] = kind(max(width, kick))
    return rules


def twin_of(model: Model) -> Trainable:
    """Where input dwarfs the threshold, surrogates widen with it, or their tails would vanish."""
    network = _without_idle_relus(model.network)
    rules = rules_for(network)

    def widen(layer: Any, arguments: tuple[Tensor, ...]) -> None:
        name, neuron = layer.population.name, layer.population.neuron
        if isinstance(neuron, LIF):
            drive = float(arguments[0].square().mean().sqrt()) / max(neuron.threshold, 1)
            reach = _OUTPUT_REACH if name == network.output else _HIDDEN_REACH
            rules[name] = Slayer(max(rules[name].width, reach * drive))

    if any(isinstance(population.neuron, LIF) for population in network.populations):
        probe = Trainable(network, learn=()).eval()
        for layer in probe.neurons:
            layer.register_forward_pre_hook(widen)
        spikes = model.encoder.random_spikes(1, np.random.default_rng(0))
        probe(torch.tensor(spikes[:, :_PROBE_STEPS]))
    return Trainable(network, rule=rules, learn=()).eval()


def _without_idle_relus(network: Network) -> Network:
    """The same spikes, but a pool of spikes passes a gradient even while it is empty."""

    def opened(population: Population) -> Population:
        neuron = population.neuron
        never_negative = all(
            c.weights.min(initial=0) >= 0 and not network[c.source].neuron.sends_graded
            for c in network.incoming(population.name)
        )
        if isinstance(neuron, Graded) and never_negative and np.min(neuron.bias) >= 0:
            return replace(population, neuron=replace(neuron, relu=False))
        return population

    return replace(network, populations=[opened(p) for p in network.populations])
