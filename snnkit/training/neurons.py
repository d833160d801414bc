"""`Neurons`: one population as a torch module, with its biases and decays as parameters."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from snnkit import parallel
from snnkit.engine.program import Constants, neuron_fields
from snnkit.engine.steps import SHIFT, UNITY
from snnkit.engine.wiring import neuron_order
from snnkit.network import LIF, Graded, Population, SigmaDelta, SoftResetIF, limits
from snnkit.training import neuron_kernels as kernels
from snnkit.training import tensors
from snnkit.training.rules import Rule
from snnkit.training.tensors import straight_through, zeros

_BIAS_BOUNDS = {
    LIF: limits.Bounds(*(b << limits.BIAS_EXP.high for b in vars(limits.BIAS_MANT).values())),
    SoftResetIF: limits.LIF_INPUT,
    Graded: limits.STATE,
    SigmaDelta: limits.SIGMA_DELTA_BIAS,
}


@dataclass
class Memory:
    """A population's state during one pass, and its parameters as rounded for that pass."""

    constants: Constants
    bias: Tensor
    decays: Tensor
    state: Tensor
    overflows: Tensor
    link: Tensor
    """Holds nothing. Its gradient is the state's, which so flows from one chunk to the last."""


class Neurons(nn.Module):
    """`bias` is in units of `unit` of input a step. `decays` is `du` and `dv` over 4096.

    A bias that the population shares within each channel stays shared.
    """

    head_start: Tensor

    def __init__(self, population: Population, rule: Rule, unit: float) -> None:
        super().__init__()
        self.population, self.unit = population, unit
        self._constants, bias, head_start = neuron_fields(population)
        self._per_unit = unit * (1 << SHIFT if isinstance(population.neuron, LIF) else 1)
        self._slope = _slope(
            rule, self._constants.threshold - isinstance(population.neuron, SoftResetIF)
        )
        rows = bias.reshape(-1, self.channels)
        rows = rows[:1] if np.all(rows == rows[0]) else rows
        has_bias = type(population.neuron) in _BIAS_BOUNDS
        # Doubles, as a 24-bit bias must survive the division.
        self.bias = nn.Parameter(torch.tensor(rows / self._per_unit), requires_grad=has_bias)
        decays = torch.tensor([self._constants.du, self._constants.dv]) / UNITY
        self.decays = nn.Parameter(decays, requires_grad=False)
        self.register_buffer("head_start", torch.tensor(head_start).int(), persistent=False)

    @property
    def channels(self) -> int:
        """The last axis of the neurons in memory: a conv's channels, or else all the neurons."""
        shape = self.population.shape
        return shape[0] if len(shape) == 3 else self.population.size

    def start(self, batch: int, offset: Tensor | None = None) -> Memory:
        """Begin a pass from rest. `offset` is further input for each channel, at every step."""
        device, size = self.decays.device, self.population.size
        decays = self._rounded_decays()
        du, dv = decays.int().tolist()
        variables = max(1, len(self.population.neuron.variables))
        return Memory(
            self._constants._replace(du=du, dv=dv),
            self._rounded_bias(offset).float().expand(size // self.channels, -1).flatten(),
            decays,
            torch.zeros(
                batch, variables * self._constants.stride, dtype=torch.int32, device=device
            ),
            torch.zeros(batch, dtype=torch.int32, device=device),
            torch.zeros((), device=device).expand(batch, 2, size),
        )

    def forward(self, x: Tensor, memory: Memory) -> Tensor:
        """Give the spikes for the input `x[batch, steps, neurons]`, which is overwritten."""
        inputs = (x.contiguous(), memory.link, memory.bias, memory.decays)
        spikes, memory.link = _Fire.apply(*inputs, self, memory)  # type: ignore[no-untyped-call]
        return spikes  # type: ignore[no-any-return]

    def export(self, offset: Tensor | None = None) -> Population:
        population, neuron = self.population, self.population.neuron
        rows = self._rounded_bias(offset).detach().round().long().cpu().numpy()
        if len(rows) == 1 and len(population.shape) == 3:
            bias = rows.reshape(-1, 1, 1)
        else:
            bias = rows.ravel()[np.argsort(neuron_order(population))].reshape(population.shape)
        bias = bias if bias.any() else np.zeros((), np.int64)
        if isinstance(neuron, LIF):
            exp = _bias_exp(torch.tensor(bias)).numpy().astype(np.int64)
            du, dv = self._rounded_decays().int().tolist()
            neuron = replace(neuron, du=du, dv=dv, bias_mant=bias >> exp, bias_exp=exp)
        elif isinstance(neuron, SoftResetIF | Graded | SigmaDelta):
            neuron = replace(neuron, bias=bias >> self._constants.scale_exp)
        return replace(population, neuron=neuron)

    def _rounded_decays(self) -> Tensor:
        real = self.decays * UNITY
        # An imported network's decays may lie one beyond the chip's range, and stay as they are.
        low, high = min(0, self._constants.du), max(limits.DECAY.high, self._constants.dv)
        bounds = torch.tensor([[low, 0], [limits.DECAY.high, high]], device=real.device)
        return straight_through(real, real.detach().round().clamp(bounds[0], bounds[1]))

    def _rounded_bias(self, offset: Tensor | None) -> Tensor:
        neuron, real = self.population.neuron, self.bias * self._per_unit
        if offset is not None:
            # A LIF's bias joins its voltage, after the current has built steady input up.
            gain = (
                (UNITY << SHIFT) / (self._rounded_decays()[0] + 1) if isinstance(neuron, LIF) else 1
            )
            real = real + gain * offset
        bounds = _BIAS_BOUNDS.get(type(neuron), limits.Bounds(0, 0))
        scale = 1 << self._constants.scale_exp
        bias = real.detach().clamp(bounds.low, bounds.high // scale * scale)
        step = 2.0 ** _bias_exp(bias) if isinstance(neuron, LIF) else scale
        return straight_through(real, (bias / step).round() * step)


def _bias_exp(bias: Tensor) -> Tensor:
    """The smallest exponent with which a LIF's bias fits its mantissa."""
    fill = torch.maximum(bias / limits.BIAS_MANT.high, bias / limits.BIAS_MANT.low)
    return fill.double().clamp(min=1).log2().ceil()


def _slope(rule: Rule, threshold: int) -> kernels.Slope:
    level, unit = threshold << SHIFT, max(threshold, 1) << SHIFT
    reals = map(kernels.f32, (level, 1 / (rule.width * unit), rule.height / unit))
    return kernels.Slope._make((int(rule.surrogate), int(rule.reset), *reals))


class _Fire(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any,
        x: Tensor,
        link: Tensor,
        bias: Tensor,
        decays: Tensor,
        layer: Neurons,
        memory: Memory,
    ) -> tuple[Tensor, Tensor]:
        x, out = x.detach(), zeros(x.shape, x)
        currents = zeros(x.shape, x) if ctx.needs_input_grad[3] else None
        neurons = (memory.state, bias.detach().int(), layer.head_start)
        _launch("forward", x, memory.constants, x, *neurons, out, currents, memory.overflows)
        ctx.save_for_backward(x, currents)
        ctx.set_materialize_grads(False)
        ctx.constants, ctx.slope = memory.constants, layer._slope
        return out, link.detach()

    @staticmethod
    def backward(
        ctx: Any, d_out: Tensor | None, d_link: Tensor | None
    ) -> tuple[Tensor | None, ...]:
        trace, currents = ctx.saved_tensors
        d_x, carried = zeros(trace.shape, trace), zeros((len(trace), 2, trace.shape[2]), trace)
        if d_link is not None:
            carried.copy_(d_link)
        if d_out is None:
            d_out = torch.zeros_like(trace)
        totals = zeros((len(trace), 1 if currents is None else 3, trace.shape[2]), trace)
        gradients = (d_out.contiguous(), d_x, carried, totals)
        _launch("backward", trace, ctx.constants, ctx.slope, trace, currents, *gradients)
        d_decays = None if currents is None else totals[:, kernels.DU :].sum((0, 2))
        return d_x, carried, totals[:, kernels.BIAS].sum(0), d_decays, None, None


def _launch(direction: str, like: Tensor, *arguments: Any) -> None:
    if tensors.on_gpu(like):
        from snnkit.training import cuda

        cuda.launch(getattr(cuda, direction), like, *arguments)
        return
    kernel = getattr(kernels, f"{direction}_on_cpu")
    arrays = [a.detach().numpy() if torch.is_tensor(a) else a for a in arguments]
    threads = tensors.threads_for(like)
    parts = parallel.split(len(like), threads)
    parallel.thread_map(lambda part: kernel(*arrays, part.start, part.stop), parts, threads)
