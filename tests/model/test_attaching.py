"""Giving an imported network the encoder and readout that its file cannot hold."""

import numpy as np
from click.testing import CliRunner

import snnkit
from snnkit.cli import main
from snnkit.datasets.simulator import simulated
from snnkit.network import LIF, Dense, Input, Network, Population
from snnkit.report.inspection import inspect


def test_an_exported_lane_model_comes_back_with_the_same_masks(tmp_path):
    lanes, code = simulated("lanes", 2), "poisson:steps=6"
    settings = {"input": code, "layers.0": "dense:units=20", "augment": {}}
    model = snnkit.train("lanesnn-600", lanes, epochs=1, set=settings)
    snnkit.export(model, tmp_path / "lanes.net")
    mask = f"mask:threshold={model.readout.threshold!r}"
    parts = {"encoder": "det", "input": code, "readout": mask}
    snnkit.export(tmp_path / "lanes.net", tmp_path / "again.h5", **parts)
    masks = model.predict(lanes)
    assert masks.any()
    assert np.array_equal(snnkit.load(tmp_path / "again.h5").predict(lanes), masks)

    words = ["deploy", tmp_path / "again.h5", "-", "--masks", tmp_path / "m", "--overlay"]
    refused = CliRunner().invoke(main, [*map(str, words), str(tmp_path / "m" / "o.gif")])
    assert "the overlay cannot lie in" in refused.stderr


def bare(tmp_path, name):
    ends = [Population("in", 8, Input()), Population("out", 3, LIF(50))]
    network = Network(ends, [Dense("in", "out", np.arange(24).reshape(3, 8) * 2)])
    snnkit.model.formats.format_of(name).write(network, tmp_path / name)
    return tmp_path / name


def test_a_binary_encoder_lets_a_nir_graph_go_to_netx(tmp_path):
    model = snnkit.export(bare(tmp_path, "a.nir"), tmp_path / "a.h5", input="isi:steps=9")
    assert not model.network[model.network.input].neuron.sends_graded
    assert inspect(tmp_path / "a.h5", chip="loihi1")["cores"] == 1


def test_ready_spikes_are_costed_over_their_own_steps(tmp_path):
    path, dense = bare(tmp_path, "a.net"), []
    for steps in (10, 1000):
        np.savez(tmp_path / "x.npz", x=np.ones((2, steps, 8), np.uint8))
        dense.append(
            inspect(path, data=tmp_path / "x.npz")["neurobench"]["SynapticOperations"]["Dense"]
        )
    assert dense == [24 * 10, 24 * 1000]
