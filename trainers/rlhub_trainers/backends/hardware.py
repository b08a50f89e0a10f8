"""What a run trains on, and the GPUs that it leaves to judges."""

import os
from dataclasses import dataclass
from functools import partial
from typing import Self

import torch

from rlhub import UsageError
from rlhub.scoring.process import Process
from rlhub.scoring.workers import Workers, usable_cores
from rlhub.settings import Recipe


@dataclass(frozen=True)
class Hardware:
    device: str
    """cpu or cuda."""
    dtype: torch.dtype
    """Of the arithmetic."""
    memory: int | None
    """Bytes for each rank, where that can be told."""
    nodes: int = 1
    ranks_per_node: int = 1

    @classmethod
    def here(cls, device: torch.device, dtype: torch.dtype, ranks: int = 1) -> Self:
        if device.type == "cuda":
            memory = torch.cuda.get_device_properties(device).total_memory
        else:
            memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") // ranks
        return cls(device.type, dtype, memory, 1, ranks)

    @property
    def ranks(self) -> int:
        return self.nodes * self.ranks_per_node

    @property
    def bf16(self) -> bool:
        return self.dtype == torch.bfloat16

    def __str__(self) -> str:
        count = f"{self.nodes} nodes x " * (self.nodes > 1) + f"{self.ranks_per_node} x " * (self.ranks > 1)
        return f"{count}{self.device}, {str(self.dtype).removeprefix('torch.')}"


def cpu_threads(recipe: Recipe, ranks: int = 1) -> int:
    return recipe.threads or max(1, min(torch.get_num_threads(), usable_cores()) // ranks)


def split_gpus(reserved: int) -> tuple[list[str], list[str]]:
    """This machine's GPUs, named as CUDA_VISIBLE_DEVICES names them: those to train on, and the reserved last ones."""
    count = torch.cuda.device_count()
    if reserved > count:
        raise UsageError(f"reserve_gpus is {reserved}, but this machine has {count} GPUs; lower it")
    listed = os.environ.get("CUDA_VISIBLE_DEVICES")
    names = listed.split(",")[:count] if listed else [str(index) for index in range(count)]
    return names[: count - reserved], names[count - reserved :]


def reserve_here(workers: Workers, reserved: int) -> None:
    """Scoring processes then see only the reserved GPUs."""
    if reserved:
        start = partial(Process, {"CUDA_VISIBLE_DEVICES": ",".join(split_gpus(reserved)[1])})
        workers.relocate(workers.size, lambda slot: start())
