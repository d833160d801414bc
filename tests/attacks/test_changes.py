"""Counting and trimming changes, against multisets."""

from collections import Counter

import numpy as np
import pytest
from event_victims import random_recording

from snnkit.attacks.changes import changes_between, edited, trimmed
from snnkit.errors import DataError


def counted(clean, attacked):
    before, after = Counter(clean.events.tolist()), Counter(attacked.events.tolist())
    gone, new = (
        Counter((x, y, p) for x, y, _, p in events.elements())
        for events in (before - after, after - before)
    )
    moved = (gone & new).total()
    return new.total() - moved, gone.total() - moved, moved


def pair(seed):
    """Recordings on so few pixels and times that many events are duplicates."""
    rng = np.random.default_rng(seed)
    clean, other = (
        random_recording(rng, (3, 2), 6, rng.choice([0, 1, 10, 60]), -3) for _ in range(2)
    )
    kept = edited(clean, other.events, rng.random(len(clean)) < rng.choice([0, 0.7, 1]))
    shuffled = kept.events[np.lexsort((rng.random(len(kept)), kept.events["t"]))]
    return clean, kept.with_events(shuffled) if seed % 2 else kept


def test_changes_are_the_difference_of_multisets():
    for clean, attacked in map(pair, range(300)):
        assert changes_between(clean, attacked) == counted(clean, attacked)


def test_trimming_keeps_just_the_budget_of_the_proposed_changes():
    for clean, attacked in map(pair, range(150)):
        total = sum(counted(clean, attacked))
        before, after = Counter(clean.events.tolist()), Counter(attacked.events.tolist())
        for budget in {0, min(1, total), total // 2, total}:
            held = trimmed(clean, attacked, budget)
            assert sum(counted(clean, held)) == budget
            assert before & after <= Counter(held.events.tolist()) <= before | after
            assert (np.diff(held.events["t"]) >= 0).all()


def test_an_edit_is_a_stable_merge_into_a_copy():
    clean, other = (random_recording(seed, duration_us=20) for seed in range(2))
    keep = np.arange(len(clean)) % 3 > 0
    wanted = sorted(clean.events[keep].tolist() + other.events.tolist(), key=lambda e: e[2])
    assert edited(clean, other.events, keep).events.tolist() == wanted
    assert edited(clean) == clean
    assert not np.shares_memory(edited(clean).events, clean.events)


def test_a_recording_too_long_for_the_keys_is_refused():
    clean, other = (random_recording(seed, duration_us=2**37) for seed in range(2))
    with pytest.raises(DataError, match="19 hours"):
        changes_between(clean, other)
