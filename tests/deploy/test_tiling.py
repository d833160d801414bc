import numpy as np
import pytest
from random_networks import random_input, random_network

from snnkit.deploy.backends import open_backend
from snnkit.deploy.tiling import copies_for, tiled
from snnkit.engine import Engine


def test_each_copy_runs_as_the_network_alone():
    for seed in range(0, 90, 3):  # those with no delays
        network = random_network(seed)
        spikes = random_input(network, seed, batch=3)
        together = Engine(tiled(network, 3)).run(np.concatenate(list(spikes), axis=1)[None])
        alone = Engine(network).run(spikes).output
        assert np.array_equal(together.output[0], np.concatenate(list(alone), axis=1)), seed


@pytest.mark.parametrize("seed", [3, 6, 12])
def test_a_large_batch_on_lava_equals_the_engine(seed):
    network = random_network(seed)
    names, spikes = [p.name for p in network.populations], random_input(network, seed, 43, 4)
    assert copies_for(network, len(spikes)) == 5
    with open_backend(network, "lava", names) as lava:
        for batch in (spikes, spikes[:2]):
            run, expected = lava.run(batch), Engine(network).run(batch, record=names)
            np.testing.assert_equal(dict(run.spikes), dict(expected.spikes))
            assert np.array_equal(run.output, expected.output)
