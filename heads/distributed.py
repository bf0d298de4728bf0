"""Training under torchrun. Every process prepares the same model, and only the first validates and writes."""

import datetime
import os
from collections.abc import Callable, Sequence
from typing import TypeVar

import torch
import torch.distributed as dist

from pipeline.hardware.devices import pick_device

T = TypeVar("T")
PATIENCE = datetime.timedelta(hours=12)  # the others wait while the first scores the run and writes its report


def join(device: str | None) -> str | None:
    """If torchrun started this process, join the others. Returns the device that is this one's."""
    if not dist.is_available() or not dist.is_torchelastic_launched() or int(os.environ["WORLD_SIZE"]) == 1:
        return device
    on_gpu = pick_device(device).type == "cuda"
    if on_gpu:
        device = f"cuda:{os.environ['LOCAL_RANK']}"
        torch.cuda.set_device(pick_device(device))
    if not dist.is_initialized():
        dist.init_process_group("nccl" if on_gpu else "gloo", timeout=PATIENCE)
    return device


def leave() -> None:
    if processes() > 1:
        dist.destroy_process_group()


def processes() -> int:
    return dist.get_world_size() if dist.is_available() and dist.is_initialized() else 1


def rank() -> int:
    return dist.get_rank() if processes() > 1 else 0


def on_first(work: Callable[[], T]) -> T:
    """Only the first process does it, and all get its result."""
    results = [None if rank() else work()]
    if processes() > 1:
        dist.broadcast_object_list(results)
    return results[0]  # type: ignore[return-value]


def own_share(videos: Sequence[int]) -> list[int]:
    """Of a batch. A process that gets none has to go through the motions, and repeats the first."""
    return list(videos[rank() :: processes()] or videos[:1])


def summed(value: torch.Tensor) -> torch.Tensor:
    if processes() > 1:
        value = value.clone()
        dist.all_reduce(value)
    return value


def of_the_others(own: torch.Tensor) -> list[torch.Tensor]:
    """Each other process's tensor, without gradients. Their lengths may differ."""
    if processes() == 1:
        return []
    gathered = [own] * processes()
    dist.all_gather_object(gathered, own.detach().cpu())
    return [each.to(own.device) for place, each in enumerate(gathered) if place != rank()]
