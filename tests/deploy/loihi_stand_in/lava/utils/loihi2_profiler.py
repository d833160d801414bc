"""Stand-ins for Intel's probes. They give made-up figures, and only once the board has stopped."""

import os

import numpy as np


class Loihi2Power:
    def __init__(self, num_steps):
        assert os.getenv("STAND_IN_LACKS") != "power", "no power sensor"
        self.num_steps = num_steps

    def read(self, steps):
        assert steps == self.num_steps
        self.total_power, self.static_total_power = np.array([1.0, 3.0]), 1.5


class Loihi2ExecutionTime:
    def read(self, steps):
        self.avg_time_per_step = 10.0
