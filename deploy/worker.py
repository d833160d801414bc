"""The child process that holds one Lava runtime, and ends with all its actors on any fault.

Lava itself hangs when an actor fails, and leaves actors and shared memory when it is killed.
"""

from __future__ import annotations

import math
import mmap
import multiprocessing
import os
import resource
import signal
import threading
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from importlib import import_module
from multiprocessing.connection import Connection
from types import SimpleNamespace
from typing import Any, NoReturn

import numpy as np
from numpy.typing import DTypeLike, NDArray

from snnkit.deploy.compat import load_lava
from snnkit.deploy.plan import Plan, spike_dtype
from snnkit.errors import SnnkitError

CAUSE = "snnkit worker: "
"""Marks the line of the worker's output that says why it ended."""
POLL_S = 0.05
CHANNEL_DEPTH = 4
"""Actors move in lockstep, so Lava's 64 messages a channel would only cost memory."""


def main(descriptor: int, parent: int) -> NoReturn:
    """Serve the connection to `Runtime`. This process must lead its own process group."""
    signal.signal(signal.SIGTERM, lambda *_: _end())
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)  # if ignored, no actor's death would be seen
    try:
        _serve(Connection(descriptor), parent)
    except EOFError:
        _end()
    except Exception as error:
        _end(_describe(error))


def _serve(connection: Connection, parent: int) -> NoReturn:
    load_lava()
    from snnkit.deploy.processes.host import Exchange

    plan, names, rows, chip = connection.recv()
    _contain_lava(connection)
    threading.Thread(target=_watch, args=(parent,), daemon=True).start()

    network = plan.network
    inputs, *outputs = (
        _shared((rows, *network[name].shape[::-1]), spike_dtype(network[name]))
        for name in (network.input, *names)
    )
    row = _shared((1,), np.intp)
    exchange = Exchange(inputs, outputs, row)
    if chip:
        from snnkit.deploy.processes.chip import ChipRun

        board = ChipRun(chip, plan, names, exchange)
    advance = board.advance if chip else _simulated(plan, names, exchange)
    connection.send(None)

    while (frames := connection.recv()) is not None:
        steps, row[0] = len(frames), 0
        inputs[:steps] = _reversed(frames)
        advance(steps)
        sent = [_reversed(spikes[:steps]) for spikes in outputs]
        connection.send(list(map(_signed, sent)) if chip else sent)
    connection.send(board.stop())
    _end()


def _simulated(plan: Plan, names: Sequence[str], exchange: Any) -> Callable[[int], Any]:
    """Compile `plan` for the CPU, and give the function that runs it for a number of steps."""
    from lava.magma.core.run_conditions import RunSteps

    from snnkit.deploy.processes import NetworkProcess, run_config

    infrastructure = import_module("lava.magma.runtime.message_infrastructure.multiprocessing")
    vars(infrastructure)["SharedMemoryManager"] = _UnnamedMemory
    process = NetworkProcess(plan.network, plan.steps, names)
    exchange.s_out.connect(process.s_in)
    for name, port in zip(names, exchange.taps, strict=True):
        process.taps[name].connect(port)
    exchange.create_runtime(run_config(), compile_config={"pypy_channel_size": CHANNEL_DEPTH})
    return lambda steps: exchange.run(RunSteps(steps))


def _signed(spikes: NDArray[Any]) -> NDArray[Any]:
    """The chip sends a graded spike's 24 bits without extending their sign."""
    return spikes << 8 >> 8 if spikes.dtype == np.int32 else spikes


def _reversed(frames: NDArray[Any]) -> NDArray[Any]:
    """From our layout to Lava's, or back, for each frame."""
    return np.moveaxis(frames.T, -1, 0)


def _shared(shape: tuple[int, ...], dtype: DTypeLike) -> NDArray[Any]:
    memory = mmap.mmap(-1, math.prod(shape) * np.dtype(dtype).itemsize)
    return np.frombuffer(memory, dtype).reshape(shape)


class _UnnamedMemory:
    """Stands in for Lava's shared-memory manager. What has no name cannot outlive its users."""

    def start(self) -> None:
        pass

    def create_shared_memory(self, size: int) -> Any:
        return SimpleNamespace(buf=memoryview(mmap.mmap(-1, size)))


def _contain_lava(connection: Connection) -> None:
    """Make each actor say why it fails, and end when this process does."""
    runtime = vars(import_module("lava.magma.runtime.runtime"))
    act, worker = runtime["target_fn"], os.getpid()

    def contained(builder: Any, **arguments: Any) -> None:
        connection.close()
        threading.Thread(target=_end_with, args=(worker,), daemon=True).start()
        try:
            act(builder=builder, **arguments)
        except Exception as error:
            model = getattr(builder, "proc_model", type(builder)).__name__
            _report(f"{model}: {_describe(error)}")
            os._exit(1)

    runtime["target_fn"] = contained
    # Starting an actor would reap any that has already died, before `_watch` could see it.
    vars(import_module("multiprocessing.process"))["_cleanup"] = lambda: None
    os.register_at_fork(after_in_child=lambda: signal.signal(signal.SIGTERM, signal.SIG_DFL))
    # Lava takes some twenty descriptors a layer. macOS refuses a limit of infinity.
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    wanted = 10_240 if hard == resource.RLIM_INFINITY else hard
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, wanted), hard))


def _end_with(parent: int) -> NoReturn:
    while os.getppid() == parent:
        time.sleep(10 * POLL_S)
    os._exit(1)


def _watch(parent: int) -> NoReturn:
    while os.getppid() == parent:
        # Only the actors: Intel's extension runs commands, and waits for them itself.
        for actor in multiprocessing.active_children():
            if code := actor.exitcode:
                _end(f"one of its processes {describe_exit(code)}")
        time.sleep(POLL_S)
    _end()


def _end(cause: str = "") -> NoReturn:
    if cause:
        _report(cause)
    # The alarm ends this process if an actor misses the signal, and that actor then follows it.
    # One that is already set means that we are here again, by the signal's own handler.
    if not signal.alarm(1):
        os.killpg(0, signal.SIGTERM)
    with suppress(ChildProcessError):
        while True:
            os.wait()
    os._exit(1 if cause else 0)


def _report(cause: str) -> None:
    os.write(2, f"\n{CAUSE}{' '.join(cause.split())}\n".encode(errors="replace"))


def _describe(error: Exception) -> str:
    return str(error) if isinstance(error, SnnkitError) else f"{type(error).__name__}: {error}"


def describe_exit(code: int) -> str:
    return f"was killed by signal {-code}" if code < 0 else f"exited with status {code}"
