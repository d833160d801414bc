"""From a trained DNN or event-camera data to a spiking network on Loihi 2.

Names and subpackages load on first use, so that importing snnkit costs nothing.
"""

from importlib import import_module
from importlib.util import find_spec
from typing import TYPE_CHECKING

_EXPORTS = {
    "Engine": "engine",
    "Model": "model",
    "Network": "network",
    "SnnkitError": "errors",
    "attack": "attacks.single",
    "compress": "search.compression",
    "convert": "report.conversion",
    "evaluate": "evaluation",
    "export": "model.exchange",
    "harden": "attacks.defence",
    "load": "model",
    "load_data": "datasets",
    "read_events": "datasets.formats",
    "read_recording": "datasets.formats",
    "robustness": "attacks.robustness",
    "simulate": "deploy.backends",
    "train": "recipes.training",
    "verify": "model",
    "write_recording": "datasets.formats",
}

if TYPE_CHECKING:
    from snnkit.attacks.defence import harden as harden
    from snnkit.attacks.robustness import robustness as robustness
    from snnkit.attacks.single import attack as attack
    from snnkit.datasets import load_data as load_data
    from snnkit.datasets.formats import read_events as read_events
    from snnkit.datasets.formats import read_recording as read_recording
    from snnkit.datasets.formats import write_recording as write_recording
    from snnkit.deploy.backends import simulate as simulate
    from snnkit.engine import Engine as Engine
    from snnkit.errors import SnnkitError as SnnkitError
    from snnkit.evaluation import evaluate as evaluate
    from snnkit.model import Model as Model
    from snnkit.model import load as load
    from snnkit.model import verify as verify
    from snnkit.model.exchange import export as export
    from snnkit.network import Network as Network
    from snnkit.recipes.training import train as train
    from snnkit.report.conversion import convert as convert
    from snnkit.search.compression import compress as compress
else:
    __all__ = list(_EXPORTS)

    def __getattr__(name):
        if name in _EXPORTS:
            return getattr(import_module(f"{__name__}.{_EXPORTS[name]}"), name)
        if name.isidentifier() and name[0] != "_" and find_spec(f"{__name__}.{name}"):
            return import_module(f"{__name__}.{name}")
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")

    def __dir__():
        return sorted({*globals(), *_EXPORTS})
