"""The neuron kernels on a CUDA device, with a thread for each neuron of each sample."""

from __future__ import annotations

from typing import Any

import torch
from numba import config
from numba import cuda as _cuda

from snnkit.errors import BackendError
from snnkit.training import neuron_kernels

cuda: Any = _cuda
Array = Any
THREADS = 128


@cuda.jit  # type: ignore[untyped-decorator]
def forward(
    p: Any, x: Array, state: Array, bias: Array, head: Array, out: Array, u: Array, overflows: Array
) -> None:
    sample, i = divmod(cuda.grid(1), x.shape[2])
    if sample < x.shape[0]:
        count = neuron_kernels.forward(p, x, state, bias, head, out, u, sample, i, i + 1)
        if count:
            cuda.atomic.add(overflows, sample, count)


@cuda.jit  # type: ignore[untyped-decorator]
def backward(
    p: Any, slope: Any, x: Array, u: Array, d_out: Array, d_x: Array, carried: Array, totals: Array
) -> None:
    sample, i = divmod(cuda.grid(1), x.shape[2])
    if sample < x.shape[0]:
        neuron_kernels.backward(p, slope, x, u, d_out, d_x, carried, totals, sample, i, i + 1)


def launch(kernel: Any, like: torch.Tensor, *arguments: Any) -> None:
    """Run `kernel` over the samples and neurons of `like`, in turn with torch's own work."""
    blocks = -(-like.shape[0] * like.shape[2] // THREADS)
    if vars(config)["ENABLE_CUDASIM"]:
        kernel[blocks, THREADS](*(a.numpy() if torch.is_tensor(a) else a for a in arguments))
        return
    if not cuda.is_available():
        raise BackendError("numba cannot use the GPU; install the extra: pip install 'numba-cuda'")
    with cuda.gpus[like.device.index]:
        stream = cuda.external_stream(torch.cuda.current_stream(like.device).cuda_stream)
        arrays = (cuda.as_cuda_array(a, sync=False) if torch.is_tensor(a) else a for a in arguments)
        kernel[blocks, THREADS, stream](*arrays)
