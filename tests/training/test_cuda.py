"""The GPU's branch, under numba's CUDA simulator. That needs a process of its own: this file."""

import os
import subprocess
import sys

import numpy as np
import pytest
import torch
from random_networks import random_input, random_network

from snnkit.engine import Engine
from snnkit.errors import OptionError
from snnkit.network import LIF, Conv, Delta, Dense, Graded, Sigma, SigmaDelta, SoftResetIF, Sparse
from snnkit.training import RULES, Trainable, team, tensors

SEEDS = [3, 6, 9, 14, 18, 22, 27, 31, 37, 38, 45, 48, 56]
STEPS = 6


def case(seed):
    network = random_network(seed)
    return network, random_input(network, seed, batch=2, steps=STEPS)


def one_pass(seed):
    """Spikes, overflows and gradients, by name."""
    network, spikes = case(seed)
    rule = list(RULES.values())[seed % len(RULES)]()
    learn = ["weights", "biases", "decays"][: 2 + seed % 2]
    module, inputs = Trainable(network, rule=rule, learn=learn), torch.tensor(spikes).float()
    activity = module.run(inputs.requires_grad_())
    weighing = torch.rand(activity.output.shape, generator=torch.Generator().manual_seed(seed))
    (activity.output * weighing).sum().backward()
    found = {f"spikes {name}": fired for name, fired in activity.spikes.items()}
    found |= {f"overflows {name}": count for name, count in activity.overflows.items()}
    leaves = dict(module.named_parameters(), input=inputs)
    found |= {f"gradient {name}": p.grad for name, p in leaves.items() if p.grad is not None}
    return {f"{seed} {key}": value.detach().numpy() for key, value in found.items()}


@pytest.fixture(scope="module")
def simulated(tmp_path_factory):
    path = tmp_path_factory.mktemp("cuda") / "found.npz"
    settings = {"NUMBA_ENABLE_CUDASIM": "1", "NUMBA_DISABLE_JIT": "1"}
    settings["PYTHONPATH"] = os.pathsep.join(sys.path)
    subprocess.run(
        [sys.executable, __file__, path], env=os.environ | settings, check=True, timeout=300
    )
    return dict(np.load(path))


def test_the_graphs_hold_every_kind_of_part():
    networks = [random_network(seed) for seed in SEEDS]
    parts = {type(p.neuron) for network in networks for p in network.populations}
    parts |= {type(c) for network in networks for c in network.connections}
    assert parts >= {LIF, SoftResetIF, Graded, Sigma, Delta, SigmaDelta, Dense, Conv, Sparse}


def test_it_gives_the_engines_spikes(simulated):
    for seed in SEEDS:
        network, spikes = case(seed)
        names = [p.name for p in network.populations[1:]]
        run = Engine(network).run(spikes, record=names)
        for name in names:
            assert np.array_equal(simulated[f"{seed} spikes {name}"], run.spikes[name])
            assert np.array_equal(simulated[f"{seed} overflows {name}"], run.counts.overflows[name])
    assert any(count.any() for key, count in simulated.items() if "overflows" in key)


def test_it_gives_the_cpus_gradients(simulated):
    on_cpu = {key: v for seed in SEEDS for key, v in one_pass(seed).items() if "gradient" in key}
    for key, expected in on_cpu.items():
        margin = 1e-3 * np.abs(expected).max()
        np.testing.assert_allclose(simulated[key], expected, 1e-3, margin, err_msg=key)
    for part in ("weight", "bias", "decays", "input"):
        assert any(gradient.any() for key, gradient in on_cpu.items() if key.endswith(part))


@pytest.mark.parametrize(
    ("device", "message"), [("cuda:99", "there is no cuda:99"), ("gpu", "must be cpu, cuda or")]
)
def test_a_device_that_is_not_there_is_refused(device, message):
    with pytest.raises(OptionError, match=message), team.join(device):
        pass


if __name__ == "__main__":
    from snnkit.training import cuda

    cuda.THREADS = 16  # each is a thread of Python's
    tensors.on_gpu = lambda tensor: True
    np.savez(sys.argv[1], **{key: v for seed in SEEDS for key, v in one_pass(seed).items()})
