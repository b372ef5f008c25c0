"""Coordination of the processes that torchrun starts. Without torchrun there is one, of rank 0."""

import contextlib
import os
from collections.abc import Iterator

import torch
from torch import distributed


def get_world_size() -> int:
    """Return the number of training processes."""
    return int(os.environ.get("WORLD_SIZE", 1)) if distributed.is_torchelastic_launched() else 1


def get_rank() -> int:
    """Return this process's index among the training processes."""
    return int(os.environ.get("RANK", 0)) if get_world_size() > 1 else 0


@contextlib.contextmanager
def join_process_group(device: torch.device) -> Iterator[None]:
    """Join the other processes, if any, with the backend that suits `device`."""
    if get_world_size() == 1:
        yield
        return
    distributed.init_process_group("nccl" if device.type == "cuda" else "gloo")
    try:
        yield
    finally:
        distributed.destroy_process_group()


def broadcast_integer(value: int, device: torch.device) -> int:
    """Block until every process calls this, and return the `value` that rank 0 passed."""
    if get_world_size() == 1:
        return value
    tensor = torch.tensor(value if get_rank() == 0 else 0, device=device)
    distributed.all_reduce(tensor)
    return int(tensor)
