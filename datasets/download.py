"""Fetching a data set through tonic, or saying where its publisher keeps it."""

from __future__ import annotations

import errno
import inspect
import re
import socket
import sys
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout
from pathlib import Path
from tempfile import TemporaryFile
from typing import Any

from snnkit.errors import DataError, OptionError, OutputError
from snnkit.files import PathLike

BY_HAND = {
    "ncars": "N-CARS is given out through a form at "
    "https://www.prophesee.ai/2018/03/13/dataset-n-cars/",
    "det": "DET's authors link to its images and labels from https://github.com/Spritea/DET",
    "dvslip": "tonic cannot fetch DVS-Lip, which is at "
    "https://drive.google.com/file/d/1dBEgtmctTTWJlWnuWxFtk8gfOdVVpkQ0/view",
}
"""The data sets that tonic lacks. For DVS-Lip it prints a link and ends the program."""
SILENCE_S = 60
"""How long a server may send nothing."""
_OF_THE_DISK = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG, errno.EROFS)
_TONIC = "ASLDVS CIFAR10DVS DVSGesture NCALTECH101 NMNIST POKERDVS SHD SSC"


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
    root = Path(folder).expanduser()  # as tonic does
    try:
        root.mkdir(parents=True, exist_ok=True)
        TemporaryFile(dir=root).close()
    except OSError as error:
        reason = "it is not a folder" if root.is_file() else error.strerror
        raise OutputError(f"cannot write {folder}: {reason}") from error
    return [_fetch(source, root, split) for split in splits][-1]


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
        with redirect_stdout(sys.stderr), _impatient():
            fetcher.__init__(str(folder), **split)
    except KeyboardInterrupt:
        _drop_partial(fetcher)
        raise
    except Exception as error:  # tonic passes on whatever the network and the unpackers raise
        if isinstance(error, OSError) and error.errno in _OF_THE_DISK:
            _drop_partial(fetcher)
            raise OutputError(f"cannot write {folder}: {error.strerror}") from error
        raise DataError(_advice(fetcher, error)) from error
    return Path(fetcher.location_on_system)


@contextmanager
def _impatient() -> Iterator[None]:
    """tonic sets no timeout, and would wait for ever on a server that has stalled."""
    before = socket.getdefaulttimeout()
    socket.setdefaulttimeout(before or SILENCE_S)
    try:
        yield
    finally:
        socket.setdefaulttimeout(before)


def _archive(fetcher: Any) -> tuple[Path, bool]:
    """The archive in hand, and whether it is whole."""
    from tonic.download_utils import check_integrity

    archive = Path(fetcher.location_on_system, fetcher.filename)
    return archive, check_integrity(str(archive), getattr(fetcher, "file_md5", None))


def _drop_partial(fetcher: Any) -> None:
    """tonic writes an archive in place, and cannot resume one."""
    if hasattr(fetcher, "location_on_system") and hasattr(fetcher, "filename"):
        archive, whole = _archive(fetcher)
        if not whole:
            archive.unlink(missing_ok=True)


def _advice(fetcher: Any, error: Exception) -> str:
    if not hasattr(fetcher, "url"):  # tonic 1.7 looks for POKER-DVS in its wheel, which lacks it
        return f"this version of tonic has no address for {type(fetcher).__name__}: {error}"
    archive, whole = _archive(fetcher)
    if whole:
        return f"cannot unpack {archive}: {error}"
    if not archive.is_file():
        fault = f"cannot fetch {archive}"
    elif size := archive.stat().st_size:
        fault = f"{archive} is cut short or damaged, at {size:,} bytes"
    else:
        fault = f"{archive} is empty"
    remedy = f"download {fetcher.url} by hand, save it under that name, and run this again"
    return f"{fault} ({error}); {remedy}"
