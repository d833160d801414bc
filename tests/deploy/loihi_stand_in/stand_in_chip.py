"""Stands in for Intel's closed extension: the "chip" runs Lava's fixed-point CPU models.

It offers `Loihi2HwCfg` a neuron-core model for some stock processes, and refuses a graph in which
the host reaches one of them without the right adapter. No command is run: Slurm and ping get
canned answers. Each call is logged to the file that STAND_IN_LOG names.
"""

import json
import os
from pathlib import Path

from lava.magma.compiler.compiler_graphs import ProcGroupDiGraphs
from lava.magma.core import run_configs
from lava.magma.core.model.model import AbstractProcessModel
from lava.magma.core.resources import Loihi2NeuroCore
from lava.magma.runtime.runtime import Runtime
from lava.utils import slurm

from snnkit.deploy.processes import run_config

ON_CHIP = {
    *("LIF", "LIFReset", "GradedVec", "GradedReluVec", "Sigma", "Delta", "SigmaDelta"),
    *("Dense", "Sparse", "DelaySparse", "Conv"),
}
ANSWERS = {
    "sinfo": ["PARTITION AVAIL TIMELIMIT NODES STATE NODELIST", "kp up 1:00 1 idle board-1"],
    "sinfo -N": ["NODELIST NODES PARTITION STATE", "board-1 1 kp idle"],
    "ping board.invalid -c 1": ["1 received"],
}
find, select = ProcGroupDiGraphs._find_proc_models, ProcGroupDiGraphs._select_proc_models
start, stop = Runtime.start, Runtime.stop
probes, runs = [], []


class NeuronCoreModel(AbstractProcessModel):
    required_resources = (Loihi2NeuroCore,)


class EmbeddedModel(AbstractProcessModel):
    pass


def log(call, **facts):
    with Path(os.environ["STAND_IN_LOG"]).open("a") as file:
        print(json.dumps({"call": call, **facts}), file=file)


def kind(process):
    return type(process).__name__


def find_models(proc):
    offered = ON_CHIP - {os.getenv("STAND_IN_LACKS")}
    return [*find(proc), NeuronCoreModel] if kind(proc) in offered else find(proc)


def select_model(process, models, config):
    assert isinstance(config, run_configs.Loihi2HwCfg)
    probes[:] = config.callback_fxs
    model = select(process, models, config)
    if model is not NeuronCoreModel:
        assert not list(process.ref_ports), "the host cannot reach into the chip during a run"
        return model
    entry = "PyToN3ConvAdapter" if kind(process) == "Conv" else "PyToNxAdapter"
    for port in process.in_ports:
        assert {kind(p.process) for p in port.get_src_ports()} <= {*ON_CHIP, entry}
    for port in process.out_ports:
        assert {kind(p.process) for p in port.get_dst_ports()} <= {*ON_CHIP, "NxToPyAdapter"}
    return select(process, models[:-1], run_config())


def start_board(self, run_condition):
    if not runs:
        names = ("SLURM", "PARTITION", "BOARD", "NXSDKHOST", "HOST_BINARY", "LOIHI_GEN")
        log("start", **{name: os.environ[name] for name in names if name in os.environ})
    runs.append(run_condition.num_steps)
    start(self, run_condition)


def stop_board(self):
    stop(self)
    log("stop", runs=len(runs))
    for probe in probes:
        probe.read(sum(runs))


slurm.try_run_command = lambda command: list(ANSWERS.get(" ".join(command), ()))
run_configs.AbstractNcProcessModel, run_configs.CLoihiProcessModel = NeuronCoreModel, EmbeddedModel
ProcGroupDiGraphs._find_proc_models = staticmethod(find_models)
ProcGroupDiGraphs._select_proc_models = staticmethod(select_model)
Runtime.start, Runtime.stop = start_board, stop_board
