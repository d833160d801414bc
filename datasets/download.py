"""Fetching a data set through tonic, or saying where its publisher keeps it."""

from __future__ import annotations

import inspect
import re
import sys
from contextlib import redirect_stdout
from pathlib import Path
from typing import Any

from snnkit.errors import DataError, OptionError
from snnkit.files import PathLike

BY_HAND = {
    "ncars": "N-CARS is given out through a form at "
    "https://www.prophesee.ai/2018/03/13/dataset-n-cars/",
    "det": "DET's authors link to its images and labels from https://github.com/Spritea/DET",
}
"""The data sets that tonic lacks."""
_TONIC = "ASLDVS CIFAR10DVS DVSGesture DVSLip NCALTECH101 NMNIST POKERDVS SHD SSC"


def download(name: str, folder: PathLike) -> Path:
    """Fetch, check and unpack every split of the data set `name`. Gives the folder that holds it.

    An archive that is already there is used if its checksum is right.
    """
    if (key := _key(name)) in BY_HAND:
        raise DataError(f"{BY_HAND[key]}; download it by hand and unpack it in {folder}")
    sources = _tonic_sources()
    if key not in sources:
        known = ", ".join(sorted([*sources, *BY_HAND]))
        raise OptionError(f"there is no data set {name!r}; there are {known}")
    source = sources[key]
    parameters = inspect.signature(source).parameters
    splits: list[dict[str, Any]] = [{}]
    if "train" in parameters:
        splits = [{"train": True}, {"train": False}]
    elif "split" in parameters:
        splits = [{"split": split} for split in ("train", "valid", "test")]
    return [_fetch(source, Path(folder), split) for split in splits][-1]


def _key(name: str) -> str:
    return re.sub(r"[-_ ]", "", name).lower()


def _tonic_sources() -> dict[str, Any]:
    """tonic's classification sets. The others are fetched a recording at a time."""
    try:
        import tonic
    except ImportError as error:
        raise DataError("downloading needs tonic: pip install 'snnkit[tonic]'") from error
    return {
        _key(n): getattr(tonic.datasets, n) for n in _TONIC.split() if hasattr(tonic.datasets, n)
    }


def _fetch(source: Any, folder: Path, split: dict[str, Any]) -> Path:
    fetcher = source.__new__(source)  # made in two steps, to know its archive if it fails
    # tonic takes any archive beside a few unpacked files for a whole download.
    fetcher._check_exists = lambda: False
    try:
        with redirect_stdout(sys.stderr):
            fetcher.__init__(str(folder), **split)
    except Exception as error:  # tonic passes on whatever the network and the unpackers raise
        raise DataError(_advice(fetcher, error)) from error
    return Path(fetcher.location_on_system)


def _advice(fetcher: Any, error: Exception) -> str:
    from tonic.download_utils import check_integrity

    archive = Path(fetcher.location_on_system, fetcher.filename)
    if archive.is_file() and check_integrity(str(archive), getattr(fetcher, "file_md5", None)):
        return f"cannot unpack {archive}: {error}"
    if not archive.is_file():
        fault = f"cannot fetch {archive}"
    elif size := archive.stat().st_size:
        fault = f"{archive} is cut short or damaged, at {size:,} bytes"
    else:
        fault = f"{archive} is empty"
    url = getattr(fetcher, "url", "its publisher's page")
    return f"{fault} ({error}); download {url} by hand, save it under that name, and run this again"
