"""`fit`, on a task that is small enough to follow by hand."""

import io
import zipfile
from dataclasses import replace

import numpy as np
import pytest
import torch

from snnkit.errors import ModelFileError, OptionError, TrainingError
from snnkit.network import LIF, Dense, Input, Network, Population
from snnkit.training import Trainable, loop
from snnkit.training.checkpoints import Checkpoint
from snnkit.training.loop import Optimisation, fit
from snnkit.training.losses import SpikeRate

SETTINGS = Optimisation(epochs=4, batch_size=8, lr=0.01)


def module(threshold=100, outputs=2):
    weights = 2 * np.random.default_rng(0).integers(-10, 30, (outputs, 6))
    neurons = Population("out", (outputs,), LIF(threshold, 4095, 1024))
    network = Network([Population("in", (6,), Input()), neurons], [Dense("in", "out", weights)])
    return Trainable(network)


class Toy:
    samples, values = 32, 80

    def __init__(self, scores=(None,) * 20):
        self.labels = np.arange(32) % 2
        chances = np.where(np.arange(6) // 3 == self.labels[:, None, None], 0.8, 0.1)
        self.spikes = np.random.default_rng(0).random((32, 10, 6)) < chances
        self.scores, self.batches, self.networks = iter(scores), [], []

    def batch(self, indices, key):
        self.batches.append((key[1], indices))
        return self.spikes[indices], self.labels[indices]

    def loss(self, activity, targets):
        return SpikeRate(0.5, 0)(activity.output, targets)

    def validate(self, trained):
        self.networks.append(trained.to_network())
        return next(self.scores)


def test_it_equals_a_plain_loop_of_adamw():
    settings = replace(SETTINGS, weight_decay=0.5, schedule="step:every=2,by=0.5")
    fit(trained := module(), task := Toy(), settings)
    plain = module()
    weight, bias = plain.synapses[0].weight, plain.neurons[0].bias
    groups = [{"params": [weight], "weight_decay": 0.5}, {"params": [bias], "weight_decay": 0}]
    optimiser = torch.optim.AdamW(groups)
    for epoch, indices in task.batches:
        for group in optimiser.param_groups:
            group["lr"] = 0.01 if epoch < 2 else 0.005
        optimiser.zero_grad()
        activity = plain.run(torch.tensor(task.spikes[indices]))
        task.loss(activity, torch.tensor(task.labels[indices])).backward()
        optimiser.step()
    torch.testing.assert_close(trained.state_dict(), plain.state_dict())
    assert trained.to_network() != module().to_network()


def test_the_batch_size_changes_at_the_epochs_named_and_each_epoch_sees_all_samples():
    settings = replace(SETTINGS, epochs=5, batch_size=1, batch_changes=((2, 4), (4, 16)))
    history, _ = fit(module(), task := Toy(), settings)
    assert [epoch.batch_size for epoch in history] == [1, 4, 4, 16, 16]
    orders = [[indices for e, indices in task.batches if e == epoch] for epoch in range(5)]
    assert [len(order) for order in orders] == [32, 8, 8, 2, 2]
    assert all(sorted(np.ravel(order)) == list(range(32)) for order in orders)
    assert orders[1] != orders[2]


def test_a_batch_taken_in_parts_gives_the_same_result(monkeypatch):
    fit(whole := module(), Toy(), SETTINGS)
    monkeypatch.setattr(loop, "_PASS_VALUES", 3 * Toy.values)
    fit(in_parts := module(), Toy(), SETTINGS)
    torch.testing.assert_close(in_parts.state_dict(), whole.state_dict(), rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize(
    ("scores", "kept"), [([0.2, 0.9, 0.5, 0.1], 2), ([0.9, 0.2, 0.9, 0.1], 3), ([None] * 4, 4)]
)
def test_the_latest_best_epoch_is_kept(scores, kept):
    _, best = fit(trained := module(), task := Toy(scores), SETTINGS)
    assert best.number == kept
    assert [n == trained.to_network() for n in task.networks] == [n == kept for n in range(1, 5)]


def test_a_layer_that_never_fires_is_caught_on_the_first_batch():
    with pytest.raises(TrainingError, match="layer 'out' never fires on the first 16 samples"):
        fit(module(threshold=5000), task := Toy(), replace(SETTINGS, batch_size=16))
    assert len(task.batches) == 1


def test_a_few_empty_samples_are_not_taken_for_a_dead_layer():
    task = Toy()
    task.spikes[8:] = False
    history, _ = fit(module(), task, replace(SETTINGS, epochs=1, batch_size=1))
    assert task.batches[0][1][0] >= 8 or task.batches[1][1][0] >= 8
    assert len(history) == 1


def test_a_gradient_that_is_not_finite_stops_the_run():
    task = Toy()
    task.loss = lambda activity, _: (0 * activity.output).sqrt().sum()
    with pytest.raises(TrainingError, match="not finite in epoch 1"):
        fit(module(), task, SETTINGS)


def test_the_callers_random_numbers_are_left_alone():
    before = torch.get_rng_state()
    fit(module(), Toy(), SETTINGS)
    assert torch.equal(torch.get_rng_state(), before)


@pytest.fixture
def checkpoint(tmp_path):
    saved = Checkpoint(tmp_path / "run.checkpoint", {"layers": ("dense",), "seed": 0})
    fit(module(), Toy([0.9, 0.1]), replace(SETTINGS, epochs=2), checkpoint=saved)
    return saved


def test_a_best_epoch_from_before_the_checkpoint_is_still_kept(checkpoint):
    fit(straight := module(), Toy([0.9, 0.1, 0.2, 0.3]), SETTINGS)
    history, best = fit(resumed := module(), Toy([0.2, 0.3]), SETTINGS, checkpoint=checkpoint)
    assert (len(history), best.number) == (4, 1)
    assert resumed.to_network() == straight.to_network()


def flipped_bit(content):
    at = content.index(b"\x93NUMPY") + 130
    return content[:at] + bytes([content[at] ^ 1]) + content[at + 1 :]


def torchs(_):
    torch.save({"state": torch.zeros(1)}, file := io.BytesIO())
    return file.getvalue()


def other_zip(_):
    with zipfile.ZipFile(file := io.BytesIO(), "w") as archive:
        archive.writestr("json", "[]")
    return file.getvalue()


@pytest.mark.parametrize(
    "damage", [lambda _: b"", lambda content: content[:-200], flipped_bit, torchs, other_zip]
)
def test_a_damaged_checkpoint_gives_one_line_and_is_left_alone(checkpoint, damage):
    checkpoint.path.write_bytes(content := damage(checkpoint.path.read_bytes()))
    with pytest.raises(ModelFileError, match=r"^cannot resume: .*run.checkpoint is damaged.*$"):
        fit(module(), Toy(), SETTINGS, checkpoint=checkpoint)
    assert checkpoint.path.read_bytes() == content


def test_another_runs_checkpoint_is_refused(checkpoint):
    with pytest.raises(OptionError, match="is of a run whose seed was 0, not 1"):
        fit(module(), Toy(), SETTINGS, checkpoint=replace(checkpoint, identity={"seed": 1}))
    with pytest.raises(ModelFileError, match=r"^cannot resume: .*$"):
        fit(module(outputs=3), Toy(), SETTINGS, checkpoint=checkpoint)
