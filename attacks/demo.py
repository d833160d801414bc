"""The demo's second half: train an event model on simulated scenes, and attack it."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

from snnkit.attacks.robustness import robustness
from snnkit.attacks.verdict import Robustness
from snnkit.datasets.dataset import each
from snnkit.datasets.simulator import simulated
from snnkit.parallel import one_torch_thread
from snnkit.recipes.training import train

_TRAINED, _ATTACKED, _EPOCHS = 1200, 32, 6


def attack_demo(seed: int = 0, tell: Callable[[str], None] = print) -> Robustness:
    """`tell` hears of each stage as it starts."""
    tell(f"Training a spiking network on {_TRAINED:,} simulated scenes of cars and background")
    scenes = simulated("cars", _TRAINED, seed=seed)
    held = replace(scenes, read=each(lambda scene: scene, scenes.samples()))  # simulated once
    with one_torch_thread():  # two gain little here, and on a busy machine lose much
        model = train("carsnn-lite", held, epochs=_EPOCHS, seed=seed)
    tell(f"Attacking it on {_ATTACKED} more simulated scenes, with no filter and behind four")
    return robustness(model, simulated("cars", _ATTACKED, split="test", seed=seed), seed=seed)
