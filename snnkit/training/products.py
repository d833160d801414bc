"""The exact product of spikes and weights, for a connection with one delay, and its gradients.

Activity is `[frame, neuron]`, with neurons in the engine's order. Sparse activity on the CPU is
event-driven, forwards and for the weights' gradient. Anything else is a dense product in torch.
"""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from snnkit import parallel
from snnkit.engine.program import aligned_zeros, as_bytes
from snnkit.engine.simd import MOST_ALIKE
from snnkit.engine.wiring import neuron_order, padded, wire
from snnkit.network import Connection, Conv, Dense, Input, Population
from snnkit.training import synapse_kernels as kernels
from snnkit.training import tensors

BUSY = 0.15
"""From this share of spikes on, a dense product finds the weights' gradient sooner."""


class Product:
    """Multiplies through the synapses of `connection`, whatever its weights and delays."""

    def __init__(self, connection: Connection, source: Population, target: Population) -> None:
        self.connection = replace(connection, delay=0, axon_delay=0)
        self.source, self.target = source, target
        self.wiring = wire(self.connection, source, target)
        self.narrow = self.wiring.narrow
        self._orders = [torch.from_numpy(neuron_order(p)) for p in (source, target)]

    def __call__(self, spikes: Tensor, weights: Tensor, exp: int) -> Tensor:
        """`floor(2**exp * weights @ spikes)`. The rounding passes gradients straight through."""
        if tensors.on_gpu(spikes):
            # Doubles hold every sum, and the rounding mends what a Winograd or FFT conv smears.
            real = self.dense(spikes.double(), weights.double())
            sums = (real.detach().round() * 2.0**exp).floor()
            return tensors.straight_through(real * 2.0**exp, sums).float()
        return _Events.apply(spikes.contiguous(), self._stored(weights), exp, self)  # type: ignore[no-any-return, no-untyped-call]

    def dense(self, spikes: Tensor, weights: Tensor) -> Tensor:
        """The product by torch's own operators."""
        c = self.connection
        if isinstance(c, Dense):
            return spikes @ self._stored(weights)
        if isinstance(c, Conv):
            images = self._images(spikes, self.source)
            sums = torch.conv2d(images, weights, None, c.stride, c.padding, c.dilation, c.groups)
            return self._frames(sums, self.target)
        fans, rows = self.wiring.fans, self.wiring.rows
        sources = np.repeat(np.arange(len(fans)), fans["stop"] - fans["first"])
        targets = torch.tensor(rows["target"].astype(np.int64), device=spikes.device)
        terms = spikes[:, sources] * self._stored(weights)
        return spikes.new_zeros(len(spikes), self.target.size).index_add(1, targets, terms)

    def dense_gradients(
        self, spikes: Tensor, stored: Tensor, d_out: Tensor, wanted: tuple[bool, bool]
    ) -> tuple[Tensor | None, Tensor | None]:
        """The gradients of the spikes and the stored weights of a dense or conv connection."""
        c = self.connection
        if not isinstance(c, Conv):
            d_spikes = tensors.zeros(spikes.shape, spikes) if wanted[0] else None
            return (
                torch.mm(d_out, stored.T, out=d_spikes) if wanted[0] else None,
                spikes.float().T @ d_out if wanted[1] else None,
            )
        weights = stored[np.argsort(self.wiring.entries)].view(c.weights.shape)
        images = self._images(d_out, self.target), self._images(spikes.float(), self.source)
        geometry = (c.stride, c.padding, c.dilation, False, (0, 0), c.groups)
        d_images, d_weights, _ = torch.ops.aten.convolution_backward(
            *images,
            weights.contiguous(memory_format=torch.channels_last),
            None,
            *geometry,
            (*wanted, False),
        )
        return (
            self._frames(d_images, self.source) if wanted[0] else None,
            self._stored(d_weights) if wanted[1] else None,
        )

    def _stored(self, weights: Tensor) -> Tensor:
        """Weights in the wiring's order. A dense matrix is too large to move one by one."""
        if not isinstance(self.connection, Dense):
            return weights.flatten()[self.wiring.entries]
        matrix = weights.T
        for axis, order in enumerate(self._orders):
            if (order.diff() != 1).any():
                matrix = matrix.index_select(axis, order.to(matrix.device))
        return matrix.contiguous()

    @staticmethod
    def _images(frames: Tensor, population: Population) -> Tensor:
        channels, height, width = population.shape
        if isinstance(population.neuron, Input):
            return frames.view(-1, channels, height, width)
        return frames.view(-1, height, width, channels).permute(0, 3, 1, 2)

    @staticmethod
    def _frames(images: Tensor, population: Population) -> Tensor:
        in_order = images if isinstance(population.neuron, Input) else images.permute(0, 2, 3, 1)
        return in_order.flatten(1)


