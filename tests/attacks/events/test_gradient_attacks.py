"""`sparse` and `adaptive`, and how the second gets its events through filters."""

import numpy as np
import pytest
from event_victims import random_model, random_recording

from snnkit import filters
from snnkit.attacks import Harness, Victim, parse
from snnkit.attacks.changes import Changes, changes_between, edited
from snnkit.attacks.events.cells import in_order
from snnkit.attacks.events.evasion import Evasion
from snnkit.encoding import EventFrames, Framed, PoissonImage, TimeBins
from snnkit.errors import OptionError
from snnkit.events import Recording, make_events
from snnkit.model import Model
from snnkit.network import LIF, Dense, Input, Network, Population, SoftResetIF

CHAINS = [
    "baf:t=1ms",
    "stcf:k=3,t=4ms",
    "mask:t=3",
    ["hot:t=4ms,n=2", "refractory:t=1ms", "baf:s=2,t=1ms", "stcf:k=2,t=3ms"],
]


@pytest.fixture(scope="module")
def victim():
    return Victim(random_model())


def outcomes(victim, spec, samples=6):
    return [Harness(victim).run(parse(spec), random_recording(seed)) for seed in range(samples)]


def recording(x, t):
    return Recording.of(make_events(x, 0, t, 1), (4, 1), 0, 100)


@pytest.mark.parametrize("spec", ["sparse", "adaptive", "adaptive:shift=3ms"])
def test_an_attack_repeats_and_leaves_its_input_alone(victim, spec):
    sample = random_recording(0)
    first, second = (Harness(victim).attempt(parse(spec), sample) for _ in range(2))
    assert first == second
    assert first.changes.total
    assert sample == random_recording(0)


@pytest.mark.parametrize("spec", ["sparse", "adaptive", "adaptive:shift=3ms"])
@pytest.mark.parametrize("duration_us", [0, 5000])
def test_a_recording_may_be_empty(victim, spec, duration_us):
    empty = Recording(random_recording(0).events[:0], (12, 9), 0, duration_us)
    attempt = Harness(victim.behind(CHAINS[-1])).attempt(parse(spec), empty)
    assert attempt.sample.duration_us == duration_us


def test_adaptive_needs_fewer_changes_than_sparse(victim):
    sparse, adaptive = outcomes(victim, "sparse"), outcomes(victim, "adaptive")
    assert all(outcome.fooled for outcome in sparse + adaptive)
    totals = [sum(o.attempt.changes.total for o in found) for found in (sparse, adaptive)]
    assert 2 * totals[1] <= totals[0]


@pytest.mark.parametrize("spec", ["sparse", "adaptive"])
def test_frames_in_a_spike_code_can_be_attacked(spec):
    framer = EventFrames(size=(12, 9), window_us=6000)
    victim = Victim(random_model(Framed.of(framer, PoissonImage(framer.shape, 12))))
    assert all(outcome.fooled for outcome in outcomes(victim, spec, 2))


@pytest.mark.parametrize("neuron", [SoftResetIF(300), SoftResetIF(1), LIF(300, 1024, 128)])
def test_gradients_cross_hidden_neurons_and_delays(neuron):
    rng, encoder = np.random.default_rng(0), TimeBins(size=(12, 9), steps=16)
    populations = [
        Population("in", encoder.shape, Input()),
        Population("hidden", (24,), neuron),
        Population("out", (3,), SoftResetIF(200)),
    ]
    delays = rng.integers(4, size=24)
    connections = [
        Dense("in", "hidden", 2 * rng.integers(-50, 51, (24, 216))),
        Dense("hidden", "out", 2 * rng.integers(-40, 51, (3, 24)), axon_delay=delays),
    ]
    found = outcomes(Victim(Model(Network(populations, connections), encoder)), "adaptive", 3)
    assert all(o.fooled and o.attempt.changes.total < 30 for o in found)


def test_sparse_keeps_to_its_time_mask_and_its_iterations(victim):
    clean = random_recording(0)
    attempt = Harness(victim).attempt(parse("sparse:from=3ms,to=5ms,n=3,rate=1"), clean)
    assert attempt.changes.total
    assert attempt.queries <= 3
    for span in (0, 3000), (5000, 12_000):
        assert attempt.sample.between(*span) == clean.between(*span)


@pytest.mark.parametrize("chain", CHAINS)
def test_adaptive_gets_through_filters(victim, chain):
    assert all(outcome.fooled for outcome in outcomes(victim.behind(chain), "adaptive"))


@pytest.mark.parametrize("chain", ["baf", "stcf:k=3", ["baf:t=1ms", "stcf:k=3,s=2,t=2ms"]])
def test_escorted_events_pass_filters_that_would_drop_them(chain):
    clean, new = random_recording(0, count=5), random_recording(1, count=20).events
    evasion = Evasion(filters.chain(chain), clean)

    def lost(added):
        passed = filters.apply(chain, edited(clean, added)).events
        return len(set(new.tolist()) - set(passed.tolist()))

    assert lost(new) > 0
    assert lost(evasion.escorted(new)) == 0


def test_an_event_lacks_neighbours_just_if_the_filter_would_drop_it():
    clean, new = random_recording(0), random_recording(1, count=60).events[::-1]
    (stcf,) = chain = filters.chain("stcf:k=3,t=3ms")
    passes = [one.item() in stcf(edited(clean, one)).events.tolist() for one in new[:, None]]
    assert 0 < sum(passes) < len(new)
    assert (Evasion(chain, clean).lacking(new) == 0).tolist() == passes


@pytest.mark.parametrize("spec", ["mask:t=3", "hot:t=5ms,n=2", "refractory:t=2ms"])
def test_admitted_events_keep_under_a_rate_limit(spec):
    clean, new = random_recording(0), random_recording(1, count=400).events
    admitted = new[Evasion(filters.chain(spec), clean).admitted(new)]
    assert 0 < len(admitted) < len(new)
    before, after = (filters.apply(spec, r) for r in (clean, edited(clean, in_order(admitted))))
    assert len(after) >= len(before) + len(admitted)


def test_adaptive_spends_a_budget_on_whole_edits(victim):
    victim, attack = victim.behind("stcf:k=3,t=1ms"), parse("adaptive:budget=5")
    for seed in range(4):
        target = Harness(victim)._target(victim, random_recording(seed), None)
        assert changes_between(target.sample, attack.propose(target)).total <= 5


def test_shifting_fools_by_moves_alone(victim):
    found = outcomes(victim, "adaptive:shift=3ms")
    assert sum(outcome.fooled for outcome in found) >= 4
    assert all(o.attempt.changes.total == o.attempt.changes.moved for o in found)


def test_the_shift_limit_is_enforced():
    clean = recording([0, 1, 2, 0], [10, 20, 30, 40])
    # Within the limit, beyond it, removed, and added.
    proposed = recording([0, 0, 1, 3], [15, 35, 26, 50])
    held, changes = parse("adaptive:shift=5us").enforce(clean, proposed)
    assert held == recording([0, 1, 2, 0], [15, 20, 30, 35])
    assert changes == Changes(moved=2)


@pytest.mark.parametrize(
    "spec", ["sparse:rate=0", "sparse:n=0", "sparse:from=5ms,to=5ms", "adaptive:shift=0ms"]
)
def test_settings_that_could_do_nothing_are_refused(spec):
    with pytest.raises(OptionError, match="must be"):
        parse(spec)
