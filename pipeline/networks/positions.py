"""Where on a grid a cell is."""

import math

import torch
from torch import Tensor


def position_encoding(height: int, width: int, channels: int) -> Tensor:
    """DETR's sines of each cell's row and then its column: (height * width, channels)."""
    index = torch.arange(channels // 2)

    def along(cells: int) -> Tensor:
        angles = (
            torch.arange(1, cells + 1)[:, None] * (2 * math.pi / (cells + 1e-6)) / 1e4 ** (index // 2 * 2 / len(index))
        )
        return torch.where(index % 2 == 0, angles.sin(), angles.cos())

    return torch.cat([along(height).repeat_interleave(width, dim=0), along(width).repeat(height, 1)], dim=1)
