"""`NetworkProcess`: a whole network as one Lava process, and the run config that it needs."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from lava.magma.core.decorator import implements
from lava.magma.core.model.sub.model import AbstractSubProcessModel
from lava.magma.core.process.ports.ports import InPort, OutPort
from lava.magma.core.process.process import AbstractProcess
from lava.magma.core.run_configs import Loihi2SimCfg
from lava.magma.core.sync.protocols.loihi_protocol import LoihiProtocol
from lava.proc.conv.process import Conv

from snnkit.deploy.plan import Plan
from snnkit.deploy.processes.conv import ConvModel
from snnkit.deploy.processes.host import Writer
from snnkit.deploy.processes.lowering import Circuit
from snnkit.errors import BackendError, OptionError
from snnkit.network import Network


class NetworkProcess(AbstractProcess):
    """Takes spikes at `s_in`, and sends the output's from `s_out`, `plan.latency` steps later.

    Ports have their population's axes reversed, as Lava's conv has: pass `frame.T`. With `steps`
    a sample of that many steps starts from rest every `plan.period` steps; without, the input is
    one stream. `taps[name]` sends the spikes of the output and of each population in `record`,
    `plan.levels[name]` steps late. Run it under `run_config()`.
    """

    def __init__(
        self, network: Network, steps: int | None = None, record: Iterable[str] = ()
    ) -> None:
        super().__init__()
        self.plan = Plan(network, steps)
        self.s_in = InPort(network.input_shape[::-1])
        self.taps = {name: OutPort(network[name].shape[::-1]) for name in (network.output, *record)}
        if network.input in self.taps:
            raise OptionError(f"the input {network.input!r} has no process that could be tapped")
        self.s_out, *others = self.taps.values()
        for number, port in enumerate(others):
            setattr(self, f"tap_{number}", port)  # Lava finds ports among the attributes


class _Lowered(AbstractSubProcessModel):
    def __init__(self, process: NetworkProcess) -> None:
        circuit = Circuit(process.plan, process.s_in)
        for name, port in process.taps.items():
            circuit.neurons[name].s_out.connect(port)
        self._parts = list(circuit.processes)
        if circuit.writes:
            self._parts.append(Writer(circuit.writes, process.plan.period))

    def find_sub_procs(self) -> dict[str, Any]:
        return {f"part_{number}": part for number, part in enumerate(self._parts)}


@implements(proc=NetworkProcess, protocol=LoihiProtocol)
class _Refused(AbstractSubProcessModel):
    """What any other run config finds. It would pick models that silently give other spikes."""

    def __init__(self, process: NetworkProcess) -> None:
        raise BackendError("a NetworkProcess must run under snnkit.deploy.processes.run_config()")


def run_config(models: dict[type, type] | None = None) -> Any:
    """Lava's simulator with its fixed-point models. `models` maps your own processes to theirs."""
    ours = {NetworkProcess: _Lowered, Conv: ConvModel}
    return Loihi2SimCfg(select_tag="fixed_pt", exception_proc_model_map=ours | (models or {}))
