"""Telling a user that a download is still packed, or that it is incomplete."""

from __future__ import annotations

import lzma
import tarfile
import zipfile
import zlib
from pathlib import Path

from snnkit.errors import DataError

_TARS = (".tar", ".tar.gz", ".tgz", ".tar.xz", ".tar.bz2")
_SUFFIXES = (*_TARS, ".zip", ".7z", ".rar")
_CHECKED_BYTES = 32 << 20
"""A tar is checked by reading it through, which for a larger one would delay the message."""


def is_archive(path: Path) -> bool:
    return path.name.lower().endswith(_SUFFIXES) and path.is_file()


def still_packed(archive: Path) -> DataError:
    """The error for data that is wanted from inside `archive`."""
    by_hand = f"download it again by hand and unpack it in {archive.parent}"
    if not archive.stat().st_size:
        return DataError(f"{archive} is empty: {by_hand}")
    if _is_damaged(archive):
        return DataError(f"{archive} is cut short or damaged: {by_hand}")
    return DataError(f"{archive} is still packed: unpack it. If it proves cut short, {by_hand}")


def _is_damaged(archive: Path) -> bool:
    name = archive.name.lower()
    if name.endswith(".zip"):
        return not zipfile.is_zipfile(archive)
    if name.endswith(_TARS) and archive.stat().st_size <= _CHECKED_BYTES:
        try:
            with tarfile.open(archive) as tar:
                any(member.offset > 32 * _CHECKED_BYTES for member in tar)  # bounds a bomb
        except (tarfile.TarError, EOFError, OSError, zlib.error, lzma.LZMAError):
            return True
    return False
