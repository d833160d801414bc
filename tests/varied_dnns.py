"""Two small modules that between them use every kind of layer, for the readers of exports."""

import torch
import torch.nn.functional as F
from random_dnns import trained_look
from torch import nn


class Images(nn.Module):
    def __init__(self):
        super().__init__()
        self.stem = nn.Sequential(
            nn.ZeroPad2d((0, 1, 1, 0)), nn.Conv2d(2, 4, 2), nn.BatchNorm2d(4), nn.ReLU6(True)
        )
        self.shared = nn.Conv2d(4, 4, 3, padding="same", groups=4)
        self.inner = nn.Sequential(nn.MaxPool2d(2), nn.PReLU(4), nn.Upsample(scale_factor=2))
        self.head = nn.Sequential(nn.Flatten(), nn.Dropout(), nn.Linear(32, 3), nn.Softmax(1))
        self.register_buffer("mean", torch.tensor([0.1, 0.2]).view(2, 1, 1), persistent=False)

    def forward(self, x):
        x = self.stem(9 * (x - self.mean))
        y = self.shared(F.leaky_relu(self.shared(x), 0.1))
        y += x
        x = torch.cat([self.inner(y), x.clamp(max=2)], 1)
        return self.head(F.avg_pool2d(x, (2, 4)).permute(0, 2, 3, 1))


class Sequences(nn.Module):
    def __init__(self):
        super().__init__()
        self.body = nn.Sequential(
            nn.Conv1d(2, 3, 3, padding=1),
            nn.BatchNorm1d(3),
            nn.ReLU(),
            nn.MaxPool1d(2),
            nn.Upsample(scale_factor=3),
            nn.AvgPool1d(2),
            nn.AdaptiveAvgPool1d(1),
        )
        self.head = nn.Linear(3, 1, bias=False)

    def forward(self, x):
        return self.head(self.body(x).view(x.size(0), -1)).sigmoid()


VARIED = {
    "images": lambda: (trained_look(Images()).eval(), (2, 4, 8)),
    "sequences": lambda: (trained_look(Sequences()).eval(), (2, 12)),
}
