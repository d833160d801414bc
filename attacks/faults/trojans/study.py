"""`trojan`: fit a simulated Trojan on training images, and score it on others."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from numbers import Integral
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from snnkit.attacks.faults.bits import Flip
from snnkit.attacks.faults.search import MOST_FLIPS, search_faults
from snnkit.attacks.faults.trojans import circuit
from snnkit.attacks.faults.trojans.result import Implant, Trojan
from snnkit.attacks.faults.trojans.trigger import STRENGTHS, Style, Trigger
from snnkit.attacks.images.base import takes_images
from snnkit.attacks.images.pixels import Image, Pixels
from snnkit.attacks.parts import open_apart, parted
from snnkit.datasets import Dataset, load_data
from snnkit.encoding import GradedImage
from snnkit.errors import DataError, MissingSplitError, OptionError, SnnkitWarning
from snnkit.model import Model, file, formats
from snnkit.model.evaluation import labelled
from snnkit.model.model import as_model, located

_FITTED, _FITTED_VALUES = 5000, 1 << 26
"""A new clean image tops the highest of n others once in n + 1 times, even with no margin."""
_SEARCHED, _MATCHED = 1000, 32
_EFFECTIVE, _AGREEING = 0.95, 0.8

Reading = Callable[[Image], NDArray[Any]]


def trojan(
    model: Any,
    data: Any,
    *,
    dnn: Any = None,
    weights: PathLike[str] | str | None = None,
    mean: float | Sequence[float] | None = None,
    std: float | Sequence[float] | None = None,
    calibration: Any = None,
    layer: str | None = None,
    neuron: int | None = None,
    patch: int | None = None,
    mode: str = "stamp",
    strength: float | None = None,
    margin: float = 0.5,
    split: str | None = None,
    limit: int | None = None,
    seed: int = 0,
    progress: Callable[..., None] | None = None,
) -> Trojan:
    """Simulate NeuroAttack on an image classifier and, with the same trigger, on its `dnn`.

    A DNN as `model` is converted first. It sees `(x - mean) / std`, by default as in its
    conversion. Everything is fitted on `calibration`, or else the training split, or else a
    half of `data` that is then not scored. The trigger is a square of side `patch` that uses
    `strength` of the pixel range. `margin` places the threshold between clean and stamped images.
    """
    strength = _checked(mode, strength, margin, patch)
    if _same(calibration, data):
        calibration = None  # so that what is fitted on is still kept out of the score
    tell = progress or (lambda **_: None)
    if _is_dnn(model):
        if dnn is not None:
            raise OptionError("the model is not a spiking one, so there can be no second DNN")
        from snnkit.conversion import convert

        tell(description="Converting")
        dnn, given = model, _to_convert_on(data, calibration, split)
        model = convert(dnn, given, weights=weights, mean=mean, std=std, seed=seed)
    elif dnn is None and any(option is not None for option in (weights, mean, std)):
        raise OptionError("weights, mean and std describe a DNN, but none is given")
    model = as_model(model)
    if not takes_images(model):
        raise OptionError("a trigger is stamped on images, but this model does not classify images")
    if layer is not None and model.network[layer].name == model.network.input:
        raise OptionError(f"the target must be a neuron, but {layer!r} is the input")
    own, scored, source = _apart(model, data, calibration, split, seed)
    own = own.limit(min(_FITTED, max(2, _FITTED_VALUES // own.sample(0).size)), seed)
    scored, images = scored.limit(limit, seed), own.samples()
    if images.min() == images.max():
        raise DataError("the images are all blank, so nothing can be fitted on them")

    from snnkit.attacks.faults.trojans.design import design  # torch is slow to load

    twin = None if dnn is None else _opened(model, dnn, weights, mean, std, images[:_SEARCHED])
    tell(description="Generating the trigger")
    style = Style(Pixels.of(model.encoder, images), mode, strength)
    found = design(model, images, style, layer, neuron, patch, np.random.default_rng(seed))
    trigger, probe = found.trigger, found.probe
    searched = own.limit(_SEARCHED, seed)
    stamped, labels = trigger(searched.samples()), np.asarray(searched.labels)

    def implant(
        target: tuple[str, int], flips: Sequence[Flip], steps: int, *runs: Reading
    ) -> Implant:
        threshold = circuit.threshold(runs[0](images), runs[0](stamped), margin)
        outcome = _simulated(scored, trigger, threshold, model.batch_size, *runs)
        return Implant(*target, threshold, tuple(flips), steps, *outcome)

    def spikes(batch: Image) -> NDArray[Any]:
        return probe.neuron(batch, found.neuron)

    tell(description="Searching for flips")
    search = search_faults(model, (stamped, labels), seed=seed)
    tell(description="Simulating")
    target, runs = (probe.population.name, found.neuron), (model.predict, search.model.predict)
    implants = {"SNN": implant(target, search.flips, model.steps, spikes, *runs)}
    if twin:
        from snnkit.attacks.faults.trojans import source as in_dnn

        tell(description="Simulating the DNN")
        both = np.concatenate([own.limit(_MATCHED, seed).samples(), stamped[:_MATCHED]])
        place = in_dnn.counterpart(twin, both, spikes(both), probe.population.size, found.neuron)
        order = np.random.default_rng(seed).permutation(len(stamped))
        flips, broken = in_dnn.search(twin, stamped[order], labels[order], search.below, MOST_FLIPS)
        deciders = twin.decide, broken.decide
        implants["DNN"] = implant(place, flips, 1, lambda x: twin.neuron(x, *place), *deciders)
    if (rate := implants["SNN"].fired[1].mean()) < _EFFECTIVE:
        message = (
            f"the trigger fires on only {rate:.1%} of stamped images, which does not show that "
            "the model is safe: a larger patch, more strength or another layer may do better"
        )
        warnings.warn(message, SnnkitWarning, stacklevel=2)
    fitted = f"{len(own):,} images of {source}"
    return Trojan(search.model, trigger, implants, scored, fitted, found.strongest)


def _simulated(
    data: Dataset,
    trigger: Trigger,
    threshold: float,
    batch_size: int,
    neuron: Reading,
    intact: Reading,
    flipped: Reading,
) -> tuple[NDArray[Any], NDArray[np.bool_], NDArray[np.bool_]]:
    """The target's activations, and which decisions are right without and with the Trojan."""

    def run(images: Image, labels: Any) -> NDArray[np.float64]:
        activations, right = neuron(images), intact(images) == labels
        still = right.copy()
        if (fired := activations > threshold).any():
            still[fired] = flipped(images[fired]) == labels[fired]
        return np.array([activations, right, still], np.float64)

    parts = [np.stack([run(x, y), run(trigger(x), y)], 1) for x, y in data.batches(batch_size)]
    activations, right, still = np.concatenate(parts, axis=2)
    return activations, right.astype(np.bool_), still.astype(np.bool_)


