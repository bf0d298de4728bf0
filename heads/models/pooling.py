"""Adaptive average pooling for any sizes on any device. On Apple's MPS, torch's own needs sizes that divide."""

import torch
import torch.nn.functional as F
from torch import Tensor


def averaged_to(x: Tensor, length: int, axis: int) -> Tensor:
    """In float32, with `length` items along that axis."""
    shares = F.adaptive_avg_pool1d(torch.eye(x.shape[axis]), length)  # of each item in each mean; made on the CPU
    with torch.autocast(x.device.type, enabled=False):
        return (x.float().movedim(axis, -1) @ shares.to(x.device)).movedim(-1, axis)
