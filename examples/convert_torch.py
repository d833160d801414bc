"""Train a classifier in torch, convert it with each coding, and compare them on held-out digits."""

import torch
from sklearn.datasets import load_digits
from torch import nn

import snnkit

pixels, labels = load_digits(return_X_y=True)
x, y = torch.tensor(pixels / 16, dtype=torch.float32), torch.tensor(labels)
train, test = (x[:1400], y[:1400]), (x[1400:], y[1400:])

torch.manual_seed(0)
dnn = nn.Sequential(nn.Linear(64, 64), nn.ReLU(), nn.Linear(64, 10))
optimiser = torch.optim.Adam(dnn.parameters(), lr=0.01)
for _ in range(200):
    optimiser.zero_grad()
    nn.functional.cross_entropy(dnn(train[0]), train[1]).backward()
    optimiser.step()
print(f"DNN: {(dnn(test[0]).argmax(1) == test[1]).float().mean():.1%}")

for coding in ("graded", "rate"):
    model = snnkit.convert(dnn, train, coding=coding)
    result = snnkit.evaluate(model, test)
    print(
        f"{coding}: {result.accuracy:.1%} in {model.steps} steps, "
        f"{result.synaptic_ops_per_sample:,.0f} synaptic operations a sample"
    )
