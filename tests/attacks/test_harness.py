"""The harness holds any attack to its budget and its threat model."""

from dataclasses import dataclass

import numpy as np
import pytest
from event_victims import random_model, random_recording

from snnkit.attacks import ATTACKS, EventAttack, Harness, Victim, parse
from snnkit.errors import DataError, OptionError
from snnkit.events import Recording

EVENT_ATTACKS = [name for name, kind in ATTACKS.items() if issubclass(kind, EventAttack)]


@dataclass(frozen=True, eq=False, kw_only=True)
class Swap(EventAttack):
    """Proposes another recording altogether, whatever its budget."""

    name = "swap"
    other: Recording

    def propose(self, target):
        return self.other


@pytest.mark.parametrize("budget", [0, 1, 25])
def test_an_attack_that_overspends_is_cut_to_its_budget(budget):
    model, sample = random_model(), random_recording(0)
    outcome = Harness(Victim(model)).run(Swap(other=random_recording(1), budget=budget), sample)
    held = outcome.attempt.sample
    before, after = set(sample.events.tolist()), set(held.events.tolist())
    added, removed, moved = outcome.attempt.changes
    assert added + removed + moved == budget
    assert (len(after - before), len(before - after)) == (added + moved, removed + moved)
    assert outcome.decision == model.predict([held])[0]


@pytest.mark.parametrize("beyond", [{"size": (13, 9)}, {"duration_us": 13_000}])
def test_events_beyond_the_sensor_or_the_span_are_refused(beyond):
    attack = Swap(other=random_recording(1, **beyond))
    with pytest.raises(DataError, match=r"outside a sensor|does not hold"):
        Harness(Victim(random_model())).run(attack, random_recording(0))


def test_only_threat_model_c_shows_the_filter_and_both_are_judged_behind_it():
    model, attack, differ = random_model(filters="mask:t=8"), parse("dash"), 0
    bare, defended = Victim(random_model()), Victim(model)
    for sample in map(random_recording, range(8)):
        label = model.predict([sample])[0]
        b, c = (Harness(defended, threat).run(attack, sample) for threat in "BC")
        assert b.attempt == Harness(bare).attempt(attack, sample, label)
        for outcome in (b, c):
            assert outcome.decision == model.predict([outcome.attempt.sample])[0]
            assert outcome.fooled == (outcome.decision != label)
        assert c.fooled or c.attempt.queries == len(list(attack.candidates(sample)))
        assert c.fooled >= b.fooled
        differ += b.attempt != c.attempt
    assert differ


def test_a_label_replaces_the_clean_decision():
    model, sample = random_model(), random_recording(0)
    harness, clean = Harness(Victim(model)), model.predict([sample])[0]
    right, wrong = (harness.run(parse("dash:budget=0"), sample, n) for n in (None, (clean + 1) % 3))
    assert (right.clean_score, right.fooled, wrong.clean_score, wrong.fooled) == (1, False, 0, True)


@pytest.mark.parametrize("name", EVENT_ATTACKS)
def test_an_attack_leaves_its_input_alone_and_does_not_depend_on_order(name):
    samples, attack = [random_recording(seed) for seed in range(2)], parse(name)
    forwards, backwards = (Harness(Victim(random_model())) for _ in range(2))
    first = [forwards.attempt(attack, sample) for sample in samples]
    assert first == [backwards.attempt(attack, sample) for sample in samples[::-1]][::-1]
    assert samples == [random_recording(seed) for seed in range(2)]
    assert parse(str(attack)) == attack


def test_bare_events_lie_on_the_models_sensor():
    events = random_recording(0, size=(5, 4)).events
    attempt = Harness(Victim(random_model())).attempt(parse("frame"), events)
    assert attempt.sample.size == (12, 9)
    assert np.max(attempt.sample.events["x"]) == 11


def test_an_unknown_threat_model_is_refused():
    with pytest.raises(OptionError, match="B or C"):
        Harness(Victim(random_model()), "D")
