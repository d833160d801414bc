"""The timer that the benchmarks share."""

import timeit


def best_of_each(works, repeat=5):
    """The best seconds of each. They take turns, so that a busy spell does not fall on one."""
    works = list(works)
    rounds = [[timeit.timeit(work, number=1) for work in works] for _ in range(repeat)]
    return [min(times) for times in zip(*rounds, strict=True)]


def best_seconds(work, repeat=5):
    """The best seconds of `work`, after one call that loads whatever it needs."""
    work()
    return best_of_each([work], repeat)[0]
