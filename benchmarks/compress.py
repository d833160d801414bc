"""Compress cNet to half its weight memory, score it, and verify it on Lava.

Widths are chosen on Fashion-MNIST's training images. `--split test` gives the final figure.
"""

from __future__ import annotations

import argparse
import time

from cnet import fashion, trained_cnet

import snnkit
from snnkit.search.compression import compress


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--split", choices=["validation", "test"], default="validation")
    scored, train = fashion(parser.parse_args().split), fashion("train")
    model = snnkit.convert(trained_cnet(), train)
    before = snnkit.evaluate(model, scored).accuracy
    print(f"converted: {model.network.weight_bytes:,} bytes, accuracy {before:.2%}")

    start = time.perf_counter()
    result = compress(model, train, memory="50%")
    seconds = time.perf_counter() - start
    size, after = result.model.network.weight_bytes, snnkit.evaluate(result.model, scored)
    print(
        f"compressed: {size:,} bytes ({size / model.network.weight_bytes:.1%}), "
        f"accuracy {after.accuracy:.2%}, {100 * (before - after.accuracy):.2f} points lost "
        f"(bound {100 * result.loss.bound:.2f}), {after.overflows} overflows"
    )
    bits = [layer["bits"] for layer in result.layers]
    print(f"bits {bits}, {result.rounding} rounding, cores {result.cores}, {seconds:.0f} s")
    print("on Lava:", snnkit.verify(result.model, scored, limit=20))


if __name__ == "__main__":
    main()
