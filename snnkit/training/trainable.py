"""`Trainable`: the differentiable twin of a `Network`."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from dataclasses import replace
from graphlib import CycleError, TopologicalSorter
from typing import Any, NamedTuple, cast

import numpy as np
import torch
from torch import Tensor, nn

from snnkit.errors import DataError, OptionError
from snnkit.network import LIF, Graded, Network, Population, SoftResetIF
from snnkit.training import rules, tensors
from snnkit.training.neurons import Neurons
from snnkit.training.normalisation import Normalisation
from snnkit.training.synapses import Synapses

LEARNABLE = ("weights", "biases", "decays", "delays")
GRADED_UNIT = 256.0


class Activity(NamedTuple):
    """What a pass gives. Spikes are floats `[batch, steps, *shape]`, and carry gradients."""

    output: Tensor
    spikes: Mapping[str, Tensor]
    """Of every population but the input."""
    overflows: Mapping[str, Tensor]
    """Neuron state and input that left their fields, for each sample."""


class Trainable(nn.Module):
    """A torch module whose forward pass gives the engine's spikes for `to_network()`.

    Its parameters are float shadows, rounded to the chip's integers in every pass, with gradients
    that pass straight through the rounding. Call `clamp_` after each step of the optimiser.

    - `rule`: the learning rule, by default `Slayer()`; or one for each population.
    - `learn`: which of `LEARNABLE` get gradients. Delays are learned behind hidden populations.
    - `frozen`: populations, such as pools, whose parameters and incoming weights stay as they are.
    - `normalise`: populations whose input is normalised; see `Normalisation`.
    - `weight_scale`: the chip weight that a shadow weight of 1 stands for; or one for each target.
    - `units`: by population, the input that a bias of 1 stands for. By default it is the threshold
      of a spiking neuron, and otherwise 256.
    - `dropout`: by population, the share of its neurons that are silenced for a training sample.
    - `noise`: in training, Gaussian noise on each neuron's input, relative to that input.
    """

    def __init__(
        self,
        network: Network,
        *,
        rule: rules.Rule | Mapping[str, rules.Rule] | None = None,
        learn: Collection[str] = ("weights", "biases"),
        frozen: Collection[str] = (),
        normalise: Collection[str] = (),
        weight_scale: float | Mapping[str, float] = 256.0,
        units: Mapping[str, float] | None = None,
        dropout: Mapping[str, float] | None = None,
        noise: float = 0.0,
    ) -> None:
        super().__init__()
        learn = [learn] if isinstance(learn, str) else learn
        if unknown := set(learn) - set(LEARNABLE):
            raise OptionError(f"learn takes {', '.join(LEARNABLE)}, got {min(unknown)!r}")
        self.network, self.dropout, self.noise = network, dict(dropout or {}), noise
        for name in (*frozen, *normalise, *(units or {}), *self.dropout):
            network[name]
        self._order, self._cyclic = _schedule(network)
        slopes, scales = self._by_name(rule, rules.Slayer()), self._by_name(weight_scale, 256.0)

        layers = [
            Neurons(p, slopes[p.name], (units or {}).get(p.name) or _unit(p)) for p in self._order
        ]
        self.neurons: Any = nn.ModuleList(layers)
        self.synapses: Any = nn.ModuleList(
            Synapses(c, network[c.source], network[c.target], scales[c.target])
            for c in network.connections
        )
        self.norms: Any = nn.ModuleList(
            cast(nn.Module, _normalisation(n) if n.population.name in normalise else None)
            for n in layers
        )
        self._normalised = set(normalise)
        self._choose_parameters(learn, frozen)

    def forward(self, spikes: Tensor) -> Tensor:
        """Give the output's spikes for the input's, both `[batch, steps, *shape]`."""
        return self.run(spikes).output

    def run(self, spikes: Tensor) -> Activity:
        """As `forward`, but give every population's spikes."""
        spikes = spikes if torch.is_tensor(spikes) else torch.tensor(spikes)
        inputs, network = self._checked(spikes), self.network
        batch, steps = inputs.shape[:2]
        if self.training:
            self._start_statistics(spikes)
        folds = self._folds()
        rounded = [s.rounded(folds[s.target.name][0]) for s in self.synapses]
        memories = [n.start(batch, folds[n.population.name][1]) for n in self.neurons]
        masks = {name: self._dropout_mask(name, inputs) for name in self.dropout if self.training}

        # Without a cycle each population takes all its steps at once.
        length = 1 if self._cyclic else steps
        fired: dict[str, list[Tensor]] = {p.name: [] for p in self._order}
        sent: dict[str, list[Tensor]] = {p.name: [] for p in self._order}
        if network.input in masks:
            inputs = inputs * masks[network.input]
        sent[network.input] = list(torch.split(inputs, length, 1)) if self._cyclic else [inputs]
        for start in range(0, steps, length):
            for layer, norm, memory in zip(self.neurons, self.norms, memories, strict=True):
                name, x = layer.population.name, None
                for synapses, weights in zip(self.synapses, rounded, strict=True):
                    if synapses.target.name == name:
                        source = synapses.source
                        dtype = inputs.dtype if source.name == network.input else torch.float32
                        blank = inputs.new_zeros((batch, 1, source.size), dtype=dtype)
                        part = synapses(weights, sent[source.name], blank, start, length)
                        if source.name in masks:
                            part = part / (1 - self.dropout[source.name])
                        x = part if x is None else x + part
                if x is None:
                    x = tensors.zeros((batch, length, layer.population.size), inputs)
                if norm is not None:
                    x = norm(x, *folds[name])
                if self.training:
                    x = tensors.noisy(x, self.noise)
                fired[name].append(out := layer(x, memory))
                sent[name].append(out * masks[name] if name in masks else out)

        laid_out = {name: _laid_out(chunks, network[name]) for name, chunks in fired.items()}
        overflows = {p.name: m.overflows for p, m in zip(self._order, memories, strict=True)}
        return Activity(laid_out[network.output], laid_out, overflows)

    def to_network(self) -> Network:
        """The network that the shadows round to, with any normalisation folded in."""
        folds = self._folds()
        trained = {n.population.name: n.export(folds[n.population.name][1]) for n in self.neurons}
        return replace(
            self.network,
            populations=[trained.get(p.name, p) for p in self.network.populations],
            connections=[s.export(folds[s.target.name][0]) for s in self.synapses],
        )

    @torch.no_grad()
    def clamp_(self) -> None:
        """Bring the shadows back into the chip's range."""
        for synapses in self.synapses:
            synapses.clamp_(weights=synapses.target.name not in self._normalised)
        for neurons in self.neurons:
            if neurons.decays.requires_grad:
                neurons.decays.clamp_(0, 1)

    def _by_name(self, setting: Any, default: Any) -> Mapping[str, Any]:
        names = (population.name for population in self._order)
        if isinstance(setting, Mapping):
            return {name: setting.get(name, default) for name in names}
        return dict.fromkeys(names, setting or default)

    def _choose_parameters(self, learn: Collection[str], frozen: Collection[str]) -> None:
        if "delays" in learn and self._cyclic:
            raise OptionError("delays cannot be learned in a network with a cycle")
        for neurons, norm in zip(self.neurons, self.norms, strict=True):
            free = neurons.population.name not in frozen
            is_lif = isinstance(neurons.population.neuron, LIF)
            if norm is not None:
                norm.requires_grad_(free and "weights" in learn)
            neurons.bias.requires_grad &= free and "biases" in learn
            neurons.decays.requires_grad_(free and is_lif and "decays" in learn)
        for synapses in self.synapses:
            free = synapses.target.name not in frozen
            synapses.weight.requires_grad_(free and "weights" in learn)
            if free and "delays" in learn and synapses.source.name != self.network.input:
                synapses.learn_delays()

    def _folds(self) -> dict[str, Any]:
        return {
            p.name: (None, None) if norm is None else norm.folded()
            for p, norm in zip(self._order, self.norms, strict=True)
        }

    def _start_statistics(self, spikes: Tensor) -> None:
        """Settle new normalisations on the first batch, each on what the ones before it give."""
        fresh = [norm for norm in self.norms if norm is not None and not norm.started]
        for norm in fresh:
            norm.started.fill_(True)
        for index in range(len(fresh)):
            # What they saw behind unsettled layers may round their weights to nothing, for good.
            for norm in fresh[index:]:
                norm.forget_()
            with torch.no_grad():
                self.run(spikes)

    def _dropout_mask(self, name: str, like: Tensor) -> Tensor:
        draws = torch.rand(len(like), 1, self.network[name].size, device=like.device)
        return draws >= self.dropout[name]

    def _checked(self, spikes: Tensor) -> Tensor:
        """Flat input, as bytes or else floats. Real values are rounded straight through."""
        self.network.check_input_shape(tuple(spikes.shape))
        if not spikes.numel():
            raise DataError("input must have at least one sample and one step")
        flat = spikes.flatten(2)
        if flat.dtype == torch.bool:
            return flat.view(torch.uint8)
        if flat.is_floating_point():
            flat = tensors.straight_through(flat.float(), flat.detach().float().round())
        self.network.check_input_range(*(extreme.item() for extreme in flat.detach().aminmax()))
        return flat if flat.dtype == torch.uint8 else flat.float()


