"""The command lines that are timed, each in a size's folder of inputs."""

import re

COMMANDS = {
    "--help": "",
    "recipes": "",
    "demo": "",
    "convert": "../lenet.pt2 --calibrate digits.npz -o out/model.h5",
    "train": "../spiking.toml cars -o out/model.h5",
    "evaluate": "../lenet.h5 digits.npz",
    "verify": "../lenet.h5 digits.npz --limit {2}",
    "deploy": "carsnn-lite events.dat",
    "robustness": "carsnn-lite cars --split train --attack dash --filter baf --limit {1}",
    "faults random": "../lenet.h5 digits.npz --patterns 2 --limit {100}",
    "faults noise": "../lenet.h5 digits.npz --patterns 2 --limit {20}",
    "faults search": "../mlp.h5 digits.npz --max-flips 3 --limit {100}",
    "faults trojan": "../mlp.h5 digits.npz --patch 6 --neuron 0 --limit {50}",
    "search": "../spiking.toml cars -o out/study --trials 2 --workers 1",
    "compress": "../lenet.h5 digits.npz -o out/model.h5 --rounding nearest --limit {200}",
    "inspect": "wide.h5",
    "inspect (recording)": "events.dat",
    "export": "wide.h5 -o out/model.net",
    "filter": "events.dat -o out/clean.dat --filter baf",
    "attack": "carsnn-lite events.dat -o out/attacked.dat --attack frame",
    "data frames": "cars -o out/frames.npz --encoder frames:window=50ms",
    "data simulate": "cars -o out/cars --samples {10}",
}
"""The arguments of each command. A number in braces grows with the size."""

EMPTY_CACHE = "evaluate (empty numba cache)"
COMMANDS[EMPTY_CACHE] = COMMANDS["evaluate"]


def words(name, scale):
    """What follows `snnkit` on the command line."""
    arguments = re.sub(r"{(\d+)}", lambda number: str(int(number[1]) * scale), COMMANDS[name])
    return [*name.partition("(")[0].split(), *arguments.split()]


def grows(name):
    return bool(COMMANDS[name]) and name != EMPTY_CACHE
