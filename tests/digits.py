"""scikit-learn's digits, shuffled and split, and a quick way to train a DNN on them."""

import numpy as np
import torch
from sklearn.datasets import load_digits
from torch import nn

DIGITS = load_digits()
ORDER = np.random.default_rng(0).permutation(len(DIGITS.target))
IMAGES, LABELS = (DIGITS.images[ORDER, None] / 16).astype(np.float32), DIGITS.target[ORDER]
X, Y, UNSEEN = IMAGES[:1200], LABELS[:1200], IMAGES[1200:]


def trained(net):
    optimiser = torch.optim.Adam(net.parameters(), 0.01)
    for chosen in np.random.default_rng(0).integers(len(X), size=(200, 64)):
        optimiser.zero_grad()
        x, y = torch.from_numpy(X[chosen]), torch.from_numpy(Y[chosen])
        nn.functional.cross_entropy(net(x), y).backward()
        optimiser.step()
    return net.eval()
