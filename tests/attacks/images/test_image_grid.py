"""Images through the harness, the grid, Foolbox and the commands."""

import json
import pickle
from dataclasses import dataclass, replace

import foolbox
import numpy as np
import pytest
import torch
from click.testing import CliRunner
from PIL import Image

import snnkit
from snnkit.attacks import Foolbox, Harness, ImageAttack, Victim, parse, twin
from snnkit.attacks.faults.bits import Flip, flipped
from snnkit.attacks.grid import Trial
from snnkit.attacks.images.foolbox import foolbox_model
from snnkit.attacks.images.pixels import Pixels
from snnkit.attacks.images.source import Source, SourceVictim
from snnkit.attacks.masking import masked_gradients
from snnkit.cli.attack import attack as attack_command
from snnkit.cli.evaluate import evaluate as evaluate_command
from snnkit.cli.robustness import robustness as robustness_command
from snnkit.encoding import GradedImage
from snnkit.encoding.spikes import PoissonImage
from snnkit.errors import DataError, OptionError
from snnkit.report import verdict
from snnkit.report.robustness import robustness_page

SHAPE = 3, 6, 6
RNG = np.random.default_rng(0)
X = (RNG.integers(40, 216, (40, *SHAPE)) / np.float32(255)).astype(np.float32)
W = RNG.normal(size=(2, 108)).astype(np.float32)
W -= W.mean(axis=1, keepdims=True)
LEAD = X.reshape(40, -1) @ (W[1] - W[0])
Y = (LEAD > 0).astype(int)
QUICK = "pgd:eps=0.01,steps=4"


def linear():
    dnn = torch.nn.Sequential(torch.nn.Flatten(), torch.nn.Linear(108, 2, bias=False))
    dnn[1].weight.data = torch.tensor(W)
    return dnn.eval()


def converted(x=X, **options):
    return snnkit.convert(linear(), (x, Y), coding="graded", tolerance=0.5, **options)


@pytest.fixture(scope="module")
def model():
    return converted()


@dataclass(frozen=True, eq=False, kw_only=True)
class Wild(ImageAttack):
    name = "wild"
    asks = False

    def propose(self, target):
        return target.pixels.raw(target.rng.normal(0.5, 2, target.pixels.planes))


@pytest.mark.parametrize(("norm", "eps"), [("linf", 0.03), ("l2", 0.7), ("l1", 2), ("l0", 5)])
@pytest.mark.parametrize(("low", "high"), [(0, 1), (0, 255), (-2.1, 2.6)])
def test_a_wild_proposal_is_held_to_its_budget_and_the_range(model, norm, eps, low, high):
    pixels = Pixels(SHAPE, (low,), (high,))
    attack, clean = type("Normed", (Wild,), {"norm": norm})(eps=eps), pixels.raw(X[0])
    image, size, _ = Harness(Victim(model, pixels)).attempt(attack, clean)
    change = (image.astype(float) - clean).ravel() / (float(np.float32(high)) - np.float32(low))
    assert 0.99 * eps < np.linalg.norm(change, float(norm[1:])) <= eps * (1 + 1e-7)
    assert np.float32(low) <= image.min() <= image.max() <= np.float32(high)
    assert size == pytest.approx([np.linalg.norm(change, p) for p in (0, 2, np.inf)], rel=1e-5)


def test_a_proposal_with_nan_is_refused():
    with pytest.raises(DataError, match="finite"):
        Wild().enforce(X[0], X[0] * np.nan)


def test_the_range_comes_from_the_encoder_or_the_data():
    assert Pixels.of(GradedImage(SHAPE, 1, 1, span=(0.1, 0.8))).high == (1,)
    assert Pixels.of(GradedImage(SHAPE, 1, 1), 255 * X).high == (255,)
    assert Pixels.of(PoissonImage(SHAPE, 4, -1, 3)) == Pixels(SHAPE, (-1,), (3,))
    normalised = (X - 0.5) / np.float32([0.2, 0.25, 0.5])[:, None, None]
    found = Pixels.of(GradedImage(SHAPE, 1, 1, span=(-1, 1)), normalised)
    assert found.high == tuple(normalised.max(axis=(0, 2, 3)))


