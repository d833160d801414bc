"""Build hook that puts Intel's unmodified Lava wheels into a private folder of our wheel.

Lava's metadata allows only Python 3.10 and NumPy 1, so it cannot be a dependency. The folder is
a top-level one because an editable install can add nothing inside the `snnkit` package.
"""

import subprocess
import sys
import tempfile
import zipfile
from pathlib import Path

from hatchling.builders.hooks.plugin.interface import BuildHookInterface

FOLDER = "_snnkit_lava"
WHEELS = {
    "lava-nc==0.10.0": "d646723e888a72868dac77d31beee3eef1f540366a8c1a8578a2dc3302470926",
    "lava-dl==0.6.0": "bcb448f2bb85dc0da4b4dbbbae16543d2a978c1da7279acc522ad621fc68c437",
}
LEFT_OUT = ("tests/", "lava/lib/dl/slayer/object_detection/")


class BundleLava(BuildHookInterface):
    def initialize(self, version, build_data):
        self._scratch = tempfile.TemporaryDirectory()
        scratch = Path(self._scratch.name)
        for wheel in _download(scratch):
            with zipfile.ZipFile(wheel) as archive:
                kept = [name for name in archive.namelist() if not name.startswith(LEFT_OUT)]
                archive.extractall(scratch / FOLDER, kept)
        key = "force_include_editable" if version == "editable" else "force_include"
        build_data[key][str(scratch / FOLDER)] = FOLDER

    def finalize(self, version, build_data, artifact_path):
        self._scratch.cleanup()


def _download(folder):
    pins = folder / "requirements.txt"
    pins.write_text("".join(f"{pin} --hash=sha256:{digest}\n" for pin, digest in WHEELS.items()))
    options = ["--quiet", "--no-deps", "--only-binary=:all:", "--ignore-requires-python"]
    pip = [sys.executable, "-m", "pip", "download", *options]
    subprocess.run([*pip, "--requirement", pins, "--dest", folder], check=True)
    return sorted(folder.glob("*.whl"))
