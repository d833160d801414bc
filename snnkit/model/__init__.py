"""`Model`, its file, its readouts, and what is measured on it."""

from snnkit.model.evaluation import Evaluation, evaluate
from snnkit.model.model import Model, load
from snnkit.model.readouts import (
    READOUTS,
    Last,
    PixelClasses,
    PixelMask,
    Readout,
    Sum,
    Values,
    Vote,
)
from snnkit.model.summary import summarise
from snnkit.model.verification import verify

__all__ = [
    "READOUTS",
    "Evaluation",
    "Last",
    "Model",
    "PixelClasses",
    "PixelMask",
    "Readout",
    "Sum",
    "Values",
    "Vote",
    "evaluate",
    "load",
    "summarise",
    "verify",
]