def _schedule(network: Network) -> tuple[list[Population], bool]:
    """The populations after the input in the order to run them, and whether there is a cycle."""
    sources = {p.name: [c.source for c in network.incoming(p.name)] for p in network.populations}
    try:
        order, cyclic = [network[name] for name in TopologicalSorter(sources).static_order()], False
    except CycleError:
        order, cyclic = list(network.firing_order), True
    return [p for p in order if p.name != network.input], cyclic


def _unit(population: Population) -> float:
    neuron = population.neuron
    return max(1, neuron.threshold) if isinstance(neuron, LIF | SoftResetIF) else GRADED_UNIT


def _normalisation(neurons: Neurons) -> Normalisation:
    if not isinstance(neurons.population.neuron, LIF | SoftResetIF | Graded):
        raise OptionError(f"{neurons.population} has no bias to fold a normalisation into")
    return Normalisation(neurons.channels, neurons.unit)


def _laid_out(chunks: list[Tensor], population: Population) -> Tensor:
    """From the engine's order to `[batch, steps, *shape]`, as a view."""
    spikes = chunks[0] if len(chunks) == 1 else torch.cat(chunks, 1)
    shape = np.array(population.shape)
    if len(shape) != 3:
        return spikes.view(*spikes.shape[:2], *shape)
    return spikes.view(*spikes.shape[:2], *shape[[1, 2, 0]]).movedim(-1, 2)
