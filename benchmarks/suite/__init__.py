"""The jobs of `bench.py`, and what runs them. They use snnkit's public interfaces alone."""

SCALES = {"small": 1, "large": 10}
"""Each size's name, which is also its folder of inputs, and how much it holds."""
