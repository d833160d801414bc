import numpy as np
import pytest
import torch
from torch import nn

import snnkit
from snnkit.conversion import convert, fitting
from snnkit.conversion.calibration import calibrate, open_inputs
from snnkit.conversion.coding import Coding
from snnkit.conversion.lowering import lower
from snnkit.deploy.mapping import map_cores

X = np.random.default_rng(0).random((400, 24), np.float32)


def dnn(outlier=1.0):
    """The middle layer's rows each hold one huge weight, from a neuron that never fires."""
    torch.manual_seed(0)
    net = nn.Sequential(
        nn.Linear(24, 48), nn.ReLU(), nn.Linear(48, 48), nn.ReLU(), nn.Linear(48, 4)
    ).requires_grad_(False)
    net[0].bias[0] = -10
    net[2].weight[:, 0] *= outlier
    return net


def converted(net, **options):
    return convert(net, X[:300], **{"coding": "graded", "task": "regression"} | options)


def error(model, net):
    wanted = net(torch.from_numpy(X[300:])).numpy()
    return np.linalg.norm(model.outputs(X[300:]) - wanted) / np.linalg.norm(wanted - wanted.mean(0))


def test_nothing_is_split_within_the_tolerance():
    model = converted(dnn(), tolerance=5)
    assert model.provenance["split_layers"] == []
    assert len(model.network.connections) == 3


def test_only_the_layer_that_does_the_harm_is_split():
    net = dnn(outlier=100)
    assert error(converted(net, tolerance=100), net) > 0.1
    model = converted(net, tolerance=5)
    assert model.provenance["within_tolerance"]
    assert error(model, net) < 0.05
    names = [p.name for p in model.network.populations]
    assert model.provenance["split_layers"] == [names[2]]
    main, residue = model.network.incoming(names[2])
    assert residue.weight_exp < main.weight_exp


def test_a_tight_tolerance_is_met_and_runs_alike_on_lava():
    net = dnn()
    model = converted(net, tolerance=0.05)
    assert model.provenance["within_tolerance"]
    assert error(model, net) < 0.001
    assert model.provenance["cores"] == map_cores(model.network).cores
    assert snnkit.verify(model, X[:4]).mismatches == 0


@pytest.mark.parametrize("options", [{"coding": "sigma-delta"}, {"finetune": 2}])
def test_a_split_layer_stays_accurate_through_later_stages(options):
    net = dnn(outlier=100)
    model = converted(net, tolerance=5, **options)
    assert model.provenance["split_layers"]
    assert model.provenance["within_tolerance"]
    assert error(model, net) < 0.1
    wanted = net(torch.from_numpy(X[300:])).numpy()
    streamed = np.array([outputs for outputs, *_ in model.stream(X[300:])])
    assert np.linalg.norm(streamed - wanted) < 0.1 * np.linalg.norm(wanted - wanted.mean(0))


def test_rate_coding_is_not_tried_after_a_split():
    facts = converted(dnn(outlier=100), coding="auto", tolerance=5).provenance
    assert [c["coding"] for c in facts["candidates"]] == ["graded"]


def test_the_extra_cores_are_those_beyond_the_unsplit_network():
    torch.manual_seed(0)
    net = nn.Sequential(nn.Linear(24, 600), nn.ReLU(), nn.Linear(600, 600)).requires_grad_(False)
    plain, split = (converted(net, tolerance=tolerance) for tolerance in (50, 0.05))
    extra = map_cores(split.network).cores - map_cores(plain.network).cores
    assert split.provenance["extra_cores"] == extra > 0


@pytest.mark.parametrize("options", [{"tolerance": 0}, {"input": "poisson", "steps": 8}])
def test_nothing_is_split_where_that_cannot_meet_the_tolerance(options):
    facts = converted(dnn(), **options).provenance
    assert (facts["within_tolerance"], facts["split_layers"]) == (False, [])


def test_the_roundings_of_two_connections_leave_no_bias():
    net = dnn()
    graph, dataset = open_inputs(net, X, split=None, limit=None, seed=0)
    layers = lower(graph)
    data = calibrate(dataset, graph.input_shape, layers, mean=None, std=None, seed=0)
    fitted = fitting.fit(layers[:1], data, Coding("graded"), 2, split=[(layers[0].name, 0)])
    wanted = net[:2](torch.from_numpy(X)).numpy()
    errors = (fitted.model.outputs(X) - wanted)[wanted > 0] / fitted.model.readout.scale
    assert abs(errors.mean()) < 0.25  # each right shift drops half a unit
