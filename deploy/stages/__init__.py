"""Filters and encoders as Lava processes. Importing this package makes `import lava...` work.

Lava's compiler executes every file beside a process's own, so nothing else belongs in here.
"""

from snnkit.deploy.compat import load_lava

load_lava()

from snnkit.deploy.stages.events import (  # noqa: E402
    EncoderProcess,
    EventSource,
    FilterProcess,
    pack,
    unpack,
)

__all__ = ["EncoderProcess", "EventSource", "FilterProcess", "pack", "unpack"]
