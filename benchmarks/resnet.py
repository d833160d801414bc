"""Converts timm/resnet18.a1_in1k with default settings: agreement, cost, time and memory.

The agreement is on crops of photos that calibration did not see. See examples/resnet18.py.
"""

from __future__ import annotations

import argparse
import resource
import runpy
import sys
import time
from pathlib import Path

import snnkit

EXAMPLE = Path(__file__).parents[1] / "examples" / "resnet18.py"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--size", type=int, default=224, help="the side of the input, in pixels")
    parser.add_argument("--calibration", type=int, default=256, help="crops to calibrate on")
    parser.add_argument("--test", type=int, default=300, help="crops to test on")
    options = parser.parse_args()
    example = argparse.Namespace(**runpy.run_path(str(EXAMPLE)))
    dnn, (seen, unseen) = example.pretrained(), example.photos()
    images = example.crops(seen, options.calibration, options.size)

    start = time.perf_counter()
    model = snnkit.convert(dnn, images, mean=example.MEAN, std=example.STD)
    seconds = time.perf_counter() - start

    facts = model.provenance
    print(f"{facts['coding']} coding in {seconds:.0f} s, output error {facts['output_error']:.2%}")
    print(f"split layers ({len(facts['split_layers'])}): {', '.join(facts['split_layers'])}")
    if "cores" in facts:
        print(f"cores: {facts['cores']:,}, of which {facts['extra_cores']:,} are for the splits")
    images = example.crops(unseen, options.test, options.size)
    print(f"top-1 agreement on {len(images)} crops: {example.agreement(dnn, model, images):.1%}")
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    print(f"peak memory: {peak / (1e9 if sys.platform == 'darwin' else 1e9 / 1024):.2f} GB")


if __name__ == "__main__":
    main()
