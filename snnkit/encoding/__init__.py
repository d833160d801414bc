"""Encoders, which turn samples into a network's input spikes, and framers, which make images."""

from snnkit.encoding.base import Encoder, Framer
from snnkit.encoding.bins import CountedBins, TimeBins
from snnkit.encoding.counting import occurrence_map
from snnkit.encoding.framed import BinFrames, Framed
from snnkit.encoding.frames import EventFrames
from snnkit.encoding.images import GradedImage, fit_images
from snnkit.encoding.lanes import LaneFrames, area_resize, augment_lanes
from snnkit.encoding.presets import PRESETS, parse, spell
from snnkit.encoding.raw import RawGradedSpikes, RawSpikes
from snnkit.encoding.spikes import FirstSpikeImage, IntervalImage, PoissonImage, SpikeImage

ENCODERS: tuple[type[Encoder], ...] = (
    GradedImage,
    PoissonImage,
    IntervalImage,
    FirstSpikeImage,
    Framed,
    TimeBins,
    CountedBins,
    RawSpikes,
    RawGradedSpikes,
)
"""The encoders that a model file can hold."""
FRAMERS: tuple[type[Framer], ...] = (BinFrames, EventFrames, LaneFrames)
"""The framers that it can hold."""
SPIKE_CODES: dict[str, type[Encoder]] = {
    "poisson": PoissonImage,
    "isi": IntervalImage,
    "first-spike": FirstSpikeImage,
}
"""The codes of images as binary spikes, by their names in a SPEC."""

__all__ = [
    "ENCODERS",
    "FRAMERS",
    "PRESETS",
    "SPIKE_CODES",
    "BinFrames",
    "CountedBins",
    "Encoder",
    "EventFrames",
    "FirstSpikeImage",
    "Framed",
    "Framer",
    "GradedImage",
    "IntervalImage",
    "LaneFrames",
    "PoissonImage",
    "RawGradedSpikes",
    "RawSpikes",
    "SpikeImage",
    "TimeBins",
    "area_resize",
    "augment_lanes",
    "fit_images",
    "occurrence_map",
    "parse",
    "spell",
]
