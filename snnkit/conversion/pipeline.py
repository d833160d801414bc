"""`convert`: tries the codings that the options allow, and keeps the cheapest that is accurate."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from snnkit.conversion.calibration import MIN_SAMPLES, calibrate, open_inputs
from snnkit.conversion.choosing import trials_of
from snnkit.conversion.coding import SIGMA_DELTA, Coding, candidates, check_tolerance
from snnkit.conversion.diagnosis import Diagnosis
from snnkit.conversion.dnn.read import name_of, open_dnn
from snnkit.conversion.finetuning import check_epochs
from snnkit.conversion.front import open_front
from snnkit.conversion.inputs import on_intensities
from snnkit.conversion.lowering import lower
from snnkit.conversion.sigma_delta import delta_coded
from snnkit.conversion.silencing import silenced
from snnkit.conversion.slayer import convert_slayer, is_slayer
from snnkit.conversion.tasks import task_of, with_classes_first
from snnkit.conversion.trials import Bench, Trial
from snnkit.encoding import Encoder, Framer
from snnkit.errors import ConversionError, DataError, OptionError, SnnkitWarning
from snnkit.files import PathLike
from snnkit.filters import Filters
from snnkit.model import Model

_UNCHOSEN = ("auto", "graded", None, "soft", None, False)


def convert(
    dnn: Any,
    calibration: Any,
    *,
    weights: PathLike | None = None,
    task: str = "auto",
    coding: str = "auto",
    input: str = "graded",
    encoder: str | Encoder | Framer | None = None,
    filters: Filters = (),
    steps: int | None = None,
    reset: str = "soft",
    dthir: float | None = None,
    tolerance: float = 0.5,
    finetune: bool | int = False,
    mean: float | Sequence[float] | None = None,
    std: float | Sequence[float] | None = None,
    split: str | None = None,
    limit: int | None = None,
    seed: int = 0,
    progress: Callable[..., None] | None = None,
    watch: Callable[[Diagnosis], None] | None = None,
    **file_options: Any,
) -> Model:
    """Convert a DNN to a spiking model.

    `dnn` is a torch module, a Keras, ONNX or .pt2 file, or "package.module:factory", for which
    `weights` names a state dict or safetensors. `task` says what its outputs mean. `watch` is given
    the diagnosis, even of a conversion that then fails.

    `calibration` is an array, `(x, y)`, a torch data set or loader, or a path. `coding` is "rate",
    "graded", or "auto": whichever takes the fewest operations and loses at most `tolerance` points
    of accuracy. Without labels, twice `tolerance` is the percentage of decisions that may change.
    "sigma-delta" is for `Model.stream`: it sends only the changes from frame to frame.
    `steps`, `reset` and `dthir` set up rate coding. The DNN sees `(x - mean) / std`.
    `input` is "graded", or a code of binary spikes: "poisson", "isi" or "first-spike".
    `finetune`, true or a number of epochs, then trains the network to give the DNN's outputs.

    With an `encoder`, which the file of `data frames` names itself, the model takes raw recordings
    through `filters`, and `calibration` may be such. `file_options` are `load_data`'s `size`,
    `time_unit` and `columns`.

    The model's `provenance` compares it with the DNN on held-out samples.

    A module of lava-dl's SLAYER blocks is taken as it is, and checked on `calibration`.
    """
    if is_slayer(dnn):
        chosen = (coding, input, steps, reset, dthir, finetune) != _UNCHOSEN
        if chosen or mean is not None or std is not None:
            raise OptionError("a SLAYER module is coded already, so it takes no options for that")
        options = {"split": split, "limit": limit, "seed": seed, **file_options}
        return convert_slayer(dnn, calibration, encoder, filters, **options)
    codings = candidates(coding, steps, reset, dthir, input)
    check_tolerance(tolerance)
    check_epochs(finetune)
    front = open_front(
        calibration, encoder, filters, split=split, limit=limit, seed=seed, **file_options
    )
    if front:
        calibration, split, limit = front.frames, None, None
    source = open_dnn(dnn, weights)
    graph, dataset = open_inputs(source, calibration, split=split, limit=limit, seed=seed)
    graph = with_classes_first(task, graph, dataset)
    exact = coding == "graded" and input == "graded"
    goal = task_of(task, graph.output.shape, dataset, exact)
    dataset = goal.labelled(dataset)
    layers = lower(graph)
    data = calibrate(
        dataset, graph.input_shape, layers, mean=mean, std=std, seed=seed, finetune=bool(finetune)
    )
    if coding == "auto" and len(dataset) < MIN_SAMPLES:
        raise DataError(
            f"choosing a coding needs at least {MIN_SAMPLES} samples, got {len(dataset)}; "
            "give more, or name a coding"
        )
    scaling = {"mean": list(data.encoder.mean), "std": list(data.encoder.std)}
    goal, scaled = goal.standardised(graph, data)
    if input != "graded":
        scaled, data = on_intensities(scaled, data)
    layers = silenced(layers if scaled is graph else lower(scaled), data)
    bench = Bench(scaled, layers, data, goal)

    def passes(trial: Trial) -> bool:
        return trial.comparison.loss_bound <= tolerance / 100

    def passes_as_logits(trial: Trial) -> bool:
        return bench.bound_as_logits(trial) <= tolerance / 100

    def tell(candidate: Coding) -> None:
        if progress:
            progress(description=f"Trying {candidate}")

    trials = list(trials_of(bench, codings, passes, tolerance / 100, tell))
    best = min(trials, key=lambda t: (0, t.operations) if passes(t) else (1, _shortfall(t)))
    if coding == "auto" and not passes(best):
        # That each output must hold is a guess, which is no reason to refuse near-exact logits.
        best = min(filter(passes_as_logits, trials), key=_shortfall, default=best)
    best = bench.secured(best)
    if finetune:
        if progress:
            progress(description=f"Fine-tuning {best.coding}")
        tuned = bench.finetuned(best, finetune, progress)
        # What `auto` chose for being within the tolerance must stay so.
        spoilt = any(test(best) and not test(tuned) for test in (passes, passes_as_logits))
        best = best if coding == "auto" and spoilt and not passes(tuned) else tuned
    stream_facts: dict[str, Any] = {}
    if coding == SIGMA_DELTA:
        if progress:
            progress(description="Widening the dead bands")
        best, stream_facts = delta_coded(bench, best, dataset, passes)
        trials.append(best)
        if not best.fit.model.sends_changes:
            message = "no layer has enough synapses to gain by sending changes, so all stay graded"
            warnings.warn(message, SnnkitWarning, stacklevel=3)
    diagnosis = Diagnosis(bench, best, tolerance)
    if watch:
        watch(diagnosis)
    if coding == "auto" and not (passes(best) or passes_as_logits(best)):
        raise ConversionError(diagnosis.failure())
    diagnosis.warn()

    facts = best.to_dict() | {"within_tolerance": passes(best), "tolerance": tolerance}
    if best.coding.kind == "rate":
        facts |= {"reset": reset, "dthir": best.coding.dthir}
    if best.finetuning:
        facts["finetuning"] = best.finetuning
    facts |= stream_facts | scaling
    facts |= {
        "task": goal.name,
        "input": best.coding.input,
        "dnn": name_of(dnn),
        "fitted_samples": len(data.fitted),
        "held_out_samples": len(data.held_out),
        "seed": int(seed),
        "candidates": [t.to_dict() | {"within_tolerance": passes(t)} for t in trials],
    }
    model = goal.read_out(best.fit.model)
    named = len(dataset.class_names) == model.classes
    model = front.attached(model) if front else model
    return replace(model, class_names=dataset.class_names * named, provenance=facts)


def _shortfall(trial: Trial) -> tuple[float, float]:
    return trial.comparison.loss_bound, trial.comparison.output_error
