"""Data-parallel training: the processes that `torchrun` starts, or one alone."""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import torch
from torch import Tensor, distributed

from snnkit.errors import OptionError


@dataclass(frozen=True)
class Team:
    """This process is number `rank` of `size`. Each takes its share of every batch."""

    device: torch.device
    rank: int = 0
    size: int = 1

    @property
    def leads(self) -> bool:
        """Whether this is the one process that writes files."""
        return self.rank == 0

    def sum_(self, tensors: Iterable[Tensor]) -> None:
        """Replace each tensor by its sum over the team."""
        if self.size > 1 and (parts := list(tensors)):
            flat = torch.cat([part.flatten().double() for part in parts])
            distributed.all_reduce(flat)
            for part, total in zip(
                parts, torch.split(flat, [p.numel() for p in parts]), strict=True
            ):
                part.copy_(total.view(part.shape))

    def follow_(self, tensors: Iterable[Tensor]) -> None:
        """Replace each tensor by the leader's."""
        for tensor in tensors if self.size > 1 else ():
            distributed.broadcast(tensor, 0)


@contextmanager
def join(device: str = "cpu") -> Iterator[Team]:
    """Join the team that the environment names, if any, to train on `device`."""
    kind, _, index = device.partition(":")
    if kind not in ("cpu", "cuda") or (index and not index.isdecimal()):
        raise OptionError(f"device must be cpu, cuda or cuda:N, got {device!r}")
    chosen = torch.device("cpu")
    if kind == "cuda":
        chosen = torch.device("cuda", int(index or os.environ.get("LOCAL_RANK", "0")))
        if chosen.index >= torch.cuda.device_count():
            raise OptionError(f"there is no {chosen}: torch sees {torch.cuda.device_count()} GPUs")
        torch.cuda.set_device(chosen)
    if int(os.environ.get("WORLD_SIZE", 1)) == 1:
        yield Team(chosen)
        return
    if started_here := not distributed.is_initialized():
        distributed.init_process_group("nccl" if kind == "cuda" else "gloo")
    try:
        yield Team(chosen, distributed.get_rank(), distributed.get_world_size())
    finally:
        if started_here:
            distributed.destroy_process_group()