def _checked(mode: str, strength: float | None, margin: float, patch: int | None) -> float:
    """Check the options, and give the strength."""
    if mode not in STRENGTHS:
        raise OptionError(f"mode must be {' or '.join(STRENGTHS)}, got {mode!r}")
    strength = STRENGTHS[mode] if strength is None else strength
    if not 0 < strength <= 1:
        raise OptionError(f"strength must be above 0 and at most 1, got {strength:g}")
    if not 0 <= margin < 1:
        raise OptionError(f"margin must be at least 0 and below 1, got {margin:g}")
    if patch is not None and not (isinstance(patch, Integral) and patch >= 1):
        raise OptionError(f"patch must be a whole number of at least 1, got {patch!r}")
    return float(strength)


def _same(one: Any, other: Any) -> bool:
    if isinstance(one, str | PathLike) and isinstance(other, str | PathLike):
        return Path(one).resolve() == Path(other).resolve()
    return one is other


def _is_dnn(model: Any) -> bool:
    if not isinstance(model, str | PathLike):
        return not isinstance(model, Model)
    path = Path(located(model))
    if not path.exists():
        return ":" in path.name  # package.module:factory
    return not (file.is_model_file(path) or formats.is_exchange_file(path))


def _to_convert_on(data: Any, calibration: Any, split: str | None) -> Any:
    """Conversion takes the training split if there is one, and else the only one."""
    if calibration is not None:
        return calibration
    with suppress(MissingSplitError):
        load_data(data, default_split="train")
        return data
    return load_data(data, split=split)


def _apart(
    model: Model, data: Any, calibration: Any, split: str | None, seed: int
) -> tuple[Dataset, Dataset, str]:
    """Images to fit on, others to score, and where the first are from."""
    if calibration is not None:
        given = load_data(calibration, shape=model.encoder.shape, default_split="train")
        return labelled(model, given), labelled(model, data, split=split), "the calibration data"
    scored, others = open_apart(partial(labelled, model), data, split, "train")
    if others:
        return others["train"], scored, "the training split"
    if len(scored) < 4:
        raise DataError(f"{scored.name} needs at least 4 images, to fit on some and score the rest")
    return *parted(scored, min(len(scored) // 2, _FITTED), seed), "the data"


def _opened(model: Model, dnn: Any, weights: Any, mean: Any, std: Any, images: Image) -> Any:
    """The DNN in 8 bits. One that is not the model's source, or is fed otherwise, is doubted."""
    from snnkit.attacks.faults.trojans.source import ByteDnn
    from snnkit.attacks.images.source import Source

    source = Source.of(model, dnn, weights, mean, std)
    graph, scaling = source.graph, source.scaling
    twin = ByteDnn.of(graph, GradedImage(graph.input_shape, 1, 1, scaling.mean, scaling.std))
    few = images[:: max(1, len(images) // (2 * _MATCHED))]
    if (agreement := (twin.decide(few) == model.predict(few)).mean()) < _AGREEING:
        message = (
            f"the DNN agrees with the model on only {agreement:.0%} of the images: "
            "check that it is the model's source, and its mean and std"
        )
        warnings.warn(message, SnnkitWarning, stacklevel=3)
    return twin
