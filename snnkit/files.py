"""Writing outputs so that a failure leaves any earlier file whole."""

from __future__ import annotations

import os
import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from snnkit.errors import OutputError

PathLike = str | os.PathLike[str]


def check_writable(path: PathLike, *inputs: object) -> None:
    """Fail now, and not after a long job, if `path` cannot be written or is one of `inputs`."""
    with _scratch_beside(path) as (_, final):
        for given in inputs:
            if isinstance(given, str | os.PathLike) and _real(given) == final:
                raise OutputError(f"cannot write {path}: it is one of the inputs")


@contextmanager
def atomic_path(path: PathLike) -> Iterator[Path]:
    """Give a scratch path to write to, which replaces `path` if the block ends without error."""
    with _scratch_beside(path) as (scratch, final):
        yield scratch
        with scratch.open("r+b") as written:
            os.fsync(written.fileno())
        if final.exists():
            shutil.copymode(final, scratch)
        scratch.replace(final)


@contextmanager
def atomic_folder(path: PathLike) -> Iterator[Path]:
    """Give a scratch folder, whose content appears at `path` if the block ends without error.

    `path` must be new or empty, so that nothing is lost and no two outputs mix.
    """
    with failing_as_output(path):
        final = _real(path)
        # A folder that exists is filled, not replaced: it may be a mount, or the working directory.
        if existed := final.exists():
            _check_empty(path, final)
        scratch = (final if existed else final.parent) / f".{secrets.token_hex(4)}.partial"
        scratch.mkdir(parents=True)
        try:
            yield scratch
            if existed:
                _check_empty(path, final, but=scratch)
                for entry in list(scratch.iterdir()):
                    entry.rename(final / entry.name)
            else:
                scratch.rename(final)
        finally:
            shutil.rmtree(scratch, ignore_errors=True)


def _check_empty(path: PathLike, folder: Path, but: Path | None = None) -> None:
    if entry := next((entry for entry in folder.iterdir() if entry != but), None):
        raise OutputError(f"cannot write {path}: the folder is not empty (it holds {entry.name})")


@contextmanager
def _scratch_beside(path: PathLike) -> Iterator[tuple[Path, Path]]:
    with failing_as_output(path):
        final = _real(path)  # write through a symlink, not over it
        if final.exists() and not final.is_file():
            raise OutputError(f"cannot write {path}: it is not a regular file")
        if final.exists() and not os.access(final, os.W_OK):
            raise OutputError(f"cannot write {path}: it is read-only")
        scratch = final.with_name(f".{secrets.token_hex(4)}{final.suffix}")
        scratch.touch(exist_ok=False)
        try:
            yield scratch, final
        finally:
            scratch.unlink(missing_ok=True)


@contextmanager
def failing_as_output(path: PathLike) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        reason = os.strerror(error.errno) if error.errno else str(error)
        raise OutputError(f"cannot write {path}: {reason}") from error


def _real(path: PathLike) -> Path:
    """Not `Path.resolve`, which raises a RuntimeError on a loop of symlinks."""
    return Path(os.path.realpath(path))
