"""`Runtime`: a network compiled on Lava in a child process, which takes frames and gives spikes."""

from __future__ import annotations

import os
import signal
import socket
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from contextlib import suppress
from multiprocessing.connection import Connection
from typing import Any

from numpy.typing import NDArray

from snnkit.deploy.loihi import Chip, Measurement
from snnkit.deploy.plan import Plan
from snnkit.errors import BackendError

BLOCK_SPIKES = 1 << 21
"""How many neurons' steps cross to the child and back at a time."""
GRACE_S = 2
RELEASE_S = 60
"""How long a board may take to stop."""

# Not multiprocessing: its "spawn" runs the user's script again, and "fork" is unsafe after torch.
_START = (
    "import sys; sys.path[:] = sys.argv[3:]; from snnkit.deploy.worker import main; "
    "main(int(sys.argv[1]), int(sys.argv[2]))"
)
# Every Lava process is an OS process already.
_ONE_THREAD = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"), "1")


class Runtime:
    """Runs `plan` in chip steps, and records the populations in `names`. Must be closed.

    It runs on `chip`, or without one on the simulator.
    """

    def __init__(self, plan: Plan, names: Sequence[str], chip: Chip | None = None) -> None:
        if os.name != "posix":
            raise BackendError("the Lava back end needs Linux or macOS; on Windows, use WSL")
        self.plan, self.names, self.closed = plan, names, False
        self._chip, self._holds_board = chip, False
        width = sum(plan.network[name].size for name in (plan.network.input, *names))
        self.block = max(1, BLOCK_SPIKES // width)
        """The most steps that `advance` takes."""
        self._log = tempfile.TemporaryFile("a+", errors="replace")  # noqa: SIM115
        ours, theirs = socket.socketpair()
        with ours, theirs:
            ours.setblocking(True)  # whatever socket.setdefaulttimeout says
            theirs.setblocking(True)
            arguments = map(str, (theirs.fileno(), os.getpid(), *sys.path))
            self._child = subprocess.Popen(
                [sys.executable, "-c", _START, *arguments],
                stdin=subprocess.DEVNULL,
                stdout=self._log,
                stderr=self._log,
                pass_fds=[theirs.fileno()],
                env=os.environ | _ONE_THREAD,
                start_new_session=True,
            )
            self._connection = Connection(ours.detach())
        self._ask((plan, names, self.block, chip))

    def advance(self, frames: NDArray[Any]) -> dict[str, NDArray[Any]]:
        """Run one chip step for each of `frames`, and give what each population sent in them."""
        self._holds_board = False  # one that is stuck within a run cannot be asked to stop
        spikes = self._ask(frames)
        self._holds_board = bool(self._chip)
        return dict(zip(self.names, spikes, strict=True))

    def read_probes(self) -> Measurement:
        """Stop the chip, and give what its probes have measured."""
        self._holds_board = False
        measurement: Measurement = self._ask(None)
        return measurement

    def close(self) -> None:
        if self.closed:
            return
        self.closed = True
        try:
            if self._holds_board:
                with suppress(OSError):
                    self._connection.send(None)
                    self._connection.poll(RELEASE_S)
            self._signal(signal.SIGTERM)
            with suppress(subprocess.TimeoutExpired):
                self._child.wait(GRACE_S)
        finally:
            self._signal(signal.SIGKILL)
            self._child.wait()
            self._connection.close()
            self._log.close()

    def _ask(self, message: Any) -> Any:
        if self.closed:
            raise BackendError("the Lava runtime is closed")
        try:
            try:
                self._connection.send(message)
                return self._connection.recv()
            except (EOFError, OSError):
                raise BackendError(f"Lava failed: {self._cause()}") from None
        except BaseException:  # after Ctrl-C too, the child is at some unknown step
            self.close()
            raise

    def _cause(self) -> str:
        from snnkit.deploy.worker import CAUSE, describe_exit  # imports only on POSIX

        with suppress(subprocess.TimeoutExpired):
            self._child.wait(GRACE_S)
        self._log.seek(0)
        lines = self._log.read().strip().splitlines()
        causes = (line.removeprefix(CAUSE) for line in lines if line.startswith(CAUSE))
        ending = f"its runtime {describe_exit(self._child.returncode or 0)}"
        return next(causes, ": ".join([ending, *lines[-1:]]))

    def _signal(self, number: int) -> None:
        # macOS answers with a PermissionError if only zombies are left.
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(self._child.pid, number)
