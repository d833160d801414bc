"""Accuracy of conversion: three ONNX models, and cNet on Fashion-MNIST beside SpikingJelly.

    python benchmarks/conversion.py [--data FOLDER --digits digits.npz --cifar FOLDER]

cNet needs Debian's dataset-fashion-mnist, and the comparison `pip install spikingjelly==2.0.0`.
"""

from __future__ import annotations

import argparse
import copy
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import torch
from cnet import fashion, trained_cnet

import snnkit
from snnkit.cli.output import percent, print_table
from snnkit.conversion.dnn import read_dnn

STEPS = (4, 8, 16)
CALIBRATION_SAMPLES = 5000
HEADER = ("model", "asked", "coding", "steps", "DNN", "SNN", "agreement", "operations", "seconds")


def score(name, source, calibration, test, *, mean=None, std=None, **options) -> list[object]:
    """Convert, then run the DNN and the SNN on the test set."""
    start = time.perf_counter()
    model = snnkit.convert(source, calibration, mean=mean, std=std, **options)
    seconds = time.perf_counter() - start
    images, labels = test
    dnn = read_dnn(source, model.encoder.shape)
    batches = np.array_split(model.encoder.normalise(images), 20)
    theirs = np.concatenate([dnn(batch).argmax(1).numpy() for batch in batches])
    ours = model.predict(images)
    shares = (
        percent(np.mean(a == b)) for a, b in ((theirs, labels), (ours, labels), (ours, theirs))
    )
    facts = model.provenance
    asked = options.get("coding", "auto") + ", fine-tuned" * options.get("finetune", False)
    return [name, asked, facts["coding"], model.steps, *shares, facts["operations"], seconds]


def onnx_rows(data: Path, digits: Path, cifar: Path) -> Iterator[list[object]]:
    mnist = snnkit.load_data(data / "images/mnist_test")
    mnist_test = mnist.samples(), mnist.labels
    x, y = (np.load(data / f"images/cifar10_test1000/{n}_test.npz")["arr_0"] for n in "xy")
    jobs = [
        ("zoo_mnist_opset8", digits, mnist_test, {}),
        ("mnist_cnn_pytorch", digits, mnist_test, {"mean": 0.1307, "std": 0.3081}),
        ("cifar_net_pytorch", cifar, ((x + 1) / 2, y.argmax(1)), {"mean": 0.5, "std": 0.5}),
    ]
    for name, calibration, test, scaling in jobs:
        source = data / f"models/onnx/{name}.onnx"
        for options in ({}, {"coding": "graded"}, {"coding": "rate", "steps": 8}):
            yield score(name, source, calibration, test, **scaling, **options)


def spikingjelly_rows(net, calibration, test) -> Iterator[list[object]]:
    """Its recipes as its own ImageNet example sets them up, with float weights."""
    from spikingjelly.activation_based import ann2snn, functional

    loader = list(zip(*(torch.from_numpy(a).split(100) for a in calibration), strict=True))
    robust = {"mode": "99.9%", "channel_wise": True, "half_threshold": True}
    recipes = {
        "local threshold balancing": ann2snn.LocalThresholdBalancingRecipe(loader),
        "per channel, half threshold": ann2snn.RateCodingRecipe(loader, **robust),
        "99.9th percentile": ann2snn.RateCodingRecipe(loader, mode="99.9%"),
    }
    for name, recipe in recipes.items():
        start = time.perf_counter()
        snn = ann2snn.Converter(recipe=recipe, device="cpu").convert(copy.deepcopy(net)).eval()
        seconds = time.perf_counter() - start
        decisions = []
        for images in torch.from_numpy(test[0]).split(250):
            functional.reset_net(snn)
            with torch.no_grad():
                totals = torch.stack([snn(images) for _ in range(max(STEPS))]).cumsum(0)
            decisions.append(totals.argmax(2).numpy())
        accuracy = (np.concatenate(decisions, axis=1) == test[1]).mean(axis=1)
        yield [name, *(percent(accuracy[steps - 1]) for steps in STEPS), seconds]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--data", type=Path, help="the folder that SNNKIT_TEST_DATA names")
    parser.add_argument("--digits", type=Path, help="an .npz of MNIST training digits, 0 to 1")
    parser.add_argument("--cifar", type=Path, help="CIFAR-10 training images, a folder a class")
    parser.add_argument("--split", choices=["validation", "test"], default="test", help="cNet's")
    args = parser.parse_args()
    if len({args.data is None, args.digits is None, args.cifar is None}) > 1:
        parser.error("--data, --digits and --cifar go together")

    net, test = trained_cnet(), fashion(args.split)
    calibration = tuple(part[:CALIBRATION_SAMPLES] for part in fashion("train"))
    rows = list(onnx_rows(args.data, args.digits, args.cifar)) if args.data else []
    for options in ({}, *({"coding": "rate", "steps": steps} for steps in STEPS)):
        rows.append(score("cNet", net, calibration, test, **options))
    unlabelled = fashion("train")[0]
    rows.append(score("cNet", net, unlabelled, test, coding="rate", steps=4, finetune=True))
    print_table(rows, HEADER)
    print()
    header = ("SpikingJelly on cNet", *(f"{steps} steps" for steps in STEPS), "seconds")
    print_table(spikingjelly_rows(net, calibration, test), header)


if __name__ == "__main__":
    main()