def test_foolbox_gets_the_engines_values_and_a_linear_models_weights_as_gradient(model):
    images = torch.tensor(X, requires_grad=True)
    logits = foolbox_model(model)(images)
    assert np.array_equal(logits.detach(), model.outputs(X).astype(np.float32))
    (slope,) = torch.autograd.grad(logits[:, 1].sum(), images)
    assert np.allclose(slope.flatten(1), W[1], atol=0.05)


@pytest.mark.parametrize("spec", ["fgsm:eps=0.01", "pgd:eps=0.01,steps=10"])
@pytest.mark.parametrize("scale", [1, 255])
def test_a_linear_model_is_fooled_exactly_where_the_budget_covers_its_lead(spec, scale):
    model, data = converted(X * scale, std=scale), (X * scale, Y)
    result = snnkit.robustness(model, data, attacks=spec, dnn=linear())
    spare = abs(LEAD) - 0.01 * abs(W[1] - W[0]).sum()
    clear = abs(spare) > 0.05
    assert 5 < (spare < 0).sum() < 35
    for column in result.trials.fooled[1]:
        assert np.array_equal(column[clear], spare[clear] < 0)
    assert result.trials.linf.max() <= 0.01
    assert result.by_budget(str(parse(spec)), "DNN", [0, 0.01]).tolist() == [1, (spare > 0).mean()]
    assert snnkit.evaluate(model, data, attack=spec).score == result.scores.values[1, 0].mean()


def test_carlini_wagner_comes_near_the_distance_to_a_linear_boundary(model):
    result = snnkit.robustness(model, (X[:12], Y[:12]), attacks="cw:searches=2")
    assert result.trials.fooled[1].all()
    least = abs(LEAD[:12]) / np.linalg.norm(W[1] - W[0])
    assert result.trials.l2[1, 0] == pytest.approx(least, rel=0.15, abs=0.01)


@pytest.mark.parametrize("spec", ["fgsm", QUICK, "cw:steps=6,searches=2"])
def test_an_example_does_not_depend_on_its_batch(model, spec):
    source = SourceVictim(model, None, Source.of(model, linear(), None))
    for harness in map(Harness, (Victim(model), source)):
        together = harness.attempts(parse(spec), X[:35], Y[:35])
        for index in (0, 34):
            alone = harness.attempt(parse(spec), X[index], Y[index])
            assert np.array_equal(alone.sample, together[index].sample)
            assert alone[1:] == together[index][1:]


def test_any_foolbox_attack_is_a_seeded_row_and_the_same_in_a_worker(model):
    rows = [
        Foolbox(attack=foolbox.attacks.L2PGD(steps=3), eps=0.2),
        Foolbox(attack=foolbox.attacks.L2DeepFoolAttack(steps=5)),
    ]

    result = snnkit.robustness(model, (X[:3], Y[:3]), attacks=rows, dnn=linear())
    assert result.trials.l2[1].max() <= 0.2
    assert result.trials.fooled[2, :2].all()
    assert list(verdict.labels(result.scores.rows).values())[1:3] == [
        type(row.attack).__name__ for row in rows
    ]
    item, state = (X[0], Y[0]), torch.get_rng_state()
    assert pickle.loads(pickle.dumps(result.grid))(item) == result.grid(item)
    assert torch.equal(state, torch.get_rng_state())
    assert replace(result.grid, seed=1)(item)[1] != result.grid(item)[1]


