"""A study's folder: Optuna's journal of the finished trials, and their models and recipes."""

from __future__ import annotations

import json
import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import optuna
from filelock import FileLock, Timeout
from optuna.storages.journal import JournalFileBackend, JournalStorage
from optuna.trial import TrialState

from snnkit.errors import OutputError
from snnkit.files import atomic_path, failing_as_output
from snnkit.recipes.reading import recipe_toml
from snnkit.search.plan import Plan
from snnkit.search.results import JOURNAL, Trial
from snnkit.search.samplers import directions

_LOCK, _STUDY = ".lock", "snnkit"
_LINE_START = b'{"op_code"'
_STATES = {"complete": TrialState.COMPLETE, "pruned": TrialState.PRUNED, "failed": TrialState.FAIL}


class Store:
    """`trials` holds those that have ended, by number."""

    def __init__(self, folder: Path, plan: Plan, study: optuna.Study) -> None:
        self._folder, self._plan, self._study = folder, plan, study
        stored = (Trial(**trial.user_attrs) for trial in study.trials)
        self.trials = {trial.number: self._with_files(trial) for trial in stored}

    def add(self, trial: Trial, model: bytes | None) -> Trial:
        """Keep a trial. Its files come first, so that the journal names none that is missing."""
        kept, space = self._with_files(trial), self._plan.space
        if model and kept.model and kept.recipe:
            Path(kept.model).parent.mkdir(exist_ok=True)
            said = f"Trial {trial.number} of a search from {self._plan.name}."
            recipe = recipe_toml(replace(space.at(trial.settings), description=said))
            for path, content in ((kept.model, model), (kept.recipe, recipe.encode())):
                with atomic_path(path) as scratch:
                    scratch.write_bytes(content)
        values = list(trial.values.values()) if model else None
        entry = optuna.trial.create_trial(
            state=_STATES[trial.state],
            values=values,
            params=space.genes(trial.settings),
            distributions=space.distributions(),
            user_attrs=asdict(trial),
        )
        with failing_as_output(self._folder / JOURNAL):
            self._study.add_trial(entry)
        self.trials[trial.number] = kept
        return kept

    def _with_files(self, trial: Trial) -> Trial:
        if trial.state != "complete":
            return trial
        stem = self._folder / "models" / f"trial-{trial.number:03}"
        return replace(trial, model=f"{stem}.h5", recipe=f"{stem}.toml")


@contextmanager
def open_store(folder: Path, plan: Plan, identity: dict[str, Any]) -> Iterator[Store]:
    """Begin a study in `folder`, or take up the one there if `identity` is its own."""
    check_folder(folder)
    lock = FileLock(folder / _LOCK, timeout=0)
    with failing_as_output(folder):
        folder.mkdir(parents=True, exist_ok=True)
        try:
            lock.acquire()
        except Timeout:
            raise OutputError(f"another search is running in {folder}") from None
    try:
        with failing_as_output(folder / JOURNAL):
            store = _opened(folder, plan, json.loads(json.dumps(identity)), lock)
        yield store
    finally:
        lock.release()


def check_folder(folder: Path) -> None:
    if folder.exists() and not folder.is_dir():
        raise OutputError(f"cannot keep a study in {folder}: it is not a folder")
    if folder.exists() and not (folder / JOURNAL).is_file():
        others = sorted(entry.name for entry in folder.iterdir() if entry.name != _LOCK)
        if others:
            raise OutputError(f"{folder} holds {others[0]} and no study: choose another folder")


def _opened(folder: Path, plan: Plan, identity: dict[str, Any], lock: Any) -> Store:
    journal = folder / JOURNAL
    written = journal.read_bytes() if journal.exists() else b""
    whole = written[: written.rfind(b"\n") + 1]
    begins_as_one = _LINE_START.startswith(written[: len(_LINE_START)])
    try:
        # Optuna would pass over a bad last line, and fail only once it had written after it.
        for line in (whole if begins_as_one else written).splitlines():
            json.loads(line)
        # Optuna's own lock is a file, which would outlive a search that was killed.
        storage = JournalStorage(JournalFileBackend(str(journal), lock))
        studies = optuna.get_all_study_names(storage)
        study = optuna.load_study(study_name=_STUDY, storage=storage) if studies else None
        store = Store(folder, plan, study) if study else None
    except (ValueError, LookupError, TypeError, AssertionError) as error:
        raise OutputError(f"{journal} is damaged, or is no study of this version") from error
    # With nothing but failures there is nothing to lose, and their cause may have been put right.
    resumes = store and any(trial.state != "failed" for trial in store.trials.values())
    if resumes and study:
        _check_same(folder, study.user_attrs.get("identity", {}), identity)
    # A line that a crash tore would spoil the next one.
    os.truncate(journal, len(whole))
    if resumes and store:
        return store
    if study:
        optuna.delete_study(study_name=_STUDY, storage=storage)
    study = optuna.create_study(storage=storage, study_name=_STUDY, directions=directions(plan))
    study.set_user_attr("identity", identity)
    return Store(folder, plan, study)


def _check_same(folder: Path, saved: dict[str, Any], identity: dict[str, Any]) -> None:
    for key in identity | saved:
        if (was := saved.get(key)) != (now := identity.get(key)):
            raise OutputError(
                f"{folder} holds another study, whose {key} was {was}, not {now}: "
                "choose another folder"
            )
