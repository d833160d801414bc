"""The demo: train a small CNN on scikit-learn's bundled digits, convert it, and run it on Lava."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split

from snnkit.datasets import load_data
from snnkit.model import Model, evaluate, verify
from snnkit.recipes.dnn import DnnCourse
from snnkit.recipes.recipe import Conversion, Neurons, Recipe, Training
from snnkit.recipes.samples import open_samples
from snnkit.training.loop import fit

STEPS = 8
_RECIPE = Recipe(
    ("conv:channels=16", "conv:channels=32,stride=2", "dense"),
    neuron=Neurons(normalise=True),
    training=Training(epochs=10, batch_size=64, lr=0.01, schedule="one-cycle", validation=0),
    convert=Conversion("rate", STEPS),
)
_VERIFIED = 50


@dataclass(frozen=True)
class Comparison:
    """The DNN and the SNN on test digits, which neither training nor conversion has seen."""

    samples: int
    steps: int
    dnn_accuracy: float
    engine_accuracy: float
    lava_accuracy: float
    spikes: int
    mismatches: int


def run_demo(seed: int = 0, tell: Callable[[str], None] = print) -> tuple[Model, Comparison]:
    """Run the whole demo in memory. `tell` hears of each stage as it starts."""
    pixels, labels = load_digits(return_X_y=True)
    images = (pixels / 16).astype("float32").reshape(-1, 1, 8, 8)
    x_train, x_test, y_train, y_test = train_test_split(
        images, labels, test_size=0.2, stratify=labels, random_state=seed
    )
    tell(f"Training a CNN on {len(x_train):,} digits")
    samples = open_samples(_RECIPE, (x_train, y_train), split=None, limit=None, seed=seed)
    course = DnnCourse(_RECIPE, samples, seed, "snnkit")
    fit(course.module, course.lesson, _RECIPE.training, seed=seed)
    dnn_accuracy = course.dnn_accuracy(load_data((x_test, y_test)))

    tell(f"Converting it to binary spikes over {STEPS} steps")
    model = course.model()

    tell(f"Running {len(x_test)} test digits on the engine and on Lava's Loihi 2 simulator")
    engine, lava = (evaluate(model, (x_test, y_test), backend=b) for b in ("engine", "lava"))

    tell(f"Comparing every neuron of the two, on {_VERIFIED} of those digits")
    check = verify(model, x_test, limit=_VERIFIED, seed=seed)
    return model, Comparison(
        len(x_test), STEPS, dnn_accuracy, engine.score, lava.score, check.spikes, check.mismatches
    )
