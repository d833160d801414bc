"""The calls that are timed. Each job takes the scale, reads its inputs and gives the call to time.

A job runs in a size's folder of inputs. It imports what it needs itself, so that its cold figure
holds those imports and no others.
"""

import tempfile
from dataclasses import replace
from functools import partial
from importlib import import_module
from pathlib import Path

import snnkit

LENET, MLP, CARSNN = "../lenet.h5", "../mlp.h5", "carsnn-lite"
FILTERS = ("baf", "stcf", "mask", "hot", "refractory", "surge")
EVENT_ENCODERS = {
    "bins": "bins:steps=10,bin=1ms",
    "counts": "counts:steps=10,bin=1ms",
    "frames": "frames:window=50ms,polarity=split,peak=0",
}
IMAGE_ENCODERS = {
    "GradedImage": {"scale": 255},
    "PoissonImage": {},
    "IntervalImage": {},
    "FirstSpikeImage": {},
}


def images():
    return snnkit.load_data("digits.npz").samples()


def spikes(scale):
    """Input for the dense network, of which one in a hundred is a spike."""
    import numpy as np

    return np.random.default_rng(0).random((2 * scale, 300, 2312), np.float32) < 0.01


def dense():
    return snnkit.load("../dense.h5").network


def network(scale):
    wide = snnkit.load("wide.h5").network
    return lambda: snnkit.Network(wide.populations, [replace(c) for c in wide.connections])


def load_data(scale):
    return lambda: [len(labels) for _, labels in snnkit.load_data("cars").batches(32)]


def search(scale):
    def run():
        folder = Path(tempfile.mkdtemp(dir="out")).resolve()  # an old one would be resumed
        snnkit.search.search("../spiking.toml", "cars", output=folder, trials=2, workers=1)

    return run


def trainable(scale):
    import torch
    from jobs import training_step

    module = snnkit.training.Trainable(dense(), learn=["weights"])
    return training_step(module, module, torch.from_numpy(spikes(scale)))


def noise_filter(spec, scale):
    return partial(snnkit.filters.parse(spec), snnkit.read_recording("events.dat"))


def event_encoder(spec, scale):
    if "steps" in spec:  # one window of each of many recordings
        recordings = snnkit.load_data("cars", split="train").samples()
    else:
        recordings = [snnkit.read_recording("events.dat")]
    encoder = snnkit.encoding.parse(spec, recordings[0].size)
    return lambda: encoder([piece for r in recordings for piece in encoder.windows(r)])


def image_encoder(kind, scale):
    x = images()
    encoder = getattr(snnkit.encoding, kind)(shape=x.shape[1:], steps=8, **IMAGE_ENCODERS[kind])
    return partial(encoder, x)


def call(path, *arguments, limit=None, **options):
    """The job of a function that reads its inputs itself. `limit` grows with the scale."""

    def job(scale):
        module, _, name = f"snnkit.{path}".rpartition(".")
        scaled = {"limit": limit * scale} if limit else {}
        return partial(getattr(import_module(module), name), *arguments, **options, **scaled)

    return job


def fault(name, model, **options):
    return call(f"attacks.faults.{name}", model, "digits.npz", **options)


FUNCTIONS = {
    "load": call("load", "wide.h5"),
    "Model.save": lambda scale: partial(snnkit.load("wide.h5").save, "out/model.h5"),
    "Model.predict": lambda scale: partial(snnkit.load(LENET).predict, images()),
    "Network": network,
    "Engine.run": lambda scale: partial(snnkit.Engine(dense()).run, spikes(scale)),
    "simulate": lambda scale: partial(snnkit.simulate, dense(), spikes(scale)),
    "evaluate": call("evaluate", CARSNN, "cars"),
    "verify": call("verify", LENET, "digits.npz", limit=2),
    "export": call("export", "wide.h5", "out/model.net"),
    "convert": call("convert", "../lenet.pt2", "digits.npz", coding="graded"),
    "train": call("train", "../spiking.toml", "cars"),
    "training.Trainable": trainable,
    "search.search": search,
    "compress": call("compress", LENET, "digits.npz", rounding="nearest", limit=200),
    "attack": call("attack", CARSNN, "events.dat", "frame"),
    "robustness": call("robustness", LENET, "digits.npz", attacks="pgd:steps=5", limit=10),
    "harden": call("harden", CARSNN, "cars", attacks="frame", filters=["baf", "mask"]),
    "faults.random_faults": fault("random_faults", LENET, patterns=2, limit=100),
    "faults.noise_faults": fault("noise_faults", LENET, patterns=2, limit=20),
    "faults.search_faults": fault("search_faults", MLP, max_flips=3, limit=100),
    "faults.trojan": fault("trojan", MLP, patch=6, neuron=0, limit=50),
    "load_data": load_data,
    "read_events": call("read_events", "events.dat"),
    "read_recording": call("read_recording", "events.dat"),
    "write_recording": lambda scale: partial(
        snnkit.write_recording, "out/events.dat", snnkit.read_recording("events.dat")
    ),
    **{f"filters.{spec}": partial(noise_filter, spec) for spec in FILTERS},
    **{f"encoding.{kind}": partial(event_encoder, spec) for kind, spec in EVENT_ENCODERS.items()},
    **{f"encoding.{kind}": partial(image_encoder, kind) for kind in IMAGE_ENCODERS},
}
