"""Data sets, and the readers of their files."""

from snnkit.datasets.dataset import Dataset
from snnkit.datasets.loading import load_data

__all__ = ["Dataset", "load_data"]
