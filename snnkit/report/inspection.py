"""`inspect`: what a model, a recording or a data set holds."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

from snnkit.datasets import formats, load_data, survey
from snnkit.datasets.recordings import is_recording
from snnkit.files import PathLike, check_writable
from snnkit.model import load, summarise
from snnkit.model.file import is_model_file
from snnkit.model.formats import is_exchange_file
from snnkit.model.model import located
from snnkit.report.facts import tables
from snnkit.report.page import Page, Section


def inspect(
    path: PathLike,
    *,
    report: PathLike | None = None,
    split: str | None = None,
    limit: int | None = None,
    seed: int = 0,
    progress: Callable[[int, int], None] | None = None,
    **reading: Any,
) -> dict[str, Any]:
    """Give the facts about what is at `path`, and with `report` write them to a page.

    `reading` takes `size`, `time_unit` and `columns`, as `read_recording` does.
    """
    name = Path(path).resolve().name  # a page is passed around, and its maker's folders are private
    if report:
        check_writable(report, path)
    if is_model_file(located(path)) or is_exchange_file(path):
        facts = {"kind": "model", **summarise(load(path))}
        if report:
            Page(name, [Section("Model", tables(facts))]).save(report)
        return facts

    if is_recording(Path(path)):
        chunks = partial(formats.read_chunks, path, **reading)
        found = survey.survey_recording(chunks())
    else:
        data = load_data(
            path, split=split, limit=limit, seed=seed, default_split="train", **reading
        )
        found = survey.survey_data(data, progress)
    if report:
        from snnkit.report.data import data_page, recording_page  # matplotlib is slow to load

        if found.facts["kind"] == "recording":
            recording_page(name, found, chunks()).save(report)
        else:
            data_page(name, found, data).save(report)
    return found.facts
