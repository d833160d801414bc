import numpy as np
import pytest

from snnkit.conversion.comparison import compare


def draw(rng, count, noise):
    """A calibrated classifier's logits, a noisy copy of them, and labels."""
    logits = rng.normal(0, 4, (count, 10))
    labels = (logits + rng.gumbel(size=logits.shape)).argmax(1)
    return logits, logits + rng.normal(0, noise, logits.shape), labels


def pass_rate(count, noise, labelled=True):
    rng = np.random.default_rng(0)
    draws = (draw(rng, count, noise) for _ in range(300))
    bounds = [compare(a, b, y if labelled else None).loss_bound for a, b, y in draws]
    return np.mean(np.array(bounds) <= 0.005)


@pytest.mark.parametrize("count", [16, 50, 500, 5000])
def test_a_network_that_loses_more_than_the_tolerance_seldom_passes(count):
    dnn, snn, labels = draw(np.random.default_rng(1), 500_000, 0.3)
    loss = np.mean(dnn.argmax(1) == labels) - np.mean(snn.argmax(1) == labels)
    assert 0.005 < loss < 0.008
    assert pass_rate(count, 0.3) < 0.03


@pytest.mark.parametrize("count", [50, 500, 5000])
def test_without_labels_less_than_99_percent_agreement_seldom_passes(count):
    dnn, snn, _ = draw(np.random.default_rng(1), 500_000, 0.055)
    assert 0.985 < np.mean(dnn.argmax(1) == snn.argmax(1)) < 0.99
    assert pass_rate(count, 0.055, labelled=False) < 0.05


@pytest.mark.parametrize("count", [50, 300])
def test_a_near_exact_network_passes_on_few_samples(count):
    assert pass_rate(count, 0.01) > 0.98
    assert pass_rate(count, 0.003, labelled=False) > 0.98


def test_two_networks_that_both_guess_are_not_alike():
    rng = np.random.default_rng(0)
    dnn, snn = rng.normal(size=(2, 200_000, 10))
    assert compare(dnn, snn, rng.integers(10, size=len(dnn))).loss_bound > 0.1


def test_one_class_cannot_vouch_for_a_network_that_always_picks_it():
    dnn = np.random.default_rng(0).normal(size=(2000, 10)) + 4 * np.eye(10)[3]
    snn = np.broadcast_to(4 * np.eye(10)[3], dnn.shape)
    result = compare(dnn, snn, np.full(len(dnn), 3))
    assert result.accuracy > result.dnn_accuracy > 0.9
    assert result.loss_bound > 0.05


def test_a_net_gain_earns_no_credit():
    dnn, _, labels = draw(np.random.default_rng(0), 5000, 0)
    result = compare(dnn, dnn + 0.4 * np.eye(10)[labels], labels)
    assert result.agreement > 0.9
    assert result.loss_bound > 0


def test_outputs_whose_order_never_changes_must_keep_their_values():
    dnn = np.linspace(5, 6, 1000)[:, None] * [2, 1]
    assert compare(dnn, dnn * 1.1, None).loss_bound > 0.02
    assert compare(dnn, dnn * 1.001, None).loss_bound < 0.005


def test_a_lone_output_without_labels_must_keep_its_value():
    dnn = np.linspace(5, 6, 1000)[:, None]
    assert compare(dnn, dnn * 1.2, None).loss_bound > 0.05
    assert compare(dnn, dnn * 1.001, None).loss_bound < 0.005


def photos(rng, count, noise):
    """Logits of 1,000 classes, of which the samples favour 30, and a noisy copy of them."""
    logits = rng.normal(-8, 1.5, (count, 1000))
    logits[:, :30] += rng.normal(4, 2, (count, 30))
    return logits, logits + rng.normal(0, noise, logits.shape)


@pytest.mark.parametrize("count", [100, 500])
def test_a_thousand_classes_pass_on_few_photos_only_if_near_exact(count):
    rng = np.random.default_rng(0)
    assert 0.97 < compare(*photos(rng, 5000, 0.05), None).agreement < 0.98

    def passes(noise):
        return [compare(*photos(rng, count, noise), None).loss_bound <= 0.005 for _ in range(15)]

    assert all(passes(0.003))
    assert not any(passes(0.05))
