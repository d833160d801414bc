"""Data sets, and the readers of their files."""

from snnkit.datasets.dataset import Dataset
from snnkit.datasets.loading import load_data
from snnkit.datasets.published import DET, NCARS, NMNIST, DVSGesture, RecordingFolder

__all__ = ["DET", "NCARS", "NMNIST", "DVSGesture", "Dataset", "RecordingFolder", "load_data"]
