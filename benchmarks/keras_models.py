"""Accuracy of conversion, with default settings, of four third parties' Keras files.

    python benchmarks/keras_models.py --data FOLDER --digits digits.npz --cifar FOLDER

`--digits` and `--cifar` hold training images, for calibration. All four models take pixels in 0..1.
"""

from __future__ import annotations

import argparse
from pathlib import Path

import numpy as np
from conversion import HEADER, score

import snnkit
from snnkit.cli.output import print_table


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for option in ("--data", "--digits", "--cifar"):
        parser.add_argument(option, type=Path, required=True)
    options = parser.parse_args()
    images = options.data / "images"
    mnist = snnkit.load_data(images / "mnist_test")
    x, y = (np.load(images / f"cifar10_test1000/{n}_test.npz")["arr_0"] for n in "xy")
    digits = options.digits, (mnist.samples(), mnist.labels)
    photos = options.cifar, ((x + 1) / 2, y.argmax(1))
    files = sorted((options.data / "models/keras").glob("*.h5"))
    rows = [score(file.stem, file, *(photos if "cifar" in file.stem else digits)) for file in files]
    print_table(rows, HEADER)


if __name__ == "__main__":
    main()
