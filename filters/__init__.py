"""Noise filters for event streams."""

from snnkit.filters.base import CausalFilter, Filter
from snnkit.filters.chains import FILTERS, Filters, apply, chain, parse, stream
from snnkit.filters.mask import Mask
from snnkit.filters.neighbours import BackgroundActivity, SpatioTemporalCorrelation
from snnkit.filters.pixels import HotPixel, Refractory
from snnkit.filters.surge import Surge

__all__ = [
    "FILTERS",
    "BackgroundActivity",
    "CausalFilter",
    "Filter",
    "Filters",
    "HotPixel",
    "Mask",
    "Refractory",
    "SpatioTemporalCorrelation",
    "Surge",
    "apply",
    "chain",
    "parse",
    "stream",
]
