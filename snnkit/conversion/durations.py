"""How a conversion's accuracy grows with its steps, found within a bounded cost."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace

from snnkit.conversion.coding import Coding, candidates
from snnkit.conversion.comparison import Comparison
from snnkit.conversion.trials import Bench, Trial
from snnkit.errors import ConversionError

_OPERATIONS = 6e10
"""The synaptic operations that the networks of one curve may take, fitting included."""
_UPDATE = 8
"""About what a neuron's step costs the engine, in synaptic operations."""
_FITTED = 128
_HELD_OUT = 500


@dataclass(frozen=True)
class Sweep:
    """Each curve's comparisons by steps, under its coding in one step, on the same `samples`."""

    curves: dict[Coding, dict[int, Comparison]]
    samples: int


def sweep(bench: Bench, best: Trial, progress: Callable[..., None] | None = None) -> Sweep:
    """Convert again in 1, 2, 4... steps, with the options of `best` and with the default ones."""
    data, coding = bench.data, best.coding
    data = replace(data, fitted=data.fitted[:: -(-len(data.fitted) // _FITTED)])
    data = replace(data, held_out=data.held_out.limit(_HELD_OUT))
    # Fitting runs the network so far once a layer.
    runs = len(data.held_out) + len(data.fitted) * len(bench.layers) / 2
    updates = _UPDATE * sum(len(layer.bias) for layer in bench.layers)
    first_cost = runs * (best.operations / coding.steps + updates)
    if first_cost * (1 + 2) > _OPERATIONS:  # one point is no curve
        return Sweep({}, len(data.held_out))
    small = Bench(bench.dnn, bench.layers, data, bench.task)
    default = Coding("rate", input=coding.input)
    is_timed = coding.kind == "rate" or coding.input != "graded"
    curves: dict[Coding, dict[int, Comparison]] = {}
    for family in dict.fromkeys([replace(coding, steps=1) if is_timed else default, default]):
        left, cost = _OPERATIONS, first_cost
        for steps in (c.steps for c in candidates("rate", None, "soft", None)):
            if cost > left:
                break
            if progress:
                progress(description=f"Reporting on {replace(family, steps=steps)}")
            try:
                trial = small.attempt(replace(family, steps=steps))
            except ConversionError:  # it overflows, and would in more steps too
                break
            curves.setdefault(family, {})[steps] = trial.comparison
            spent = runs * (trial.operations + updates * steps)
            left, cost = left - spent, 2 * spent
    return Sweep(curves, len(data.held_out))
