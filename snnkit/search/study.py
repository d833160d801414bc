"""`search`: runs a study's trials on workers, keeps each as it ends, and gives the Pareto front."""

from __future__ import annotations

import tempfile
import warnings
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, wait
from contextlib import ExitStack
from dataclasses import asdict, replace
from functools import cache
from pathlib import Path
from typing import Any

from snnkit.datasets import load_data
from snnkit.errors import DataError, SnnkitWarning, TrainingError
from snnkit.files import PathLike
from snnkit.model import intake, load
from snnkit.parallel import Cluster, Workers, on_cluster, open_workers, thread_count, uses_cluster
from snnkit.recipes.reading import flat
from snnkit.recipes.recipe import Recipe
from snnkit.recipes.samples import Splits, split_data
from snnkit.recipes.training import data_fingerprint, with_recorded_front
from snnkit.search import pareto
from snnkit.search.objectives import Objective, is_settled, parse
from snnkit.search.plan import Plan, read_plan
from snnkit.search.results import TABLE, SearchResult, Trial
from snnkit.search.samplers import generations, quiet_optuna, scouts
from snnkit.search.store import check_folder, open_store
from snnkit.search.trials import Order, Trainer, failed, file_of, in_memory, rivals_among


def search(
    recipe: Recipe | PathLike,
    data: Any,
    *,
    output: PathLike | None = None,
    trials: int | None = None,
    objectives: str | Sequence[str] = (),
    epochs: int | None = None,
    set: Mapping[str, Any] | Iterable[str] = (),
    sampler: str | None = None,
    workers: int | None = None,
    cluster: Cluster = None,
    limit: int | None = None,
    seed: int = 0,
    progress: Callable[[int, int], None] | None = None,
    on_start: Callable[[SearchResult], None] | None = None,
    on_trial: Callable[[Trial], None] | None = None,
    **reading: Any,
) -> SearchResult:
    """Search the ranges in a recipe's `[search]` table, by short trainings on labelled data.

    The study is kept in the folder `output`, by default `RECIPE-search`: the same call resumes it,
    and more `trials` extend it. `on_start` is given the study as it stands before any training.
    Trials are scored on validation data, and the test split is never read.
    """
    specs = [objectives] if isinstance(objectives, str) else list(objectives)
    whole = load_data(data, default_split="train", **reading)
    if whole.split == "test":
        raise DataError(f"{whole.name} is a test split, which a search never reads")
    options = {"objectives": specs or None, "trials": trials, "epochs": epochs, "sampler": sampler}
    plan = read_plan(recipe, set, whole.sensor_size, limit=limit, **options)
    check_folder(folder := Path(f"{plan.name}-search" if output is None else output))
    splits = split_data(plan.short, data, whole, plan.limit, seed, reading)
    if not splits.validation:
        raise DataError(f"{whole.name} has too few samples to hold any out for validation")
    if plan.has_usual_ranges:
        message = "the recipe has no [search.ranges], so usual ones are taken for "
        warnings.warn(message + ", ".join(plan.space.ranges), SnnkitWarning, stacklevel=2)
    with ExitStack() as stack:
        stack.enter_context(quiet_optuna())
        stack.enter_context(on_cluster(cluster))
        store = stack.enter_context(open_store(folder, plan, _identity(plan, splits, seed)))
        done = store.trials

        @cache
        def pool() -> Workers:
            """Opened on first use: a study that is finished needs no workers."""
            at_once = plan.trials if plan.sampler == "grid" else plan.population
            local = min(workers or thread_count(), at_once, max(1, plan.trials - len(done)))
            trainer = Trainer(plan, in_memory(splits), seed)
            return stack.enter_context(open_workers(trainer, workers if uses_cluster() else local))

        def standing() -> SearchResult:
            return _result(plan, splits, folder, done)

        if on_start:
            on_start(standing())
        if progress:
            progress(len(done), plan.trials)
        for orders in _rounds(plan, seed, done):
            for ended, model in _run(pool(), orders) if orders else ():
                trial = store.add(ended, model and _for_recordings(model, data))
                standing().save_csv(folder / TABLE)
                if on_trial:
                    on_trial(trial)
                if progress:
                    progress(len(done), plan.trials)
                _check_hope(scouts(plan), done)
        result = standing()
        result.save_csv(folder / TABLE)
    if not result.front:
        raise TrainingError(f"every trial failed; the first: {result.trials[0].cause}")
    if len(done) < plan.trials:
        message = f"the search ended after {len(done)} trials: it found no settings left to try"
        warnings.warn(message, SnnkitWarning, stacklevel=2)
    return result


