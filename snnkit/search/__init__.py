"""Searches of the design space: over a recipe's keys, and over a model's weight bits.

Names load on first use, as a search of recipes needs Optuna, and `compress` does not.
"""

from importlib import import_module
from typing import TYPE_CHECKING

_EXPORTS = {
    "SearchResult": "results",
    "Trial": "results",
    "compress": "compression",
    "search": "study",
}

if TYPE_CHECKING:
    from snnkit.search.compression import compress as compress
    from snnkit.search.results import SearchResult as SearchResult
    from snnkit.search.results import Trial as Trial
    from snnkit.search.study import search as search
else:
    __all__ = list(_EXPORTS)

    def __getattr__(name):
        if name not in _EXPORTS:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(import_module(f"{__name__}.{_EXPORTS[name]}"), name)
