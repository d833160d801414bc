"""Runs each job in fresh processes.

This process must stay small, because a child's peak memory starts at its parent's.
"""

import json
import os
import shutil
import subprocess
import sys
import time
from dataclasses import dataclass
from pathlib import Path

import snnkit
from suite import SCALES, commands
from suite.usage import cpu_seconds, peak_mb

COMPILED = "[cache] data saved"  # what numba prints under NUMBA_DEBUG_CACHE
CHECKOUT = Path(snnkit.__file__).resolve().parents[1]
# The scripts come first, because a checkout has a `filters` too.
IMPORT_PATH = (Path(__file__).resolve().parents[1], CHECKOUT)


class Failed(Exception):
    """A process ended badly. Holds its last line."""


@dataclass(frozen=True)
class Bench:
    inputs: Path
    scratch: Path

    def make_inputs(self):
        print(f"snnkit from {CHECKOUT}", file=sys.stderr)
        if self.inputs.exists() and any(self.inputs.iterdir()):
            return
        (made := self.scratch / "made").mkdir()
        try:
            self._run(["suite.inputs"], made)
        except Failed as error:
            raise SystemExit(f"cannot make the inputs: {error}") from None
        shutil.copytree(made, self.inputs, dirs_exist_ok=True)

    def measure(self, name):
        try:
            if name.startswith("snnkit "):
                return self._command(name.removeprefix("snnkit "))
            return self._function(name)
        except Failed as error:
            return {"error": str(error)}

    def _command(self, name):
        def at(size, **variables):
            return self._job(["snnkit", *commands.words(name, SCALES[size])], size, **variables)

        if name == commands.EMPTY_CACHE:
            return {"small": at("small", NUMBA_CACHE_DIR=str(self.scratch / "numba"))}
        return {size: at(size) for size in (SCALES if commands.grows(name) else ["small"])}

    def _function(self, name):
        figures = self.scratch / "figures.json"
        process = self._job(["suite.worker", name, figures], "small")
        return json.loads(figures.read_text()) | {"process": process}

    def _job(self, words, size, **variables):
        """Run in a size's folder. A run that had to fill the usual cache of kernels is repeated."""
        for _ in range(2):
            for each in SCALES:
                shutil.rmtree(self.inputs / each / "out", ignore_errors=True)
                (self.inputs / each / "out").mkdir()
            figures, output = self._run(words, self.inputs / size, **variables)
            if COMPILED not in output or "NUMBA_CACHE_DIR" in variables:
                break
        return figures

    def _run(self, words, folder, **variables):
        """What `python -m WORDS` used, and what it printed."""
        variables |= {
            "PYTHONPATH": os.pathsep.join(map(str, IMPORT_PATH)),
            "NUMBA_DEBUG_CACHE": "1",
            "XDG_CACHE_HOME": str(self.scratch),  # or an interrupted sweep would be resumed
        }
        out, err = self.scratch / "stdout", self.scratch / "stderr"
        with out.open("w") as stdout, err.open("w") as stderr:
            started = time.perf_counter()
            process = subprocess.Popen(
                [sys.executable, "-m", *words],
                cwd=folder,
                env=os.environ | variables,
                stdout=stdout,
                stderr=stderr,
            )
            _, status, usage = os.wait4(process.pid, 0)
            wall = time.perf_counter() - started
        process.returncode = os.waitstatus_to_exitcode(status)
        if process.returncode:
            lines = err.read_text().strip().splitlines()
            raise Failed(lines[-1] if lines else f"exit code {process.returncode}")
        return {"wall": wall, "cpu": cpu_seconds(usage), "mb": peak_mb(usage)}, out.read_text()
