"""Train a DNN on frames of simulated cars, and convert it to a model that takes raw recordings."""

import numpy as np
import torch
from torch import nn

import snnkit
from snnkit import encoding, filters
from snnkit.datasets.simulator import simulated

train, test = (
    simulated("cars", count, split=split) for split, count in [("train", 200), ("test", 50)]
)
train, test = ((data.samples(), data.labels) for data in (train, test))  # simulate them once

noise_filter = filters.parse("baf:s=1,t=5ms")
framer = encoding.parse("frames:size=120x100,window=100ms,polarity=split,resize=12x10")


def frames(recordings):
    """Each recording lasts 100 ms, and so makes one frame."""
    return torch.tensor(framer([noise_filter(recording) for recording in recordings]))


torch.manual_seed(0)
x, y = frames(train[0]), torch.tensor(train[1])
dnn = nn.Sequential(nn.Conv2d(2, 8, 3), nn.ReLU(), nn.Flatten(), nn.Linear(8 * 8 * 10, 2))
optimiser = torch.optim.Adam(dnn.parameters(), lr=0.01)
for _ in range(60):
    optimiser.zero_grad()
    nn.functional.cross_entropy(dnn(x), y).backward()
    optimiser.step()
print(f"DNN: {np.mean(dnn(frames(test[0])).argmax(1).numpy() == test[1]):.1%}")

model = snnkit.convert(dnn, train, encoder=framer, filters=noise_filter, coding="graded")
print(f"SNN: {snnkit.evaluate(model, test).accuracy:.1%} on the raw recordings")
print(f"Lava: {snnkit.verify(model, test, limit=4).mismatches} mismatches")
