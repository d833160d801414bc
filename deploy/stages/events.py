"""Processes that pass one window of events along in each `period` steps, and encode it."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any

import numpy as np
from lava.magma.core.decorator import implements, requires
from lava.magma.core.model.py.model import PyLoihiProcessModel
from lava.magma.core.model.py.ports import PyInPort, PyOutPort
from lava.magma.core.model.py.type import LavaPyType
from lava.magma.core.process.ports.ports import InPort, OutPort
from lava.magma.core.process.process import AbstractProcess
from lava.magma.core.resources import CPU
from lava.magma.core.sync.protocols.loihi_protocol import LoihiProtocol
from numpy.typing import NDArray

from snnkit.encoding import Encoder
from snnkit.encoding.pieces import Piece
from snnkit.errors import DataError, OptionError
from snnkit.events import Recording, make_events
from snnkit.filters import CausalFilter, Filters, chain

CAPACITY = 1 << 15
"""A port has a fixed shape, so a window has room for this many events unless given another."""
_HEAD = 2


def pack(window: Recording, capacity: int = CAPACITY) -> NDArray[np.int64]:
    """What a port sends: the count and span, the sensor's size, then rows of `x, y, t, p`."""
    _check_room(len(window), capacity)
    packet = np.zeros((_HEAD + capacity, 4), np.int64)
    packet[0, :3], packet[1, :2] = (len(window), window.start_us, window.stop_us), window.size
    for column, name in enumerate("xytp"):
        packet[_HEAD : _HEAD + len(window), column] = window.events[name]
    return packet


def unpack(packet: NDArray[Any]) -> Piece:
    (count, start_us, stop_us, _), (width, height, _, _) = packet[:_HEAD].astype(int).tolist()
    return Piece(make_events(*packet[_HEAD : _HEAD + count].T), (width, height), start_us, stop_us)


def _check_room(events: int, capacity: int) -> None:
    if events > capacity:
        raise DataError(f"a window has {events} events, but the capacity is {capacity}")


class EventSource(AbstractProcess):
    """Sends one of `windows` on the first step of each period, and empty ones after the last."""

    def __init__(self, windows: Sequence[Recording], period: int, capacity: int = CAPACITY) -> None:
        if not windows:
            raise DataError("an event source needs at least one window")
        _check_room(max(map(len, windows)), capacity)
        super().__init__(windows=windows, period=period, capacity=capacity)
        self.e_out = OutPort((_HEAD + capacity, 4))


class FilterProcess(AbstractProcess):
    """Filters windows. Causal filters carry their state on; a mask filter takes each alone."""

    def __init__(self, filters: Filters, period: int, capacity: int = CAPACITY) -> None:
        super().__init__(filters=chain(filters), period=period, capacity=capacity)
        self.e_in, self.e_out = InPort((_HEAD + capacity, 4)), OutPort((_HEAD + capacity, 4))


class EncoderProcess(AbstractProcess):
    """Sends a window's spikes over the first `encoder.steps` steps of its period, then none."""

    def __init__(self, encoder: Encoder, period: int, capacity: int = CAPACITY) -> None:
        if not encoder.sensor:
            raise OptionError("the encoder takes images, not events")
        if period < encoder.steps:
            raise OptionError(f"a period of {period} cannot hold {encoder.steps} steps")
        super().__init__(encoder=encoder, period=period)
        self.e_in, self.s_out = InPort((_HEAD + capacity, 4)), OutPort(encoder.shape[::-1])


@implements(proc=EventSource, protocol=LoihiProtocol)
@requires(CPU)
class EventSourceModel(PyLoihiProcessModel):
    e_out: Any = LavaPyType(PyOutPort.VEC_DENSE, np.int64)

    def run_spk(self) -> None:
        index, step = divmod(self.time_step - 1, self.proc_params["period"])
        if not step:
            windows, last = self.proc_params["windows"], self.proc_params["windows"][-1]
            blank = last.between(last.stop_us, last.stop_us + last.duration_us)
            window = windows[index] if index < len(windows) else blank
            self.e_out.send(pack(window, self.proc_params["capacity"]))


@implements(proc=FilterProcess, protocol=LoihiProtocol)
@requires(CPU)
class FilterModel(PyLoihiProcessModel):
    e_in: Any = LavaPyType(PyInPort.VEC_DENSE, np.int64)
    e_out: Any = LavaPyType(PyOutPort.VEC_DENSE, np.int64)

    @cached_property
    def _stages(self) -> list[Callable[[Any], Any]]:
        return [
            f.start() if isinstance(f, CausalFilter) else f for f in self.proc_params["filters"]
        ]

    def run_spk(self) -> None:
        if not (self.time_step - 1) % self.proc_params["period"]:
            window = unpack(self.e_in.recv())
            for stage in self._stages:
                window = stage(window)
            self.e_out.send(pack(window, self.proc_params["capacity"]))


@implements(proc=EncoderProcess, protocol=LoihiProtocol)
@requires(CPU)
class EncoderModel(PyLoihiProcessModel):
    e_in: Any = LavaPyType(PyInPort.VEC_DENSE, np.int64)
    s_out: Any = LavaPyType(PyOutPort.VEC_DENSE, np.int32)

    def run_spk(self) -> None:
        step = (self.time_step - 1) % self.proc_params["period"]
        if not step:
            self._spikes = self.proc_params["encoder"]([unpack(self.e_in.recv())])[0]
        frame = self._spikes[step] if step < len(self._spikes) else np.zeros_like(self._spikes[0])
        self.s_out.send(frame.T.astype(np.int32))
