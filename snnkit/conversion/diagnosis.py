"""Where a conversion loses accuracy, and what to try."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from snnkit.conversion.trials import Bench, Trial

_DIVERGED = 0.1


@dataclass(frozen=True)
class Diagnosis:
    @classmethod
    def of(cls, bench: Bench, best: Trial, trials: Sequence[Trial], tolerance: float) -> Diagnosis:
        return cls()


def first_divergence(bench: Bench, trial: Trial) -> tuple[str, float]:
    """The first layer far from the DNN's, or else the first with half the worst error."""
    samples = bench.data.held_out.limit(min(64, bench.data.batch_size)).samples()
    errors = list(trial.fit.layer_errors(samples))
    far = min(_DIVERGED, max(error for _, error in errors) / 2)
    return next((name, error) for name, error in errors if error >= far)


def failure(bench: Bench, best: Trial, tolerance: float) -> str:
    result, data = best.comparison, bench.data
    goal = f"{100 - 2 * tolerance:g}% agreement"
    seen = f"agrees with the DNN on {result.agreement:.2%}"
    if result.accuracy is not None:
        goal = f"a loss of at most {tolerance:g} points"
        seen = f"scores {result.accuracy:.2%} to the DNN's {result.dnn_accuracy:.2%}"
    advice = f"leave out the outlier ({data.outlier})" if data.outlier else "give more data"
    if best.coding.kind == "graded" and best.coding.input != "graded":
        cause, advice = "its input's spikes are too coarse", f"give more steps, {advice}"
    else:
        layer, error = first_divergence(bench, best)
        cause = f"first diverges at layer {layer!r} ({error:.1%} error)"
    return (
        f"no coding is sure of {goal}: the best, {best.coding}, {seen} on {len(data.held_out)} "
        f"held-out samples with an output error of {result.output_error:.1%}, and {cause}; "
        f"{advice}, raise the tolerance, or build it anyway with --coding {best.coding.kind}"
    )
