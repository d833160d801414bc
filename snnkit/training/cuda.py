"""The neuron kernels on a CUDA device, with a thread for each neuron of each sample."""

from __future__ import annotations

from typing import Any

import torch
from numba import config
from numba import cuda as _cuda

from snnkit.errors import BackendError
from snnkit.training import neuron_kernels as kernels

cuda: Any = _cuda
Array = Any
THREADS = 128


@cuda.jit  # type: ignore[untyped-decorator]
def forward(
    p: Any, x: Array, state: Array, bias: Array, head: Array, out: Array, u: Array, overflows: Array
) -> None:
    thread, size = cuda.grid(1), x.shape[2]
    sample, i = thread // size, thread % size
    if sample >= len(x):
        return
    if len(u):
        count = kernels.forward(p, x, state, bias, head, out, u, sample, i, i + 1)
    else:
        count = kernels.forward(p, x, state, bias, head, out, None, sample, i, i + 1)
    if count:
        cuda.atomic.add(overflows, sample, count)


@cuda.jit  # type: ignore[untyped-decorator]
def backward(
    p: Any, slope: Any, x: Array, u: Array, d_out: Array, d_x: Array, carried: Array, totals: Array
) -> None:
    thread, size = cuda.grid(1), x.shape[2]
    sample, i = thread // size, thread % size
    if sample >= len(x):
        return
    if len(u):
        kernels.backward(p, slope, x, u, d_out, d_x, carried, totals, sample, i, i + 1)
    else:
        kernels.backward(p, slope, x, None, d_out, d_x, carried, totals, sample, i, i + 1)


def launch(kernel: Any, like: torch.Tensor, *arguments: Any) -> None:
    """Run `kernel` over the samples and neurons of `like`, in turn with torch's own work."""
    blocks = -(-like.shape[0] * like.shape[2] // THREADS)

    def as_arrays(convert: Any) -> list[Any]:
        # Numba cannot pass None to a kernel, so an array of no samples stands for it.
        given = (like[:0] if a is None else a for a in arguments)
        return [convert(a.detach()) if torch.is_tensor(a) else a for a in given]

    if vars(config)["ENABLE_CUDASIM"]:
        kernel[blocks, THREADS](*as_arrays(torch.Tensor.numpy))
        return
    if not cuda.is_available():
        raise BackendError("numba cannot use the GPU; install numba-cuda for your CUDA version")
    with cuda.gpus[like.device.index]:
        stream = cuda.external_stream(torch.cuda.current_stream(like.device).cuda_stream)
        kernel[blocks, THREADS, stream](*as_arrays(lambda t: cuda.as_cuda_array(t, sync=False)))
