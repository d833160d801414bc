import numpy as np
import pytest
from random_networks import random_network

from snnkit.deploy.plan import Plan, keeps_kernel
from snnkit.errors import OptionError
from snnkit.network import LIF, Dense, Graded, Input, Network, Population


def graph(*edges, last=None):
    """Neurons "in", "a", "b" and "c", joined by (source, target, delay)."""
    neurons = {"in": Input(), "a": LIF(1), "b": LIF(1), "c": last or LIF(1)}
    return Network(
        [Population(name, (1,), neuron) for name, neuron in neurons.items()],
        [Dense(source, target, np.ones((1, 1)), delay=delay) for source, target, delay in edges],
    )


def test_a_skip_path_is_padded_to_the_longest_path():
    network = graph(("in", "a", 0), ("a", "b", 0), ("b", "c", 0), ("in", "c", 0))
    plan = Plan(network, 8)
    assert plan.levels == {"in": 0, "a": 1, "b": 2, "c": 3}
    assert [plan.padding(c) for c in network.connections] == [0, 0, 0, 2]
    assert (plan.latency, plan.flush, plan.period) == (3, 0, 8)


def test_a_delay_takes_the_place_of_a_level_and_needs_a_flush():
    plan = Plan(graph(("in", "a", 0), ("a", "b", 1), ("b", "c", 0)), 8)
    assert plan.levels == {"in": 0, "a": 1, "b": 1, "c": 2}
    assert (plan.flush, plan.period) == (2, 16)


def test_a_bias_through_a_synapse_needs_a_level():
    assert Plan(graph(("in", "c", 1), last=Graded())).latency == 0
    assert Plan(graph(("in", "c", 1), last=Graded(bias=1))).latency == 1


@pytest.mark.parametrize(("steps", "period"), [(None, None), (1, 1), (2, 2), (3, 4), (65, 128)])
def test_the_period_is_the_next_power_of_two(steps, period):
    assert Plan(graph(("in", "c", 0)), steps).period == period


def test_no_steps_are_refused():
    with pytest.raises(OptionError, match="at least 1"):
        Plan(graph(("in", "c", 0)), 0)


def test_what_relays_leave_fits_the_chips_delay():
    for network in map(random_network, range(100)):
        plan = Plan(network)
        for c in network.connections:
            left = plan.padding(c) - sum(plan.relays(c))
            assert 0 <= left <= (0 if keeps_kernel(c) else 62 - (c.max_delay - c.min_delay))
