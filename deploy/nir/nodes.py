"""What each NIR node does in one time step, in real numbers, and how long that step is."""

from __future__ import annotations

import math
import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np

from snnkit.deploy.nir.maps import Kernel, Map, scale_rows
from snnkit.errors import ModelFileError, SnnkitWarning
from snnkit.network.connections import Shape
from snnkit.network.quantise import Floats

USUAL_DT = 1e-4
"""The time step of snnTorch's exporter, of SpikingJelly's by default, and of ours."""
SPIKING = ("IF", "LIF", "CubaLIF")
NEURONS = (*SPIKING, "I", "LI", "CubaLI")
_TAUS = ("tau", "tau_mem", "tau_syn")
_SAY_DT = "give the graph the metadata {'dt': SECONDS}"


class Linear(NamedTuple):
    """A node without state: `map @ x + bias`, which has `shape`."""

    map: Map
    shape: Shape
    bias: Floats | None = None


class Dynamics(NamedTuple):
    """`u += gain x - du u`, then `v += u + drift - dv v`, with `v` counted from its reset."""

    gain: Floats
    du: Floats
    dv: Floats
    drift: Floats
    threshold: Floats | None


def kind(node: Any) -> str:
    return type(node).__name__


@contextmanager
def naming(name: str, node: Any) -> Iterator[None]:
    """Put the node's name on whatever is wrong with it."""
    try:
        yield
    except ValueError as error:
        raise ModelFileError(f"{kind(node)} node {name!r}: {error}") from None


def per_neuron(node: Any, field: str, shape: Shape, default: float = 0) -> Floats:
    """A parameter, stored as one number or as an array, with one value for each neuron."""
    values = _real(getattr(node, field, default), field)
    if values.size == math.prod(shape):
        return values.ravel()
    try:
        return np.broadcast_to(values.item() if values.size == 1 else values, shape).ravel()
    except ValueError:
        raise ValueError(f"{field} has shape {values.shape}, but the input has {shape}") from None


def linear(node: Any, shape: Shape) -> Linear:
    match kind(node):
        case "Input" | "Output" | "Delay":
            return Linear(None, shape)
        case "Flatten":
            return Linear(None, (math.prod(shape),))
        case "Scale":
            factors = per_neuron(node, "scale", shape)
            return Linear(scale_rows(_pool(shape) if len(shape) == 3 else None, factors), shape)
        case "Linear" | "Affine":
            weights = _real(node.weight, "weight")
            if weights.shape[1:] != (math.prod(shape),):
                raise ValueError(f"weights of shape {weights.shape} do not fit an input of {shape}")
            return Linear(weights, weights.shape[:1], per_neuron(node, "bias", weights.shape[:1]))
        case "Conv2d":
            conv = _conv(node, shape)
            bias = per_neuron(node, "bias", conv.target[:1])
            return Linear(conv, conv.target, np.repeat(bias, math.prod(conv.target[1:])))
        case "SumPool2d" | "AvgPool2d":
            mean = kind(node) == "AvgPool2d"
            pool = _pool(shape, node.kernel_size, mean, stride=node.stride, padding=node.padding)
            return Linear(pool, pool.target)
    raise ValueError("snnkit has no counterpart of this kind of node")


def dynamics(node: Any, shape: Shape, dt: float) -> Dynamics:
    """Step a neuron's equations by Euler's rule, as the libraries that write NIR do."""

    def value(field: str, default: float = 0) -> Floats:
        return per_neuron(node, field, shape, default)

    def rate(field: str) -> Floats:
        if (tau := value(field)).min() < dt * (1 - 1e-4):
            raise ValueError(f"{field} {tau.min():g} is below the time step {dt:g}; {_SAY_DT}")
        return np.asarray(np.minimum(dt / tau, 1))

    ones = np.ones(math.prod(shape))
    leak = next((field for field in ("tau", "tau_mem") if hasattr(node, field)), None)
    du = rate("tau_syn") if hasattr(node, "tau_syn") else ones
    dv = rate(leak) if leak else 0 * ones
    gain = value("r") * (dv if leak else dt) * du * value("w_in", 1)
    threshold = value("v_threshold") - value("v_reset") if kind(node) in SPIKING else None
    return Dynamics(gain, du, dv, dv * (value("v_leak") - value("v_reset")), threshold)


def infer_dt(nodes: Mapping[str, Any]) -> tuple[float, str]:
    """Find the time step that a file leaves unsaid, and say what gave it away.

    Exporters set `r` so that a neuron adds its input unscaled, and that leaves the step in `r`.
    """
    hints: dict[float, str] = {}
    taus: list[float] = []
    for name, node in nodes.items():
        if kind(node) in NEURONS:
            with naming(name, node):
                own = [_real(getattr(node, f), f) for f in _TAUS if hasattr(node, f)]
                r = _real(node.r, "r")
            taus += [float(tau.min(initial=np.inf)) for tau in own]
            if r.size and (r > 0).all() and not (own and (r == 1).all()):
                steps = (own[0] if own else 1) / r
                rounded = float(f"{np.mean(steps):.1e}")
                if np.allclose(steps, rounded, rtol=1e-4, atol=0):
                    hints.setdefault(rounded, name)
    if len(hints) > 1:
        found = ", ".join(f"{dt:g} by node {name!r}" for dt, name in hints.items())
        raise ModelFileError(f"the time step is unclear ({found}); {_SAY_DT}")
    for dt, name in hints.items():
        return dt, f"r of node {name!r}"
    dt = 1.0 if min(taus, default=1) >= 1 else USUAL_DT
    if any(kind(node) in (*NEURONS, "Delay") for node in nodes.values()):
        message = f"the NIR graph states no time step, so {dt:g} is assumed; if wrong, {_SAY_DT}"
        warnings.warn(message, SnnkitWarning, stacklevel=2)
    return dt, "assumed"


def _real(values: Any, field: str) -> Floats:
    real = np.asarray(values, np.float64)
    if not np.isfinite(real).all():
        raise ValueError(f"{field} holds NaN or infinity")
    return real


def _conv(node: Any, shape: Shape) -> Kernel:
    weights, padding = _real(node.weight, "weight"), node.padding
    if isinstance(padding, str):
        reach = (np.array(weights.shape[2:]) - 1) * node.dilation * (padding == "same")
        if (reach % 2).any():
            raise ValueError("'same' padding of an even kernel is uneven, which the chip's is not")
        padding = reach // 2
    layout = {"stride": node.stride, "dilation": node.dilation, "groups": node.groups}
    return Kernel.of(weights, shape, padding=padding, **layout).regrouped()


def _pool(shape: Shape, size: Any = 1, mean: bool = False, **layout: Any) -> Kernel:
    window = np.ones((shape[0], 1, *np.broadcast_to(size, 2).astype(int)))
    return Kernel.of(window / (window[0].size if mean else 1), shape, groups=shape[0], **layout)
