"""`Model`, its file, its readouts, and what is measured on it."""

from snnkit.model.model import Model, load
from snnkit.model.readouts import READOUTS, Readout, Sum

__all__ = ["READOUTS", "Model", "Readout", "Sum", "load"]
