"""`inspect`: what a model, a recording or a data set holds."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any

from snnkit.datasets import Dataset, formats, load_data, survey
from snnkit.datasets.recordings import is_recording
from snnkit.errors import OptionError
from snnkit.files import PathLike, check_writable
from snnkit.model import Model, load, summarise
from snnkit.model.file import is_model_file
from snnkit.model.formats import is_exchange_file
from snnkit.model.model import located
from snnkit.model.summary import try_mapping
from snnkit.report.facts import tables
from snnkit.report.page import Page, Section


def inspect(
    path: PathLike,
    *,
    report: PathLike | None = None,
    chip: str | None = None,
    data: Any = None,
    split: str | None = None,
    limit: int | None = None,
    seed: int = 0,
    progress: Callable[[int, int], None] | None = None,
    **reading: Any,
) -> dict[str, Any]:
    """Give the facts about what is at `path`, and with `report` write them to a page.

    A model is mapped to `chip`, by default "loihi2", and its cost is estimated on `data`.
    `reading` takes `size`, `time_unit` and `columns`, as `read_recording` does.
    """
    name = Path(path).resolve().name  # a page is passed around, and its maker's folders are private
    if report:
        check_writable(report, path, data)
    if is_model_file(located(path)) or is_exchange_file(path):
        model, samples = load(path), None
        if data is not None:
            samples = model.open(data, split=split, default_split="train", **reading)
            samples = samples.limit(limit, seed)
        return _inspect_model(name, model, chip or "loihi2", samples, report, progress)
    if chip or data is not None:
        raise OptionError(f"chip and data go with a model, which {name} is not")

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


def _inspect_model(
    name: str,
    model: Model,
    chip: str,
    samples: Dataset | None,
    report: PathLike | None,
    progress: Callable[[int, int], None] | None,
) -> dict[str, Any]:
    def inputs(dataset: Dataset) -> Iterator[Any]:
        for spikes, batch in model.encode(dataset, model.batch_size):
            yield spikes
            if progress:
                progress(batch.done, len(dataset))

    mapping = try_mapping(model.network, chip)
    facts = {"kind": "model", **summarise(model, chip, mapping), "cost": None}
    if isinstance(mapping, str):
        note = "There is no cost without a mapping."
    elif samples is None:
        note = "Energy and latency depend on the input: give --data to estimate them."
    else:
        from snnkit.deploy.cost import estimate

        first = next(batches := inputs(samples))  # ready spikes bring their own number of steps
        facts["cost"] = estimate(mapping, chain([first], batches), first.shape[1])
        facts["neurobench"] |= facts["cost"].pop("neurobench")
        note = "Energy and latency are estimates from Loihi 1's costs, without idle power or I/O."
        if chip == "loihi2":
            note += " They stand in for Loihi 2's, which are unpublished."
    facts["notes"] = [note]
    if report:
        sections = [Section("Model", tables(facts))]
        if not isinstance(mapping, str):
            from snnkit.report.chip import chip_picture  # matplotlib is slow to load

            sections.insert(0, Section("On the chip", [chip_picture(mapping)]))
        Page(name, sections, facts["notes"]).save(report)
    return facts
