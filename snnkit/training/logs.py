"""Writing each epoch to a TensorBoard log."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from snnkit.errors import OutputError
from snnkit.files import PathLike
from snnkit.training.loop import Epoch


@contextmanager
def tensorboard(folder: PathLike | None) -> Iterator[Callable[[Epoch], None]]:
    """Give a function that logs an epoch in `folder`, or with None does nothing."""
    if folder is None:
        yield lambda epoch: None
        return
    from tensorboardX import SummaryWriter

    try:
        Path(folder).mkdir(parents=True, exist_ok=True)
        writer = SummaryWriter(str(Path(folder).resolve()))
    except OSError as error:
        raise OutputError(f"cannot write {folder}: {error.strerror}") from error

    def log(epoch: Epoch) -> None:
        scalars = {"loss": epoch.loss, "validation": epoch.score, "lr": epoch.lr}
        scalars |= {f"activity/{name}": rate for name, rate in epoch.activity.items()}
        for tag, value in scalars.items():
            if value is not None:
                writer.add_scalar(tag, value, epoch.number)
        writer.flush()

    with closing(writer):
        yield log
