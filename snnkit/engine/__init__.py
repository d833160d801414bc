"""The event-driven simulator, and the neuron arithmetic that it shares with training."""

from snnkit.engine.results import Counts, Run
from snnkit.engine.runner import Engine, State

__all__ = ["Counts", "Engine", "Run", "State"]
