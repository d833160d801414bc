"""Converts a pretrained ResNet-18 with default settings, and tests it on photos that it never saw.

Needs huggingface_hub, safetensors, scikit-image and scikit-learn. `resnet18` is also a factory for
`snnkit convert resnet18:resnet18 --weights model.safetensors`.
"""

import argparse
from collections import OrderedDict

import numpy as np
import torch
from PIL import Image
from torch import nn

import snnkit

WEIGHTS = "timm/resnet18.a1_in1k", "model.safetensors"
MEAN, STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)


class Block(nn.Module):
    def __init__(self, inputs, outputs, stride):
        super().__init__()
        self.conv1 = nn.Conv2d(inputs, outputs, 3, stride, 1, bias=False)
        self.bn1 = nn.BatchNorm2d(outputs)
        self.conv2 = nn.Conv2d(outputs, outputs, 3, 1, 1, bias=False)
        self.bn2 = nn.BatchNorm2d(outputs)
        self.downsample = nn.Identity()
        if stride > 1:
            projection = nn.Conv2d(inputs, outputs, 1, stride, bias=False)
            self.downsample = nn.Sequential(projection, nn.BatchNorm2d(outputs))

    def forward(self, x):
        inner = self.bn1(self.conv1(x)).relu()
        return (self.bn2(self.conv2(inner)) + self.downsample(x)).relu()


def resnet18():
    """ResNet-18, with the keys of timm's and torchvision's state dicts."""
    layers = OrderedDict(
        conv1=nn.Conv2d(3, 64, 7, 2, 3, bias=False),
        bn1=nn.BatchNorm2d(64),
        act1=nn.ReLU(),
        maxpool=nn.MaxPool2d(3, 2, 1),
    )
    for stage, (inputs, outputs) in enumerate([(64, 64), (64, 128), (128, 256), (256, 512)], 1):
        first = Block(inputs, outputs, outputs // inputs)
        layers[f"layer{stage}"] = nn.Sequential(first, Block(outputs, outputs, 1))
    layers.update(pool=nn.AdaptiveAvgPool2d(1), flatten=nn.Flatten(), fc=nn.Linear(512, 1000))
    return nn.Sequential(layers)


def pretrained(**options):
    """The network with the weights of timm/resnet18.a1_in1k. `options` are `hf_hub_download`'s."""
    from huggingface_hub import hf_hub_download
    from safetensors.torch import load_file

    dnn = resnet18()
    path = hf_hub_download(*WEIGHTS, **options)
    dnn.load_state_dict(load_file(path))
    return dnn.eval()


def photos():
    """The photos to calibrate on, and others to test on."""
    from skimage import data
    from sklearn.datasets import load_sample_image

    china, flower = map(load_sample_image, ["china.jpg", "flower.jpg"])
    seen = [data.astronaut(), data.coffee(), data.immunohistochemistry(), data.coins(), china]
    unseen = [data.chelsea(), data.rocket(), data.stereo_motorcycle()[0], data.camera(), flower]
    return seen, unseen


def crops(pictures, count, size, seed=0):
    """Random squares of the pictures in turn, as `[count, 3, size, size]` from 0 to 1."""
    rng = np.random.default_rng(seed)
    images = [Image.fromarray(picture).convert("RGB") for picture in pictures]
    batch = np.empty((count, 3, size, size), np.float32)
    for index in range(count):
        image = images[index % len(images)]
        side = rng.uniform(0.35, 1) * min(image.size)
        x, y = (rng.uniform(0, length - side) for length in image.size)
        crop = image.resize((size, size), box=(x, y, x + side, y + side))
        batch[index] = np.asarray(crop).transpose(2, 0, 1) / 255
    return batch


def agreement(dnn, model, images):
    """The share of the images on which the two networks pick the same class."""
    mean, std = (torch.tensor(values)[:, None, None] for values in (MEAN, STD))
    with torch.no_grad():
        logits = [dnn((batch - mean) / std) for batch in torch.from_numpy(images).split(16)]
    return float(np.mean(torch.cat(logits).argmax(1).numpy() == model.outputs(images).argmax(1)))


def run(size=224, calibration=256, test=300):
    """Give the converted model, and its agreement with the DNN on crops of other photos."""
    dnn, (seen, unseen) = pretrained(), photos()
    model = snnkit.convert(dnn, crops(seen, calibration, size), mean=MEAN, std=STD)
    return model, agreement(dnn, model, crops(unseen, test, size))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--size", type=int, default=224, help="the side of the input, in pixels")
    parser.add_argument("-o", "--output", default="resnet18.h5")
    arguments = parser.parse_args()
    model, agreed = run(arguments.size)
    model.save(arguments.output)
    facts = model.provenance
    print(f"{facts['coding']} coding, with {len(facts['split_layers'])} layers split")
    print(f"top-1 agreement on crops of other photos: {agreed:.1%}")
