"""A layer of a `Network` as one of lava-dl's SLAYER blocks, which then gives the same spikes.

Blocks take `[batch, *shape, steps]`, and hold weights and thresholds as integers over a `scale`.
"""

from __future__ import annotations

import math
from typing import Any

import numpy as np
import torch

from snnkit.deploy.compat import load_slayer
from snnkit.deploy.pools import pool_size
from snnkit.errors import BackendError
from snnkit.network import LIF, Connection, Conv, Dense, Network, limits

_DECAY_LEVELS = limits.DECAY.high + 1
_THRESHOLDS = limits.Bounds(1, 4095)
"""Above these, float32 loses the margin by which lava-dl tells `v > threshold` from `>=`."""


def chain(network: Network) -> list[Connection]:
    """The connections from the input to the output, which must be all that there are."""
    links, name = [], network.input
    while name != network.output and len(onward := network.outgoing(name)) == 1:
        if len(network.incoming(name := onward[0].target)) > 1:
            break
        links.append(onward[0])
    if not len(links) == len(network.connections) == len(network.populations) - 1:
        raise BackendError("lava-dl's blocks form one chain, with no branch or cycle")
    return links


def block(
    network: Network, link: Connection, scale: float, width: float, area: float, frozen: bool
) -> Any:
    """The connection and its target, without delays. Only a `frozen` one can be a pool.

    A spike's slope is a bump of `area`, over the distance from the threshold in `width` thresholds.
    """
    slayer, neuron = load_slayer(), network[link.target].neuron
    pool = pool_size(network, link) if frozen else None
    if lack := _lack(network, link, frozen, pool):
        raise BackendError(f"layer {link.target!r}: lava-dl's blocks {lack}")
    assert isinstance(neuron, LIF)
    # lava-dl is exact only at a power of two. The rest of `scale` goes in with the rounding.
    given, scale = scale, 1 << max(0, round(math.log2(scale)))
    settings = {
        "threshold": neuron.threshold / scale,
        "current_decay": (neuron.du + 1) / _DECAY_LEVELS,
        "voltage_decay": neuron.dv / _DECAY_LEVELS,
        "tau_grad": width / slayer.neuron.cuba.TAU_RHO_MULT,
        "scale_grad": area / slayer.neuron.cuba.SCALE_RHO_MULT,
        "scale": int(scale),
    }
    # Without the shift a spike arrives in the step in which it is sent, as in a `Network`.
    options: dict[str, Any] = {"delay_shift": False}
    if frozen:  # there is nothing to round, and weights of one sign may be odd
        options["pre_hook_fx"] = None
    weights, cuba = torch.tensor(link.weights) / scale, slayer.block.cuba
    if pool:
        return cuba.Pool(settings, pool, weight_scale=float(weights.flatten()[0]), **options)
    source, target = network[link.source], network[link.target]
    if isinstance(link, Conv):
        geometry = (link.weights.shape[2:], link.stride, link.padding, link.dilation, link.groups)
        made = cuba.Conv(settings, source.shape[0], target.shape[0], *geometry, **options)
    else:
        made = cuba.Dense(settings, source.size, target.size, **options)
    made.synapse.weight.data = weights.view_as(made.synapse.weight)
    made.synapse.weight.requires_grad_(not frozen)
    if not frozen:
        rounded, gain = made.synapse.pre_hook_fx, given / scale
        made.synapse.weight.data /= gain
        made.synapse.pre_hook_fx = lambda weight, descale=False: rounded(weight * gain, descale)
    return made


def fitted(spikes: torch.Tensor, synapse: Any) -> torch.Tensor:
    """Spikes in the shape that a block's `synapse` takes."""
    kinds = load_slayer().synapse
    if isinstance(synapse, kinds.Dense):
        return spikes.flatten(1, -2)
    if isinstance(synapse, kinds.Pool):
        # lava-dl pads by the remainder, not by what it lacks, and can then mix channels.
        rows, columns = (-spikes.shape[2 + a] % synapse.kernel_size[a] for a in (0, 1))
        if rows or columns:
            return torch.nn.functional.pad(spikes, (0, 0, 0, columns, 0, rows))
    return spikes


def axons(network: Network, link: Connection) -> Any:
    """The connection's delays, one for each neuron of its source, for flattened spikes."""
    steps = np.broadcast_to(link.axon_delay + link.delay, network[link.source].shape)
    made = load_slayer().axon.Delay(max_delay=max(limits.SYNAPSE_DELAY.high, link.max_delay))
    made.delay.data, made.init = torch.tensor(steps).flatten().float(), True
    return made


def _lack(
    network: Network, link: Connection, frozen: bool, pool: tuple[int, int] | None
) -> str | None:
    """Why no block can be exactly this layer."""
    source, neuron = network[link.source].neuron, network[link.target].neuron
    if not isinstance(neuron, LIF):
        return f"have LIF neurons only, got {type(neuron).__name__}"
    lacks = {
        "take binary spikes only, got graded ones": source.sends_graded,
        "have no biases": neuron.bias_mant.any(),
        f"need a threshold from {_THRESHOLDS.low} to {_THRESHOLDS.high}, got {neuron.threshold}": (
            not _THRESHOLDS.low <= neuron.threshold <= _THRESHOLDS.high
        ),
        f"have no weight_exp, got {link.weight_exp}": link.weight_exp,
        "have no delay for each synapse": link.delay.ndim,
        "have no sparse synapses but frozen pools": not (pool or isinstance(link, Conv | Dense)),
        "learn even weights only": not frozen and (link.weights & 1).any(),
    }
    return next((lack for lack, applies in lacks.items() if applies), None)
