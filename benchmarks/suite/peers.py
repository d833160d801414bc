"""Other libraries' calls for the same work as a job, on input that is ready in their own types."""

from functools import partial

import snnkit
from suite.functions import images, spikes


def _dense(name, scale):
    from jobs import JOBS, peer

    return peer(name, JOBS["dense"], spikes(scale))


def inference(scale):
    import torch

    _, forward, x = _dense("SpikingJelly by layer", scale)
    return partial(torch.no_grad()(forward), x)


def training(scale):
    from jobs import training_step

    return training_step(*_dense("SpikingJelly by layer", scale))


def decoding(scale):
    from expelliarmus import Wizard

    return partial(Wizard(encoding="dat").read, "events.dat")


def encoding(scale):
    from expelliarmus import Wizard

    return partial(Wizard(encoding="dat").save, "out/peer.dat", decoding(scale)())


def background_activity(scale):
    from filters import dv_filter

    recording = snnkit.read_recording("events.dat")
    return dv_filter(recording.events, recording.size)


def frames(scale):
    from tonic.transforms import ToFrame

    recording = snnkit.read_recording("events.dat")
    to_frame = ToFrame((*recording.size, 2), time_window=50_000, include_incomplete=True)
    return partial(to_frame, recording.events)


def poisson(scale):
    import torch
    from snntorch import spikegen

    return partial(spikegen.rate, torch.tensor(images()), num_steps=8)


PEERS = {
    "Engine.run": ("SpikingJelly", inference),
    "training.Trainable": ("SpikingJelly", training),
    "read_events": ("expelliarmus", decoding),
    "write_recording": ("expelliarmus", encoding),
    "filters.baf": ("dv-processing", background_activity),
    "encoding.frames": ("tonic", frames),
    "encoding.PoissonImage": ("snnTorch", poisson),
}
