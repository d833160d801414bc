"""Writing each epoch to a TensorBoard log."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from snnkit.files import PathLike, failing_as_output
from snnkit.training.loop import Epoch


@contextmanager
def tensorboard(folder: PathLike | None) -> Iterator[Callable[[Epoch], None]]:
    """Give a function that logs an epoch in `folder`, or with None does nothing."""
    if folder is None:
        yield lambda epoch: None
        return
    # SummaryWriter writes from a thread, which a full disk ends: the training would then hang.
    from tensorboardX.event_file_writer import EventsWriter
    from tensorboardX.proto.event_pb2 import Event
    from tensorboardX.summary import scalar

    with failing_as_output(folder):
        Path(folder).mkdir(parents=True, exist_ok=True)
        writer = EventsWriter(str(Path(folder).resolve() / "events"))

    def log(epoch: Epoch) -> None:
        scalars = {"loss": epoch.loss, "validation": epoch.score, "lr": epoch.lr}
        scalars |= {f"activity/{name}": rate for name, rate in epoch.activity.items()}
        with failing_as_output(folder):
            for tag, value in scalars.items():
                if value is not None:
                    summary = scalar(tag, value)
                    writer.write_event(
                        Event(wall_time=time.time(), step=epoch.number, summary=summary)
                    )
            writer.flush()

    try:
        yield log
    finally:
        with suppress(OSError):  # each epoch was flushed, and any failure has been raised
            writer.close()
