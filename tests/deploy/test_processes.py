"""Our Lava processes against stock ones, wired up as a user would.

Lava forks and changes global state, so each of these tests runs in a Python of its own.
"""

import functools
import os
import re
import signal
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import numpy as np
import pytest
from random_networks import random_network

from snnkit.deploy.compat import load_lava
from snnkit.deploy.plan import Plan, keeps_kernel
from snnkit.errors import BackendError
from snnkit.network import LIF, Dense, Graded, Input, Network, Population, limits


def python(*arguments, path=()):
    env = os.environ | {"PYTHONPATH": os.pathsep.join([*map(str, path), *sys.path])}
    command = [sys.executable, *arguments]
    with subprocess.Popen(command, env=env, start_new_session=True) as child:
        try:
            assert child.wait(120) == 0
        finally:
            with suppress(ProcessLookupError):
                os.killpg(child.pid, signal.SIGTERM)


def isolated(test):
    @functools.wraps(test)
    def start():
        python(__file__, test.__name__)

    return start


def run_stock(process, frames, variables=()):
    """Feed `process` from a stock buffer. Give what it sends, and `variables` after each step."""
    from lava.magma.core.run_conditions import RunSteps
    from lava.proc.io import sink, source

    from snnkit.deploy.processes import run_config

    (inlet,), (outlet,) = process.in_ports.members, process.out_ports.members
    feed = source.RingBuffer(data=np.moveaxis(frames.reshape(-1, *inlet.shape), 0, -1))
    drain = sink.RingBuffer(shape=tuple(map(int, outlet.shape)), buffer=len(frames))
    feed.s_out.connect(inlet)
    outlet.connect(drain.a_in)
    traces = []
    with process:
        for _ in frames:
            process.run(RunSteps(1), run_config())
            traces.append([getattr(process, name).get() for name in variables])
        sent = drain.data.get().reshape(-1, len(frames)).T
    return sent, *np.swapaxes(traces, 0, 1)


@isolated
def test_the_engines_integer_traces_equal_stock_lifs():
    from lava.proc.lif.process import LIF as StockLIF

    from snnkit.engine import Engine

    frames = np.zeros((24, 6), int)
    frames[0, :4] = [99, 100, 101, -77]  # around the threshold, and a negative odd state
    frames[:, 4:] = [32767, -32768]  # to wrap and saturate
    for du, dv in [(4095, 0), (1000, 333), (0, 0)]:
        stock = StockLIF(shape=(6,), du=du, dv=dv, vth=100)
        spikes, u, v = run_stock(stock, frames, "uv")
        network = Network(
            [Population("in", (6,), Input(True)), Population("lif", (6,), LIF(100, du, dv))],
            [Dense("in", "lif", np.eye(6))],
        )
        run = Engine(network).run(frames[None], record_state=["lif"])
        assert spikes[0, :3].tolist() == [0, 0, 1]
        np.testing.assert_array_equal(run.output[0], spikes)
        np.testing.assert_array_equal(run.states["lif"]["u"][0], u)
        np.testing.assert_array_equal(run.states["lif"]["v"][0], v)
    assert u[:, 4].min() < 0
    assert v.min() == 1 - 2**23


@isolated
def test_the_conv_model_equals_stock_sparse():
    from lava.proc.conv.process import Conv
    from lava.proc.conv.utils import conv_to_sparse
    from lava.proc.sparse.process import Sparse
    from scipy.sparse import csr_matrix

    rng = np.random.default_rng(0)
    cases = [
        ((7, 6, 4), (6, 3, 2, 2), (2, 1), (1, 2), (1, 2), 2, -3, 24),
        ((5, 8, 3), (4, 2, 3, 3), (1, 3), (0, 1), (2, 1), 1, 2, 0),
        ((2, 2, 130), (130, 2, 2, 1), (1, 1), (0, 0), (1, 1), 130, 0, 24),
    ]
    for shape, kernel, stride, padding, dilation, groups, exp, bits in cases:
        weight = 2 * rng.integers(-128, 128, kernel)
        geometry = {"stride": stride, "padding": padding, "dilation": dilation}
        fields = {"weight_exp": exp, "num_message_bits": bits}
        conv = Conv(weight=weight, input_shape=shape, groups=groups, **geometry, **fields)
        *where, values = conv_to_sparse(shape, conv.output_shape, weight, **geometry, group=groups)
        weights = csr_matrix((values, where), (conv.a_out.size, conv.s_in.size))
        frames = rng.integers(-(2**17), 2**17, (4, *shape)) * rng.integers(2, size=(4, *shape))
        (expected,) = run_stock(Sparse(weights=weights, **fields), frames)
        assert expected.any()
        np.testing.assert_array_equal(run_stock(conv, frames)[0], expected)


