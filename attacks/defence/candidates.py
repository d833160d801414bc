"""The filter settings that the search tries unless it is given others."""

from __future__ import annotations

from itertools import product

from snnkit.filters import Filter, chain

_BY_RATE = ("none", "hot:t=1200us,n=6", "hot:t=3ms,n=3")
_BY_TOTAL = tuple(f"mask:t={t}" for t in (25, 50, 100))
_BY_NEIGHBOURS = (
    "none",
    *(f"baf:s={s},t={t}ms" for s, t in product((1, 2), (5, 20))),
    *(f"stcf:k={k},t={t}ms" for k, t in product((2, 4), (5, 20, 50))),
    "stcf:k=8,t=20ms,s=2",
    *(f"surge:s={s},r={s - 1}" for s in (1, 2, 3)),
    *(f"surge:s={s},rise=5ms,r={r}" for s, r in product((1, 2, 3), (2, 4, 6))),
)
_ALONE = ("hot", "refractory:t=2ms", "refractory:t=10ms")


def candidates(causal: bool = True) -> list[tuple[Filter, ...]]:
    """Each filter of single pixels, then each of neighbours, alone and in pairs.

    In that order, a pixel that fires too fast is gone before it can vouch for its neighbours.
    """
    first = _BY_RATE if causal else _BY_RATE + _BY_TOTAL
    return [chain(setting) for setting in (*product(first, _BY_NEIGHBOURS), *_ALONE)]
