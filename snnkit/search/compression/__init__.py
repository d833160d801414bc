"""`compress`: the fewest weight bits for each layer, after Q-CapsNets."""

from snnkit.search.compression.result import BudgetError, Compression
from snnkit.search.compression.search import compress

__all__ = ["BudgetError", "Compression", "compress"]
