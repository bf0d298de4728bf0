"""Convolutions in 8-bit integers, which a CPU with VNNI multiplies twice as fast as bfloat16.

Each clip's input is scaled by its own largest value. So nothing is calibrated, nothing is clipped, and no result
depends on the batch. Outputs stay in floating point.
"""

import torch
from torch import Tensor, nn

from pipeline.networks import onednn
from pipeline.networks.layers import Conv, bits_of, fold_rows, rounded_along_taps

LARGEST_WEIGHT, LARGEST_LEVEL = 127, 255
FEWEST_PRODUCTS = 1000  # for one output; with fewer, scaling the input costs what int8 saves


def gains_from_int8(conv: Conv) -> bool:
    """Not a 1x1 convolution: those read a network's trunk, where rounding errors add up."""
    return conv.weight[0, 0].numel() > 1 and conv.weight[0].numel() >= FEWEST_PRODUCTS


class Int8Conv(nn.Module):
    """For a convolution with a ReLU. It reads the outputs of others, or as a stem (pixel - 127.5) / 128."""

    def __init__(self, conv: Conv, dtype: torch.dtype) -> None:
        """`conv` is in float32, and `dtype` is that of the results."""
        super().__init__()
        self.dtype = dtype
        self.layout = conv.layout
        self.folded = conv.folded
        self.geometry = (conv.padding, conv.stride, [1] * len(conv.stride), 1)
        weight = conv.weight
        self.scales = weight.flatten(1).abs().amax(dim=1).clamp(min=1e-12) / LARGEST_WEIGHT
        self.weight = rounded_along_taps(weight / self.scales.view(-1, *[1] * (weight.dim() - 1)), _whole)
        self.bias = torch.zeros(len(weight)) if conv.bias is None else conv.bias.float()
        if conv.folded:  # it multiplies the pixels themselves
            self.bias = self.bias - 127.5 / 128 * self.scales * self.weight.flatten(1).sum(dim=1)
        self.prepared: Tensor | None = None

    def forward(self, x: Tensor) -> Tensor:
        results = [self._convolved(*self._levels(each)) for each in x.split(1)]
        result = results[0] if len(results) == 1 else torch.cat(results)
        bits_of(result).relu_()
        return result

    def _levels(self, x: Tensor) -> tuple[Tensor, float]:
        """Whole numbers from 0 to 255, and what a step of them is worth."""
        x = x.to(torch.float32, memory_format=self.layout, copy=True)
        if self.folded:
            return fold_rows(_bytes(x.mul_(128).add_(128)), *self.folded), 1 / 128
        step = max(float(x.amax()), 1e-20) / LARGEST_LEVEL
        return _bytes(x.mul_(1 / step).add_(0.5)), step

    def _convolved(self, levels: Tensor, step: float) -> Tensor:
        if self.prepared is None:
            self.prepared = onednn.pack_int8_convolution(self.weight, self.scales, self.geometry, levels)
        return onednn.int8_convolution(levels, step, self.prepared, self.scales, self.bias, self.geometry, self.dtype)


def _whole(values: Tensor) -> Tensor:
    return values.round().clamp(-LARGEST_WEIGHT, LARGEST_WEIGHT).to(torch.int8)


def _bytes(values: Tensor) -> Tensor:
    """Rounded down. torch has vector code for each of these two steps, but not for both at once."""
    return values.to(torch.int32).to(torch.uint8)
