"""The host's two jobs as Lava processes: moving spikes in and out, and writing variables.

Lava's `Var.get` and `Var.set` do the same at one number a message, and its stock buffers and
`Reset` cost an OS process for each port.
"""

from __future__ import annotations

from abc import ABCMeta
from collections import defaultdict
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from lava.magma.core.decorator import implements, requires
from lava.magma.core.model.py.model import PyLoihiProcessModel
from lava.magma.core.model.py.ports import PyInPort, PyOutPort, PyRefPort
from lava.magma.core.model.py.type import LavaPyType
from lava.magma.core.process.ports.ports import InPort, OutPort, RefPort
from lava.magma.core.process.process import AbstractProcess
from lava.magma.core.resources import CPU
from lava.magma.core.sync.protocols.loihi_protocol import LoihiProtocol
from numpy.typing import NDArray


class Write(NamedTuple):
    """Set the Lava variable `var` to `value` before chip step `step` of each period."""

    step: int
    var: Any
    value: Any


class _NumberedPorts(ABCMeta):
    """Lava looks up a port's type on the model's class, which cannot know how many there are."""

    def __getattr__(cls, name: str) -> Any:
        kinds = {"tap": PyInPort.VEC_DENSE, "ref": PyRefPort.VEC_DENSE}
        kind, _, number = name.partition("_")
        if kind in kinds and number.isdigit():
            return LavaPyType(kinds[kind], np.int32)
        raise AttributeError(name)


class Writer(AbstractProcess):
    """Carries out `writes` between steps: in every `period`, or with None just once."""

    def __init__(self, writes: Sequence[Write], period: int | None) -> None:
        schedule: dict[int, list[tuple[str, Any]]] = defaultdict(list)
        super().__init__(schedule=schedule, period=period)
        ports: dict[int, str] = {}
        for step, var, value in writes:
            if var.id not in ports:
                ports[var.id] = f"ref_{len(ports)}"
                setattr(self, ports[var.id], RefPort(var.shape))
                getattr(self, ports[var.id]).connect_var(var)
            schedule[step].append((ports[var.id], np.broadcast_to(value, var.shape)))


@implements(proc=Writer, protocol=LoihiProtocol)
@requires(CPU)
class WriterModel(PyLoihiProcessModel, metaclass=_NumberedPorts):
    def post_guard(self) -> bool:
        return bool(self._due())

    def run_post_mgmt(self) -> None:
        for port, value in self._due():
            getattr(self, port).write(value)
        for port, _ in self._due():
            getattr(self, port).wait()

    def _due(self) -> Any:
        period = self.proc_params["period"]
        step = self.time_step % period if period else self.time_step
        return self.proc_params["schedule"].get(step, ())


class Exchange(AbstractProcess):
    """Sends the rows of `inputs` from `s_out`, and fills those of `outputs[i]` from `taps[i]`.

    The arrays must lie in memory that is shared across a fork. `row[0]` is the next row to use.
    """

    def __init__(
        self, inputs: NDArray[Any], outputs: Sequence[NDArray[Any]], row: NDArray[Any]
    ) -> None:
        super().__init__(inputs=inputs, outputs=outputs, row=row)
        self.s_out = OutPort(inputs.shape[1:])
        self.taps = [InPort(rows.shape[1:]) for rows in outputs]
        for number, port in enumerate(self.taps):
            setattr(self, f"tap_{number}", port)


@implements(proc=Exchange, protocol=LoihiProtocol)
@requires(CPU)
class ExchangeModel(PyLoihiProcessModel, metaclass=_NumberedPorts):
    s_out: Any = LavaPyType(PyOutPort.VEC_DENSE, np.int32)

    def run_spk(self) -> None:
        row = self.proc_params["row"]
        self.s_out.send(self.proc_params["inputs"][row[0]])
        for number, rows in enumerate(self.proc_params["outputs"]):
            rows[row[0]] = getattr(self, f"tap_{number}").recv()
        row += 1