@pytest.mark.filterwarnings("ignore:rate coding")
def test_the_dnn_of_a_model_with_binary_input_is_scaled_as_in_its_conversion():
    scaling = {"mean": (0.2, 0.5, 0.8), "std": (0.5, 1, 2)}
    model = snnkit.convert(linear(), X, coding="rate", input="poisson", steps=8, **scaling)
    for kept in (model, flipped(model, [Flip(0, 0, 0)])):
        found = Source.of(kept, linear(), None).scaling
        assert np.allclose([found.mean, found.std], list(scaling.values()))


def test_a_gradient_that_loses_to_transfer_is_flagged(model, monkeypatch):
    def measure():
        return snnkit.robustness(model, (X, Y), attacks=QUICK, dnn=linear())

    assert not measure().flags
    monkeypatch.setattr(twin, "pulled_back", lambda _, images, __: np.zeros_like(images))
    result = measure()
    assert [(flag.kind, flag.filter) for flag in result.flags] == [("transfer", "SNN")]
    assert "The gradient may be masked in the SNN" in robustness_page("m", result).html()
    assert result.scores["worst case", "SNN"].mean <= result.scores.values[1, 2].mean()


@pytest.mark.parametrize(("lost", "won", "flags"), [(1, 0, 0), (12, 9, 0), (2, 0, 1), (20, 5, 1)])
def test_losing_to_transfer_by_chance_is_not_flagged(model, lost, won, flags):
    grid = snnkit.robustness(model, (X[:1], Y[:1]), attacks=QUICK, dnn=linear()).grid
    trials = Trial(*np.zeros((len(Trial._fields), 2, 1, 100), bool))
    trials.fooled_blind[1, 0, :lost] = trials.fooled[1, 0, 50 : 50 + won] = True
    assert [flag.kind for flag in masked_gradients(grid, trials)] == ["transfer"] * flags


@pytest.mark.parametrize("spec", ["pgd:eps=0.1,steps=4", "cw:searches=2,steps=20"])
def test_a_saved_image_gives_the_reported_decision_within_its_budget(model, spec, tmp_path):
    model.save(path := tmp_path / "m.h5")
    clean = np.rint(255 * X[0].transpose(1, 2, 0)).astype(np.uint8)
    Image.fromarray(clean).save(tmp_path / "in.png")
    words = [path, tmp_path / "in.png", "-o", tmp_path / "out.png", "--attack", spec, "--json"]
    facts = json.loads(CliRunner().invoke(attack_command, list(map(str, words))).stdout)
    saved = np.asarray(Image.open(tmp_path / "out.png"))
    assert facts["success"]
    assert model.predict(saved[None] / np.float32(255))[0] == facts["label"] != Y[0]
    assert abs(saved.astype(int) - clean).max() == round(255 * facts["linf"]) <= 25


def test_the_commands_print_sizes_in_place_of_events(model, tmp_path):
    model.save(path := tmp_path / "m.h5")
    np.savez(data := tmp_path / "d.npz", x=X[:1], y=Y[:1])
    words = [str(path), str(data), "--attack", "fgsm"]
    assert "mean Linf change" in CliRunner().invoke(evaluate_command, words).stdout
    assert "on 1 sample of" in CliRunner().invoke(robustness_command, words).stdout
    facts = json.loads(CliRunner().invoke(robustness_command, [*words, "--json"]).stdout)
    assert (facts["networks"], facts["pixel_range"]) == (["SNN"], {"low": [0], "high": [1]})
    assert facts["cells"][1]["linf"] == pytest.approx(0.03, abs=1e-5)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"attacks": "pgd:eps=8"}, "share of the pixel range"),
        ({"filters": "baf"}, "filters act on events"),
        ({"weights": "w.pt"}, "none is given"),
        ({"dnn": torch.nn.Sequential(torch.nn.Flatten(), torch.nn.Linear(108, 5))}, "gives 5"),
    ],
)
def test_options_that_do_not_fit_are_refused(model, options, message):
    with pytest.raises(OptionError, match=message):
        snnkit.robustness(model, (X, Y), **{"attacks": "fgsm"} | options)