def _identity(plan: Plan, splits: Splits, seed: int) -> dict[str, Any]:
    """All that decides the trials, but for how many there are."""
    full = flat(asdict(plan.space.recipe))
    return {
        "list of objectives": [str(objective) for objective in plan.objectives],
        "sampler": plan.sampler,
        "seed": seed,
        **{key: value for key, value in flat(asdict(plan.short)).items() if key != "description"},
        "data": data_fingerprint(splits),
        **{f"range of {key}": str(span) for key, span in plan.space.ranges.items()},
        "order of ranges": list(plan.space.ranges),
        **{f"full {key}": value for key, value in full.items() if key != "description"},
        "population": plan.population,
        "pruning": plan.prunes,
    }


def _rounds(plan: Plan, seed: int, done: Mapping[int, Trial]) -> Iterator[list[Order]]:
    """The trials that are yet to run, as many at a time as can run together."""
    for generation in generations(plan, seed, done):
        if not is_settled(_objectives(plan, done)):
            # An attack's budget is chosen on the baseline, and then holds for every trial.
            yield [Order(0, generation[0], plan.objectives, {})]
            if done[0].state == "failed":
                raise TrainingError(f"trial 0, which sets the attack, failed: {done[0].cause}")
        # Only earlier generations are rivals: what has ended of its own depends on the workers.
        earlier = (done[number] for number in range(min(generation, default=0)))
        rivals = rivals_among(earlier, objectives := _objectives(plan, done))
        yield [Order(n, own, objectives, rivals) for n, own in generation.items() if n not in done]


def _objectives(plan: Plan, done: Mapping[int, Trial]) -> tuple[Objective, ...]:
    """The names of the baseline's values spell the budgets that were chosen on it."""
    return tuple(map(parse, done[0].values)) if 0 in done and done[0].values else plan.objectives


def _for_recordings(model: bytes, data: Any) -> bytes:
    """Only we can read the framer that a file of frames records: workers may not have the file."""
    if not intake.recorded(data, "encoder"):
        return model
    with tempfile.TemporaryDirectory() as folder:
        (path := Path(folder, "model.h5")).write_bytes(model)
        return file_of(with_recorded_front(load(path), data))


def _run(pool: Workers, orders: Sequence[Order]) -> Iterator[tuple[Trial, bytes | None]]:
    """Give each trial as it ends."""
    waiting, running = deque(orders), dict[Future[Any], Order]()
    while waiting or running:
        while waiting and len(running) < max(1, pool.size):
            order = waiting.popleft()
            running[pool.submit(order)] = order
        # The time limit lets a worker that has just joined be fed.
        ended = wait(running, timeout=1, return_when=FIRST_COMPLETED).done
        for future in sorted(ended, key=lambda future: future.exception() is not None):
            order, error = running.pop(future), future.exception()
            if error:
                # If workers cannot even do nothing, the trial is not at fault, and is left to do.
                pool.submit(None).result()
            yield (failed(order, error), None) if error else future.result()


def _check_hope(first: Sequence[int], done: Mapping[int, Trial]) -> None:
    """If the first trials all fail for one cause, and no other does better, it is not theirs."""
    if len(first) > 1 and all(number in done for number in first):
        cause, *others = {done[number].cause for number in first}
        if not others and all(trial.state == "failed" for trial in done.values()):
            raise TrainingError(f"the first {len(first)} trials all failed: {cause}")


def _result(plan: Plan, splits: Splits, folder: Path, done: Mapping[int, Trial]) -> SearchResult:
    trials = [done[number] for number in sorted(done)]
    complete = [trial for trial in trials if trial.state == "complete"]
    objectives = _objectives(plan, done)
    values = [[trial.values[o.name] for o in objectives] for trial in complete]
    places = pareto.front(values, [o.maximise for o in objectives]) if complete else ()
    front = {complete[place].number for place in places}
    return SearchResult(
        name=plan.name,
        objectives=objectives,
        ranges={key: str(span) for key, span in plan.space.ranges.items()},
        sampler=plan.sampler,
        trials=tuple(replace(trial, on_front=trial.number in front) for trial in trials),
        folder=folder,
        epochs=plan.short.training.epochs,
        training_samples=len(splits.train),
        validation_samples=len(splits.validation or ()),
    )
