"""`train`: runs a recipe on data, and gives the model."""

from __future__ import annotations

import hashlib
import warnings
from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from contextlib import ExitStack
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import numpy as np

from snnkit import encoding
from snnkit.encoding import Framed, Framer
from snnkit.encoding.framed import as_framer
from snnkit.errors import OptionError, SnnkitWarning
from snnkit.files import PathLike, check_writable
from snnkit.filters import Filters, chain
from snnkit.filters.chains import merged
from snnkit.model import Model, intake
from snnkit.recipes.dnn import DnnCourse, check_dnn_path
from snnkit.recipes.reading import flat, parse_settings, read_recipe
from snnkit.recipes.recipe import Recipe
from snnkit.recipes.samples import Samples, Splits, open_samples, stored
from snnkit.recipes.spiking import SpikingCourse
from snnkit.training import team
from snnkit.training.checkpoints import Checkpoint
from snnkit.training.logs import tensorboard
from snnkit.training.loop import Epoch, fit

_EXAMINED = 128


def train(
    recipe: Recipe | PathLike,
    data: Any,
    *,
    output: PathLike | None = None,
    dnn: PathLike | None = None,
    epochs: int | None = None,
    set: Mapping[str, Any] | Iterable[str] = (),
    filters: Filters = (),
    resume: bool = False,
    device: str = "cpu",
    kernels: str = "snnkit",
    logdir: PathLike | None = None,
    split: str | None = None,
    limit: int | None = None,
    seed: int = 0,
    progress: Callable[[int, int], None] | None = None,
    on_epoch: Callable[[Epoch], None] | None = None,
    **reading: Any,
) -> Model:
    """Train a built-in recipe, or a TOML file, on labelled data.

    `set` changes the recipe by key, as in `{"training.lr": 0.01}`, and `filters` join its own. With
    `output` the model is saved there, and until then a checkpoint beside it lets a run `resume`.
    The model is that of the epoch with the best validation score; its provenance lists them all.
    A recipe with `[convert]` saves its DNN to the .pt2 file `dnn`, for the model's raw images.
    """
    plan = _recipe(recipe, set, epochs, filters)
    saved_at = _checkpoint_path(output, resume, recipe, data)
    if dnn is not None:
        check_dnn_path(dnn, plan, output, recipe, data)
    with team.join(device) as members, ExitStack() as stack:
        samples = open_samples(plan, data, split=split, limit=limit, seed=seed, **reading)
        course = course_of(plan, samples, seed, kernels)
        log = stack.enter_context(tensorboard(logdir if members.leads else None))

        def observe(epoch: Epoch) -> None:
            log(epoch)
            if on_epoch:
                on_epoch(epoch)

        # Conversion comes after training, so a run can be resumed to convert it in another way.
        run = flat(asdict(plan) | {"convert": bool(plan.convert)})
        run |= {"seed": seed, "kernels": kernels, "data": data_fingerprint(samples)}
        history, best = fit(
            course.module,
            course.lesson,
            plan.training,
            team=members,
            seed=seed,
            checkpoint=Checkpoint(saved_at, run) if saved_at else None,
            on_batch=progress,
            on_epoch=observe,
        )
        # Saved first, the DNN outlives a conversion that fails.
        if dnn is not None and isinstance(course, DnnCourse) and members.leads:
            course.save_dnn(dnn)
        model = course.model()
    name = "custom" if isinstance(recipe, Recipe) else Path(recipe).stem
    model = finished(model, plan, name, samples, history, best, seed, kernels)
    model = with_recorded_front(model, data)
    if output and saved_at and members.leads:
        model.save(output)
        saved_at.unlink(missing_ok=True)
    return model


def course_of(plan: Recipe, samples: Samples, seed: int, kernels: str) -> DnnCourse | SpikingCourse:
    return (DnnCourse if plan.convert else SpikingCourse)(plan, samples, seed, kernels)


def finished(
    model: Model,
    plan: Recipe,
    name: str,
    samples: Samples,
    history: list[Epoch],
    best: Epoch,
    seed: int,
    kernels: str,
) -> Model:
    """A trained model, with its recipe's filters and the record of its training."""
    overflows = _examine(model, samples)
    facts = {
        "recipe": name,
        "data": samples.train.title,
        "training_samples": len(samples.train),
        "validation_samples": len(samples.validation or ()),
        "epochs": len(history),
        "best_epoch": best.number,
        "loss": best.loss,
        f"validation_{model.readout.metric}": best.score,
        "overflows": overflows,
        "seed": seed,
        "kernels": kernels,
        "settings": asdict(plan),
        # Without times, so that a repeated run gives the same file.
        "history": [{k: v for k, v in asdict(e).items() if k != "seconds"} for e in history],
    }
    return replace(model, filters=plan.filters, provenance={**facts, **model.provenance})  # type: ignore[arg-type]


def _examine(model: Model, samples: Samples) -> int:
    """Count overflows on a draw of the training data, and warn of them and of silent layers."""
    overflows, spikes = 0, Counter[str]()
    for _, run in model.runs(model.open(samples.train.limit(_EXAMINED)), "engine"):
        assert run.counts
        overflows += sum(int(count.sum()) for count in run.counts.overflows.values())
        spikes.update({name: int(count.sum()) for name, count in run.counts.spikes.items()})
    if silent := [name for name, count in spikes.items() if not count]:
        message = f"layer {silent[0]!r} fell silent in training; lower training.lr"
        warnings.warn(message, SnnkitWarning, stacklevel=3)
    return overflows


def with_recorded_front(model: Model, data: Any) -> Model:
    """Let a model of frames that `data frames` wrote take the raw recordings too."""
    for spec in intake.recorded(data, "encoder"):
        framer = as_framer(encoding.parse(spec)) if spec else None
        if isinstance(framer, Framer) and not isinstance(model.encoder, Framed):
            encoder = Framed.of(framer, model.encoder)
            return replace(model, encoder=encoder, filters=chain(intake.recorded(data, "filters")))
    return model


def _recipe(
    source: Recipe | PathLike,
    changes: Mapping[str, Any] | Iterable[str],
    epochs: int | None,
    filters: Filters,
) -> Recipe:
    settings = parse_settings(changes)
    if epochs is not None:
        settings["training.epochs"] = epochs
    recipe = read_recipe(source, settings)
    return replace(recipe, filters=tuple(map(str, merged(filters, recipe.filters))))


def _checkpoint_path(output: PathLike | None, resume: bool, *inputs: object) -> Path | None:
    if output is None:
        if resume:
            raise OptionError("resume needs the output, beside which the checkpoint lies")
        return None
    check_writable(output, *inputs)
    path = Path(f"{output}.checkpoint")
    if path.exists() and not resume:
        raise OptionError(f"{path} holds an unfinished run: go on with --resume, or delete it")
    return path


def data_fingerprint(samples: Samples | Splits) -> str:
    """Tells data sets apart by their labels and a few of their samples."""
    digest = hashlib.sha256()
    for data in filter(None, (samples.train, samples.validation)):
        digest.update(np.asarray(data.labels).tobytes())
        for sample in data.limit(16).samples():
            digest.update(stored(sample).tobytes())
    return f"{len(samples.train)} samples, {digest.hexdigest()[:12]}"
