"""Turns one fitted layer into a population and its connections, graded or rate-coded.

In both codings a neuron's activation is its `unit` times the mean of its spikes over the steps.
"""

from snnkit.conversion.neurons.binary import spiking
from snnkit.conversion.neurons.integer import graded, largest_sum, response
from snnkit.conversion.neurons.wiring import MAX_SUM, Built, Evidence, values

__all__ = ["MAX_SUM", "Built", "Evidence", "graded", "largest_sum", "response", "spiking", "values"]
