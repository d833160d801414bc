"""A CPU model for Lava's stock `Conv` process, in place of the stock model.

That one ignores `weight_exp`, and loops in Python over every pair of channels.
"""

from __future__ import annotations

from functools import cached_property
from typing import Any

import numpy as np
from lava.magma.core.model.py.type import LavaPyType
from lava.proc.conv.models import PyConvModelFixed
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray


class ConvModel(PyConvModelFixed):
    """Gives what stock `Sparse` gives for the same synapses."""

    groups: Any = LavaPyType(np.ndarray, np.int32)  # the stock byte cannot hold 128
    a_buf: Any

    def run_spk(self) -> None:
        self.a_out.send(self.a_buf)
        spikes = self.s_in.recv()
        sums = self._convolve(spikes if self.num_message_bits.item() else spikes != 0)
        exp = self.weight_exp.item()
        self.a_buf = sums << exp if exp > 0 else sums >> -exp

    @cached_property
    def _kernels(self) -> NDArray[np.float64]:
        """`[group, input of a window, output channel]`, unflipped."""
        groups = self.groups.item()
        kernels = self.weight[:, ::-1, ::-1].reshape(groups, len(self.weight) // groups, -1)
        return np.ascontiguousarray(kernels.transpose(0, 2, 1), np.float64)

    def _convolve(self, spikes: NDArray[Any]) -> NDArray[np.int32]:
        (px, py), (sx, sy), (dx, dy), (kx, ky) = (
            pair.tolist() for pair in (self.padding, self.stride, self.dilation, self.kernel_size)
        )
        # Doubles have a fast product, and hold 24-bit spikes times any legal fan-in exactly.
        padded = np.pad(spikes.astype(np.float64), ((px, px), (py, py), (0, 0)))
        grouped = padded.reshape(*padded.shape[:2], len(self._kernels), -1)
        spans = (dx * (kx - 1) + 1, dy * (ky - 1) + 1)
        windows = sliding_window_view(grouped, spans, (0, 1))[::sx, ::sy, ..., ::dx, ::dy]
        rows = windows.transpose(2, 0, 1, 4, 5, 3).reshape(
            len(self._kernels), -1, self._kernels.shape[1]
        )
        sums = (rows @ self._kernels).transpose(1, 0, 2).reshape(self.a_buf.shape)
        return np.asarray(sums.astype(np.int64), np.int32)