@isolated
def test_the_lowering_is_stock_processes_within_the_chips_fields():
    from lava.magma.core.process.ports.ports import OutPort
    from lava.utils.weightutils import clip_weights, determine_sign_mode, truncate_weights

    from snnkit.deploy.processes.lowering import Circuit

    fields = {
        "du": limits.DECAY,
        "dv": limits.DECAY,
        "bias_mant": limits.BIAS_MANT,
        "bias_exp": limits.BIAS_EXP,
        "payload": limits.STATE,
    }
    for seed in range(60):
        network = random_network(seed)
        for process in Circuit(Plan(network, 12), OutPort(network.input_shape[::-1])).processes:
            assert type(process).__module__.startswith("lava.proc.")
            assert process.proc_params.get("reset_interval", 1).bit_count() == 1
            assert process.proc_params.get("max_delay", 0) <= 62
            limits.WEIGHT_EXP.scalar("weight_exp", process.proc_params.get("weight_exp", 0))
            for name in fields.keys() & process.vars.member_names:
                fields[name].array(name, getattr(process, name).init)
            if hasattr(process, "weights"):
                weights = process.weights.init
                mode = determine_sign_mode(weights)
                on_chip = truncate_weights(clip_weights(weights, mode, 8), mode, 8)
                assert (on_chip != weights).sum() == 0


@isolated
def test_the_layers_that_are_mapped_to_cores_are_those_that_are_lowered():
    from lava.magma.core.process.ports.ports import OutPort
    from lava.proc.conv.process import Conv as LavaConv

    from snnkit.deploy.layers import layers
    from snnkit.deploy.processes.lowering import Circuit

    added = set()
    for seed in range(60):
        network = random_network(seed)
        processes = Circuit(Plan(network), OutPort(network.input_shape[::-1])).processes
        held = [layer for layer in layers(network) if layer.on_chip]
        feeds = [(source, layer, c) for layer in held for source, c in layer.feeds]
        neurons = [p.a_in.size for p in processes if hasattr(p, "a_in")]
        assert sorted(neurons) == sorted(layer.size for layer in held)
        links = [p for p in processes if hasattr(p, "a_out")]
        ends = sorted((p.s_in.size, p.a_out.size) for p in links)
        assert ends == sorted((source.size, layer.size) for source, layer, _ in feeds)
        lowered = sum((p.weights.init != 0).sum() for p in links if not isinstance(p, LavaConv))
        own = [(c, network.shapes(c)) for c in network.connections if not keeps_kernel(c)]
        mapped = sum(np.count_nonzero(c.synapses(*shapes).weights) for c, shapes in own)
        assert lowered == mapped + sum(c.weights.size for *_, c in feeds if not c.source)
        added |= {"relay" for layer in held if layer.repeats != layer.owner}
        added |= {"bias" for source, *_ in feeds if source.repeats is None}
        added |= {"reset" for source, layer, c in feeds if source is layer and not c.source}
    assert added == {"relay", "bias", "reset"}


@isolated
def test_feed_forward_lif_and_graded_networks_need_no_host():
    from lava.magma.core.process.ports.ports import OutPort

    from snnkit.deploy.processes.lowering import Circuit

    neurons = {"in": Input(), "a": LIF(1, bias_mant=3), "b": Graded(bias=5)}
    network = Network(
        [Population(name, (1,), neuron) for name, neuron in neurons.items()],
        [Dense(source, target, [[2]]) for source, target in [("in", "a"), ("a", "b"), ("in", "b")]],
    )
    assert Circuit(Plan(network, 5), OutPort((1,))).writes == []


@isolated
def test_another_run_config_is_refused():
    from lava.magma.core.run_configs import Loihi2SimCfg

    from snnkit.deploy.processes import NetworkProcess

    with pytest.raises(BackendError, match="run_config"):
        NetworkProcess(random_network(0)).compile(Loihi2SimCfg(select_tag="fixed_pt"))


def test_the_example_in_the_docs_runs_even_after_multiprocessing(tmp_path):
    page = (Path(__file__).parents[2] / "docs" / "lava.md").read_text(encoding="utf-8")
    examples = "".join(re.findall(r"```python\n(.*?)```", page, re.DOTALL))
    assert "NetworkProcess(" in examples
    before = "import multiprocessing\nmultiprocessing.set_start_method('spawn')\n"
    (tmp_path / "example.py").write_text(before + examples)
    python(tmp_path / "example.py")


def test_a_users_own_lava_wins_over_the_bundled_one(tmp_path):
    (tmp_path / "lava" / "utils").mkdir(parents=True)
    (tmp_path / "lava" / "utils" / "loihi.py").write_text("OWN = True")
    code = "import snnkit.deploy.processes; from lava.utils.loihi import OWN"
    python("-c", code, path=[tmp_path])


if __name__ == "__main__":
    load_lava()
    globals()[sys.argv[1]].__wrapped__()