class _Events(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, spikes: Tensor, stored: Tensor, exp: int, product: Product) -> Tensor:
        wiring, size = product.wiring, product.source.size
        weights, mask, scale = as_bytes(stored.detach().flatten().short().numpy())
        binary = not product.source.neuron.sends_graded
        coding = kernels.Coding(product.narrow, binary, wiring.depthwise, mask, scale)
        out = tensors.zeros((len(spikes), product.target.size), spikes)
        frames, sums = spikes.detach().numpy(), out.numpy()

        def send(part: slice) -> None:
            lists = (
                np.empty(size, np.uint32),
                np.empty(size, np.int32),
                np.empty((MOST_ALIKE, 2), np.int64),
            )
            totals = aligned_zeros(padded(product.target.size), np.int32)
            tables = wiring.fans, wiring.rows, weights
            kernels.send(tables, coding, exp, frames[part], sums[part], *lists, totals)

        _in_parts(send, spikes, out)
        ctx.save_for_backward(spikes, stored)
        ctx.product, ctx.scale = product, 2.0**exp
        return out

    @staticmethod
    def backward(ctx: Any, d_out: Tensor) -> tuple[Tensor | None, ...]:
        spikes, stored = (tensor.detach() for tensor in ctx.saved_tensors)
        product, d_out, weights = ctx.product, d_out.contiguous(), stored * ctx.scale
        to_spikes, to_weights = ctx.needs_input_grad[:2]
        d_spikes = d_stored = None
        if not product.narrow:
            probe = spikes.flatten()[::61]  # a prime, so that it meets every channel
            busy = to_weights and bool(probe.count_nonzero() > BUSY * probe.numel())
            if to_spikes or busy:
                d_spikes, d_stored = product.dense_gradients(
                    spikes, weights, d_out, (to_spikes, busy)
                )
        elif to_spikes:
            d_spikes = _narrow_input_gradient(product, weights, d_out)
        if to_weights and d_stored is None:
            d_stored = _weight_gradient(product, spikes, d_out).view(stored.shape)
        return d_spikes, None if d_stored is None else d_stored.mul_(ctx.scale), None, None


def _weight_gradient(product: Product, spikes: Tensor, d_out: Tensor) -> Tensor:
    wiring, size = product.wiring, product.source.size
    frames, above = spikes.numpy(), d_out.numpy()

    def gather(part: slice) -> Tensor:
        total = tensors.zeros([len(wiring.entries)], spikes)
        lists = np.empty(size, np.uint32), np.empty(size, np.float32)
        tables = wiring.fans, wiring.rows
        kernels.weight_gradient(*tables, frames[part], above[part], total.numpy(), *lists)
        return total

    total, *others = _in_parts(gather, spikes, d_out)
    for other in others:
        total += other
    return total  # type: ignore[no-any-return]


def _narrow_input_gradient(product: Product, weights: Tensor, d_out: Tensor) -> Tensor:
    wiring = product.wiring
    d_spikes = tensors.zeros((len(d_out), product.source.size), d_out)
    tables = wiring.fans, wiring.rows, weights.flatten().numpy()

    def spread(part: slice) -> None:
        arrays = d_out.numpy()[part], d_spikes.numpy()[part]
        if wiring.depthwise:
            kernels.depthwise_input_gradient(*tables, *arrays, wiring.depthwise)
        else:
            kernels.narrow_input_gradient(*tables, *arrays)

    _in_parts(spread, d_out, d_spikes)
    return d_spikes


def _in_parts(work: Any, *activity: Tensor) -> list[Any]:
    """One part of the frames for each thread, always the same, so that float sums repeat."""
    threads, frames = max(map(tensors.threads_for, activity)), len(activity[0])
    parts = [slice(i * frames // threads, (i + 1) * frames // threads) for i in range(threads)]
    return parallel.thread_map(work, parts, threads)
