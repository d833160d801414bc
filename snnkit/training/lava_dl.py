"""`SlayerBlocks`: the twin of a `Network` on lava-dl's blocks, which runs like a `Trainable`."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor, nn

from snnkit.deploy import slayer
from snnkit.deploy.compat import load_slayer
from snnkit.errors import OptionError
from snnkit.network import Connection, Network, limits
from snnkit.training.rules import Rule, Slayer
from snnkit.training.trainable import Activity


class SlayerBlocks(nn.Module):
    """A chain of LIF layers. Unless they overflow, its spikes are the engine's for `to_network()`.

    The keywords are `Trainable`'s. lava-dl has one rule, so `Slayer()` replaces any other. It has
    no biases, so `units` mean nothing, and its gradient for decays has the wrong sign.
    """

    def __init__(
        self,
        network: Network,
        *,
        rule: Rule | Mapping[str, Rule] | None = None,
        learn: Collection[str] = ("weights",),
        frozen: Collection[str] = (),
        normalise: Collection[str] = (),
        weight_scale: float | Mapping[str, float] = 256.0,
        units: Mapping[str, float] | None = None,
        dropout: Mapping[str, float] | None = None,
        noise: float = 0.0,
    ) -> None:
        super().__init__()
        self.network, self.noise, dropout = network, noise, dropout or {}
        for name in (*frozen, *dropout):
            network[name]
        if normalise:
            raise OptionError(f"layer {min(normalise)!r}: lava-dl cannot normalise exactly")
        self.layers: Any = nn.ModuleList()
        for link in slayer.chain(network):
            own = rule[link.target] if isinstance(rule, Mapping) else rule
            scale = weight_scale[link.target] if isinstance(weight_scale, Mapping) else weight_scale
            slope, free = own if isinstance(own, Slayer) else Slayer(), link.target not in frozen
            fixed = not (free and "weights" in learn)
            block = slayer.block(network, link, scale, slope.width, slope.scale, fixed)
            moves = free and "delays" in learn and link.source != network.input
            share = dropout.get(link.source, 0)
            self.layers.append(_Layer(network, link, block, scale, moves, share))
        if beyond := set(learn) - {"weights", "delays"}:
            raise OptionError(f"with lava-dl, learn takes weights and delays, got {min(beyond)!r}")

    def forward(self, spikes: Tensor) -> Tensor:
        """Give the output's spikes for the input's, both `[batch, steps, *shape]`."""
        return self.run(spikes).output

    def run(self, spikes: Tensor) -> Activity:
        """As `forward`, but give every population's spikes."""
        self.network.check_input_shape(tuple(spikes.shape))
        x, fired, overflows = spikes.movedim(1, -1).contiguous().float(), {}, {}
        for layer in self.layers:
            name = layer.link.target
            x, overflows[name] = layer(x, self.noise if self.training else 0)
            fired[name] = x.movedim(-1, 1)
        return Activity(fired[self.network.output], fired, overflows)

    def to_network(self) -> Network:
        """The network that the blocks round to."""
        trained = {layer.link.target: layer.export() for layer in self.layers}
        links = [trained[link.target] for link in self.network.connections]
        return replace(self.network, connections=links)

    @torch.no_grad()
    def clamp_(self) -> None:
        """Bring weights and delays back into the chip's range, where they have gradients."""
        for layer in self.layers:
            if (weight := layer.block.synapse.weight).requires_grad:
                scale = layer.scale
                weight.clamp_(limits.MIXED_WEIGHT.low / scale, limits.MIXED_WEIGHT.high / scale)
            if layer.axons is not None:
                layer.axons.clamp()


class _Layer(nn.Module):
    """A block, behind the dropout and the delays of its source."""

    def __init__(
        self,
        network: Network,
        link: Connection,
        block: Any,
        scale: float,
        learn_delays: bool,
        dropout: float,
    ) -> None:
        super().__init__()
        self.link, self.block, self.learn_delays = link, block, learn_delays
        self.scale = scale
        self.source, self.target = network.shapes(link)
        self.drop = load_slayer().neuron.Dropout(dropout) if dropout else nn.Identity()
        self.axons = None
        if learn_delays or link.max_delay:
            self.axons = slayer.axons(network, link).requires_grad_(learn_delays)

    def forward(self, spikes: Tensor, noise: float) -> tuple[Tensor, Tensor]:
        """The block's spikes, and for each sample the values that the chip could not hold."""
        spikes, synapse, neuron = self.drop(spikes), self.block.synapse, self.block.neuron
        if self.axons is not None:
            spikes = self.axons(spikes.flatten(1, -2)).unflatten(1, self.source)
        x = synapse(slayer.fitted(spikes, synapse))
        if noise:
            x = x * torch.empty_like(x).normal_(1, noise)
        current, voltage = neuron.dynamics(x)
        overflows = _outside(x, limits.LIF_INPUT, neuron.scale)
        for state in (current, voltage):
            overflows += _outside(state, limits.STATE, neuron.s_scale)
        return neuron.spike(voltage).reshape(len(x), *self.target, -1), overflows

    def export(self) -> Connection:
        link, weight = self.link, self.block.synapse.weight
        if weight.requires_grad:
            chip = self.block.synapse.pre_hook_fx(weight.detach(), descale=True)
            link = replace(link, weights=chip.cpu().numpy().reshape(link.weights.shape))
        if self.learn_delays and self.axons is not None:
            steps = self.axons.delay.detach().clamp(0, self.axons.max_delay).floor()
            link = replace(link, delay=0, axon_delay=steps.cpu().numpy().reshape(self.source))
        return link


def _outside(values: Tensor, field: limits.Bounds, scale: int) -> Tensor:
    flat = values.detach().flatten(1)
    return ((flat < field.low / scale) | (flat > field.high / scale)).sum(1)
