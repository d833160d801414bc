"""TensorBoard logs."""

import signal

import pytest

from snnkit.errors import OutputError
from snnkit.training.logs import tensorboard
from snnkit.training.loop import Epoch


def test_a_full_disk_is_named_and_does_not_hang_the_training(tmp_path):
    resource = pytest.importorskip("resource")
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    handler = signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    with tensorboard(tmp_path) as log:
        resource.setrlimit(resource.RLIMIT_FSIZE, (50, limits[1]))
        try:
            with pytest.raises(OutputError, match=r"cannot write .*: File too large"):
                log(Epoch(1, 0.5, 0.9, 0.01, 8, 1.0))
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, limits)
            signal.signal(signal.SIGXFSZ, handler)
