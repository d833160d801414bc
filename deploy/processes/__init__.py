"""A network as a Lava process. Importing this package makes `import lava...` work.

Lava's compiler executes every file beside a process's own, so nothing else belongs in here.
"""

from snnkit.deploy.compat import load_lava

load_lava()

from snnkit.deploy.processes.composed import NetworkProcess, run_config  # noqa: E402

__all__ = ["NetworkProcess", "run_config"]
