"""Models small enough that a test can work out their answers by hand."""

import numpy as np

from snnkit.encoding import GradedImage
from snnkit.model import Model, Sum
from snnkit.network import Dense, Graded, Input, Network, Population


def brightest_pixel(classes=4, steps=2, class_names=(), **encoder):
    """Takes images one pixel high, gives them back as its outputs, and so picks the brightest."""
    shape = (1, 1, classes)
    network = Network(
        [
            Population("in", shape, Input(graded=True)),
            Population("out", (classes,), Graded(relu=False)),
        ],
        [Dense("in", "out", np.eye(classes))],
    )
    encoder = GradedImage(shape, steps, 255, **encoder)
    return Model(network, encoder, Sum(1 / 255 / steps), class_names)


def lit(pixels, classes=4):
    """Images for that model, each with one pixel on."""
    return np.eye(classes, dtype=np.float32)[pixels].reshape(-1, 1, 1, classes)
