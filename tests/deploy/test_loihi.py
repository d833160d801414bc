"""The wiring for Loihi 2 gives the engine's spikes on a stand-in, and the check guards silicon."""

import json
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
from click.testing import CliRunner
from small_models import brightest_pixel
from torch import nn

import snnkit
from snnkit.cli import main
from snnkit.deploy import loihi
from snnkit.deploy.backends import open_backend, simulate
from snnkit.deploy.plan import Plan
from snnkit.engine import Engine
from snnkit.errors import BackendError, DataError, NetworkError, OptionError, SnnkitWarning
from snnkit.network import (
    LIF,
    Conv,
    Dense,
    Graded,
    Input,
    Network,
    Population,
    SigmaDelta,
    SoftResetIF,
)

SPIKES = np.random.default_rng(0).random((3, 8, 2, 3, 4)) < 0.4


@pytest.fixture
def calls(monkeypatch, tmp_path):
    """Put the stand-in where the extension would be, and give the function that reads its log."""
    monkeypatch.syspath_prepend(Path(__file__).with_name("loihi_stand_in"))
    for name in ("NXSDKHOST", "HOST_BINARY", "PARTITION", "BOARD", "LOIHI_GEN", "SLURM"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("PATH", str(tmp_path))  # so that no real sinfo or ping can run
    (log := tmp_path / "log").touch()
    monkeypatch.setenv("STAND_IN_LOG", str(log))
    return lambda: [json.loads(line) for line in log.read_text().splitlines()]


def weights(*shape):
    return 2 * np.random.default_rng(0).integers(-30, 60, shape)


def two_layers(first, second, graded=False, delay=0):
    """The input feeds a conv and a dense layer, and so needs both adapters."""
    layers = {"in": ((2, 3, 4), Input(graded)), "a": ((2, 3, 4), first), "b": ((4,), second)}
    connections = [
        Conv("in", "a", weights(2, 2, 3, 3), padding=1),
        Dense("a", "b", weights(4, 24), delay=delay),
        Dense("in", "b", weights(4, 24) // 8 * 2),
    ]
    return Network([Population(name, *rest) for name, rest in layers.items()], connections)


HARD = two_layers(LIF(300, bias_mant=900), LIF(600))


def assert_alike(network, spikes):
    with open_backend(network, "loihi2", ["a", "b"]) as chip:
        got = chip.run(spikes).spikes
    for name, expected in Engine(network).run(spikes, record=["a", "b"]).spikes.items():
        assert np.ptp(expected) > 0
        np.testing.assert_array_equal(got[name], expected)


def test_hard_reset_runs_without_a_pause_on_a_slurm_board_and_gives_it_back(calls, monkeypatch):
    monkeypatch.setenv("BOARD", "board-1")
    assert_alike(HARD, SPIKES)
    host = {"SLURM": "1", "BOARD": "board-1", "LOIHI_GEN": "N3B3"}
    assert calls() == [{"call": "start", **host}, {"call": "stop", "runs": 1}]


def test_soft_reset_runs_on_an_ethernet_host(calls, monkeypatch):
    host = {"NXSDKHOST": "board.invalid", "HOST_BINARY": "bin/server", "LOIHI_GEN": "N3C1"}
    for name, value in host.items():
        monkeypatch.setenv(name, value)
    assert_alike(two_layers(SoftResetIF(200, 7, 100), SoftResetIF(510, -131)), SPIKES)
    assert calls()[0] == {"call": "start", **host}


def test_graded_spikes_keep_their_sign_and_biases_their_range(calls):
    last = Graded(relu=False, bias=[-(2**22), 2**22 - 1, 32641, -127])
    spikes = np.random.default_rng(0).integers(-9, 9, SPIKES.shape)
    assert_alike(two_layers(SigmaDelta(bias=3), last, graded=True), spikes)


def test_delays_and_biases_start_afresh_in_each_sample_and_run_on_in_a_stream(calls):
    delay = np.random.default_rng(0).integers(0, 3, (4, 24))
    network = two_layers(LIF(300, bias_mant=4000), SoftResetIF(510, 90), delay=delay)
    assert_alike(network, SPIKES)
    with open_backend(network, "loihi2") as chip:
        runs = list(chip.stream([SPIKES[:1, :1], SPIKES[:1, 1:]]))
        with pytest.raises(DataError, match="one stream"):
            list(chip.stream([SPIKES]))
    np.testing.assert_array_equal(
        np.hstack([r.output for r in runs]), simulate(network, SPIKES[:1])
    )


def test_verify_shows_the_probes_and_does_without_them(calls, tmp_path, monkeypatch):
    brightest_pixel().save(path := tmp_path / "model.h5")
    result = CliRunner().invoke(main, ["verify", str(path), "--backend", "loihi2", "--json"])
    facts = json.loads(result.stdout)
    assert (result.exit_code, facts["mismatches"], facts["sample_us"]) == (0, 0, 20)
    assert facts["spikes"]
    assert facts["sample_energy_j"] == pytest.approx(2 * 20e-6)
    monkeypatch.setenv("STAND_IN_LACKS", "power")
    with pytest.warns(SnnkitWarning, match=r"not measured.*no power sensor"):
        result = snnkit.verify(path, backend="loihi2")
    assert (result.mismatches, result.measured) == (0, None)


@pytest.mark.parametrize(
    ("settings", "error", "cause"),
    [
        ({"STAND_IN_LACKS": "LIFReset"}, BackendError, "LIFReset has no Loihi 2 model"),
        ({"PARTITION": "other"}, BackendError, "no Loihi 2 host.*partition other"),
        ({"PARTITION": "kp", "NXSDKHOST": "board.invalid"}, OptionError, "not both"),
        ({"NXSDKHOST": "-f"}, OptionError, "name or address"),
        ({"LOIHI_GEN": "N2A2"}, OptionError, "LOIHI_GEN must be"),
    ],
)
def test_a_refusal_comes_before_the_board_starts(calls, monkeypatch, settings, error, cause):
    for name, value in settings.items():
        monkeypatch.setenv(name, value)
    network = Network(HARD.populations[::2], HARD.connections[2:])
    with pytest.raises(error, match=cause):
        simulate(network, SPIKES, "loihi2")
    assert calls() == []


def test_without_the_extension_one_line_comes_before_the_model_is_read():
    words = [sys.executable, "-m", "snnkit", "verify", "missing.h5", "--backend", "loihi2"]
    result = subprocess.run(words, capture_output=True, text=True)
    (line,) = result.stderr.splitlines()
    assert result.returncode == 1
    assert "lava-loihi" in line
    assert "Neuromorphic Research Community" in line


def test_the_check_refuses_what_the_simulator_forgives(monkeypatch):
    loihi.check(HARD, 10)
    wide = replace(HARD["b"].neuron)
    object.__setattr__(wide, "du", -1)  # as netx sets it
    with pytest.raises(NetworkError, match=r"du must be .* 4095, got -1"):
        loihi.check(two_layers(LIF(1), wide), 10)
    monkeypatch.setattr(Plan, "period", 10)
    with pytest.raises(NetworkError, match="power of two, got 10"):
        loihi.check(HARD, 10)


@pytest.mark.parametrize("side", [57, 58])
def test_a_large_conv_is_a_warning(side, recwarn):
    ends = {"in": Input(), "out": LIF(1)}
    populations = [Population(name, (2, side, side), neuron) for name, neuron in ends.items()]
    loihi.check(Network(populations, [Conv("in", "out", weights(2, 2, 1, 1))]), 4)
    assert [w.category for w in recwarn].count(SnnkitWarning) == (side > 57)


@pytest.mark.filterwarnings("ignore::snnkit.errors.SnnkitWarning")
@pytest.mark.parametrize(
    "settings", [{"coding": "graded"}, {"coding": "rate"}, {"coding": "rate", "reset": "hard"}]
)
def test_a_converted_network_passes_the_check(settings):
    torch.manual_seed(0)
    dnn = nn.Sequential(
        nn.Conv2d(1, 2, 3), nn.ReLU(), nn.MaxPool2d(2), nn.Flatten(), nn.Linear(8, 3)
    )
    images = np.random.default_rng(0).random((40, 1, 6, 6), np.float32)
    model = snnkit.convert(dnn, images, **settings)
    loihi.check(model.network, model.encoder.steps)
