"""Convolutions in 8-bit integers, which a CPU with VNNI multiplies twice as fast as bfloat16.

Each clip's input is scaled by its own largest value. So nothing is calibrated, nothing is clipped, and no result
depends on the batch. Outputs stay in floating point.
"""

import math
from functools import partial

import cv2
import torch
from torch import Tensor, nn

from pipeline.networks import onednn
from pipeline.networks.layers import Conv, bits_of, fold_rows, rounded_along_taps

LARGEST_WEIGHT, LARGEST_LEVEL = 127, 255
FEWEST_PRODUCTS = 200  # for one input value; with fewer, scaling it costs about what int8 saves
PIECE = 2**17  # values that fit a core's L2 cache as float32


def gains_from_int8(conv: Conv, also_pointwise: bool) -> bool:
    outputs, _, *kernel = conv.weight.shape
    if math.prod(kernel) == 1 and not also_pointwise:
        return False
    taps_per_input = max(1, math.prod(kernel) / math.prod(conv.stride))
    return outputs * taps_per_input >= FEWEST_PRODUCTS


class Int8Conv(nn.Module):
    """It reads what a ReLU gave, or as a stem (pixel - 127.5) / 128."""

    def __init__(self, conv: Conv, dtype: torch.dtype) -> None:
        """`conv` is in float32, and `dtype` is that of the results."""
        super().__init__()
        self.dtype = dtype
        self.activation = conv.activation
        self.folded = conv.folded
        self.stride = conv.stride
        self.geometry = (conv.padding, conv.stride, [1] * len(conv.stride), 1)
        is_pointwise = conv.weight[0, 0].numel() == 1
        weight = conv.weight
        self.scales = weight.flatten(1).abs().amax(dim=1).clamp(min=1e-12) / LARGEST_WEIGHT
        self.weight = rounded_along_taps(weight / self.scales.view(-1, *[1] * (weight.dim() - 1)), _whole)
        self.bias = torch.zeros(len(weight)) if conv.bias is None else conv.bias.float()
        if conv.folded:  # it multiplies the pixels themselves
            self.bias = self.bias - 127.5 / 128 * self.scales * self.weight.flatten(1).sum(dim=1)
        self.packed = onednn.PackedWeights()
        self._matrix = onednn.pack_int8_linear(self.weight.flatten(1)) if is_pointwise else None

    def forward(self, x: Tensor, added: Tensor | None = None) -> Tensor:
        """As that of `Conv`. Only a pointwise one takes `added`."""
        if self._matrix is not None:
            own_added = [None] * len(x) if added is None else added.split(1)
            results = [self._multiplied(self._matrix, *each) for each in zip(x.split(1), own_added, strict=True)]
        else:
            results = [self._convolved(each) for each in x.split(1)]
        return results[0] if len(results) == 1 else torch.cat(results)

    def _multiplied(self, matrix: Tensor, x: Tensor, added: Tensor | None) -> Tensor:
        """As a matrix product. For some sizes oneDNN's convolution would pack its weights again on every call."""
        strided = (slice(None), slice(None), *(slice(None, None, each) for each in self.stride))
        levels, step = _levels(x[strided])
        if added is not None:
            added = added.movedim(1, -1).to(self.dtype).contiguous()
        layer = onednn.Int8Layer(matrix, self.scales, self.bias, self.activation, self.dtype)
        return onednn.int8_linear(levels.movedim(1, -1), step, layer, added).movedim(-1, 1)

    def _convolved(self, x: Tensor) -> Tensor:
        if self.folded:
            step = 1 / 128
            levels = fold_rows(_bytes(x, 1 / step, 127.5), *self.folded)
        else:
            levels, step = _levels(x)
        fused = self.activation if x.dim() == 4 else "none"  # oneDNN's 3-D kernel takes no ReLU
        pack = partial(onednn.pack_int8_convolution, self.weight, self.scales, self.geometry, levels)
        layer = onednn.Int8Layer(self.packed.for_input(levels, pack), self.scales, self.bias, fused, self.dtype)
        result = onednn.int8_convolution(levels, step, layer, self.geometry)
        if fused != self.activation:
            bits_of(result).relu_()
        return result


def _whole(values: Tensor) -> Tensor:
    return values.round().clamp(-LARGEST_WEIGHT, LARGEST_WEIGHT).to(torch.int8)


def _levels(x: Tensor) -> tuple[Tensor, float]:
    """Whole numbers from 0 to 255, and what a step of them is worth."""
    x = x.movedim(1, -1).contiguous().movedim(-1, 1)
    largest = float(bits_of(x).amax().view(x.dtype))
    step = max(largest, 1e-20) / LARGEST_LEVEL
    return _bytes(x, 1 / step), step


def _bytes(x: Tensor, factor: float, shift: float = 0) -> Tensor:
    """Channels-last, and rounded. OpenCV does in one pass over the values what takes torch four."""
    cells = x.movedim(1, -1)
    levels = torch.empty(cells.shape, dtype=torch.uint8)
    for values, out in zip(cells.reshape(1, -1).split(PIECE, 1), levels.view(1, -1).split(PIECE, 1), strict=True):
        cv2.convertScaleAbs(values.float().numpy(), out.numpy(), factor, shift)
    return levels.movedim(-1, 1)
