"""`write_frames`: a data set as an encoder sees it, in an `.npz` to train a DNN on."""

from __future__ import annotations

import shutil
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack
from math import prod
from pathlib import Path
from tempfile import TemporaryFile
from typing import IO, Any
from zipfile import ZIP_DEFLATED, ZipFile

import numpy as np
from numpy.lib import format as npy
from numpy.typing import NDArray

from snnkit import encoding
from snnkit.datasets import Dataset, load_data
from snnkit.encoding import Encoder, Framer, LaneFrames, augment_lanes
from snnkit.encoding.framed import as_framer
from snnkit.errors import DataError, OptionError
from snnkit.files import PathLike, atomic_path, check_writable
from snnkit.filters import Filters, chain
from snnkit.model import intake

_BATCH_VALUES = 1 << 22
_MAX_BATCH = 256

Arrays = dict[str, NDArray[Any]]


def write_frames(
    data: Any,
    output: PathLike,
    encoder: str | Encoder | Framer,
    *,
    filters: Filters = (),
    split: str | None = None,
    limit: int | None = None,
    augment: int = 0,
    seed: int = 0,
    progress: Callable[[int, int], None] | None = None,
    **file_options: Any,
) -> dict[str, Any]:
    """Write the frames `x` of `data`, by default its training split, and say what was written.

    Beside them go `y`, `source` (each frame's sample, by its place in the split), `start_us` for
    recordings, and the SPECs `encoder` and `filters`. `augment` adds that many moved copies of
    DET images. `file_options` are `load_data`'s `size`, `time_unit` and `columns`.
    """
    _check_output(Path(output), data)
    steps = chain(filters)
    whole = load_data(data, split=split, default_split="train", **file_options)
    stage = encoding.parse(encoder, whole.sensor_size) if isinstance(encoder, str) else encoder
    sources = whole.draw(limit, seed)
    dataset = whole.subset(sources)
    _check_job(dataset, stage, bool(steps), augment)

    def batches() -> Iterator[Arrays]:
        for done, arrays in _batches(intake.admitted(dataset, stage, steps), stage, augment, seed):
            yield arrays | {"source": sources[arrays["source"]]}
            if progress:
                progress(done, len(dataset) + augment)

    facts: dict[str, Any] = {
        "encoder": encoding.spell(stage),
        "filters": list(map(str, steps)),
        "class_names": list(dataset.class_names),
    }
    texts = {name: np.array(value, str) for name, value in facts.items()}
    frames, *shape = _write_npz(output, batches(), texts)["x"]
    return {"samples": len(dataset), "frames": frames, "shape": shape} | facts


def _check_output(output: Path, data: Any) -> None:
    if output.suffix.lower() != ".npz":
        raise OptionError(f"frames are written to an .npz file, got {output}")
    check_writable(output, data)


def _check_job(data: Dataset, stage: Encoder | Framer, filtered: bool, augment: int) -> None:
    holds_events = intake.is_events(data.sample(0))
    if holds_events != bool(stage.sensor):
        holds, takes = ("recordings", "images") if holds_events else ("images", "recordings")
        raise DataError(f"the encoder takes {takes}, but {data.name} holds {holds}")
    if filtered and not holds_events:
        raise OptionError(f"filters act on events, but {data.name} holds images")
    if augment < 0:
        raise OptionError(f"augment must be at least 0, got {augment}")
    if augment and not (isinstance(stage, LaneFrames) and _has_masks(data)):
        raise OptionError("augment is for the det encoder, on images with lane masks")


def _has_masks(data: Dataset) -> bool:
    return data.labels is not None and data.labels.ndim > 1


def _batches(
    data: Dataset, stage: Encoder | Framer, augment: int, seed: int
) -> Iterator[tuple[int, Arrays]]:
    """Give the number of samples done, and the rows of each array."""
    framer = as_framer(stage)
    size = min(max(1, _BATCH_VALUES // prod(framer.shape)), _MAX_BATCH)
    for pieces, owners, done in intake.windows(data, stage, size):
        rows = {"x": framer(pieces), "source": owners}
        if data.labels is not None:
            rows["y"] = np.asarray(data.labels[owners])
        if not isinstance(stage, LaneFrames):
            rows["start_us"] = np.array([piece.start_us for piece in pieces], np.int64)
        elif _has_masks(data):
            rows["y"] = stage.masks(rows["y"])
        yield done, rows
    if isinstance(stage, LaneFrames):
        rng = np.random.default_rng(seed)
        # No image is drawn again until all have been.
        drawn = np.resize(rng.permutation(len(data)), augment).tolist()
        for done, owner in enumerate(drawn, len(data) + 1):
            image, mask = data[owner]
            image, mask = (moved[None] for moved in augment_lanes(image, mask, rng))
            yield done, {"x": stage(image), "source": np.array([owner]), "y": stage.masks(mask)}


def _write_npz(
    path: PathLike, batches: Iterable[Arrays], others: Arrays
) -> dict[str, tuple[int, ...]]:
    """Write arrays that come in batches of rows, and give their shapes.

    An array's header holds its length, so its rows wait on disk until that is known.
    """
    spools: dict[str, IO[bytes]] = {}
    shapes: dict[str, tuple[int, ...]] = {}
    with atomic_path(path) as scratch, ExitStack() as files:
        for batch in batches:
            for name, rows in batch.items():
                if name not in spools:
                    spools[name] = files.enter_context(TemporaryFile(dir=scratch.parent))
                spools[name].write(rows.tobytes())
                shapes[name] = shapes.get(name, (0,))[0] + len(rows), *rows.shape[1:]
        archive = files.enter_context(ZipFile(scratch, "w", ZIP_DEFLATED, compresslevel=1))
        for name, spool in spools.items():
            header = {"descr": batch[name].dtype.str, "fortran_order": False, "shape": shapes[name]}
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                npy.write_array_header_1_0(member, header)
                spool.seek(0)
                shutil.copyfileobj(spool, member)
        for name, array in others.items():
            with archive.open(f"{name}.npy", "w") as member:
                npy.write_array(member, array)
    return shapes
