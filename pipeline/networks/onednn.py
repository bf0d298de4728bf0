"""The fused oneDNN operations that torch.compile would emit on a CPU. They are private, so each is tried before use."""

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor

PACKED_SIZES = 4  # for which a convolution keeps its weights at once

Geometry = tuple[Sequence[int], Sequence[int], Sequence[int], int]  # padding, stride, dilation and groups
FusedActivation = tuple[str, list[float]]  # its name and parameters


def serves(x: Tensor) -> bool:
    return x.is_cpu and _works(x.dtype)


class PackedWeights:
    """oneDNN lays a convolution's weights out for one size of input. With another, a call is ten times as slow."""

    def __init__(self) -> None:
        self._by_size: dict[torch.Size, Tensor] = {}

    def for_input(self, x: Tensor, pack: Callable[[], Tensor]) -> Tensor:
        packed = self._by_size.get(x.shape)
        if packed is None:
            if len(self._by_size) >= PACKED_SIZES:
                self._by_size.clear()
            packed = self._by_size[x.shape] = pack()
        return packed


def pack_convolution(weight: Tensor, geometry: Geometry, x: Tensor) -> Tensor:
    return torch.ops.mkldnn._reorder_convolution_weight(weight, *geometry, list(x.shape))


def convolution(
    x: Tensor, packed: Tensor, bias: Tensor | None, geometry: Geometry, activation: FusedActivation
) -> Tensor:
    """The only kernel that can use a float32 bias on 16-bit maps."""
    return torch.ops.mkldnn._convolution_pointwise(x, packed, bias, *geometry, *activation, "")


def add_convolution(
    added: Tensor, x: Tensor, packed: Tensor, bias: Tensor | None, geometry: Geometry, activation: FusedActivation
) -> Tensor:
    """The activation of the sum, which overwrites `added`."""
    fused = torch.ops.mkldnn._convolution_pointwise_.binary
    return fused(added, x, packed, bias, *geometry, "add", None, *activation, "")


def pack_linear(weight: Tensor, x: Tensor) -> Tensor:
    return torch.ops.mkldnn._reorder_linear_weight(weight, x.numel() // x.shape[-1])


def linear(x: Tensor, packed: Tensor, bias: Tensor | None, activation: str) -> Tensor:
    return torch.ops.mkldnn._linear_pointwise(x, packed, bias, activation, [], "none")


@functools.cache
def _works(dtype: torch.dtype) -> bool:
    """Whether this torch has them all for this number format, and they give what its public functions do."""
    if not torch.backends.mkldnn.is_available():
        return False
    values = torch.arange(-32, 32) % 5 - 2.0  # small whole numbers, whose sums any format holds exactly
    x = values.view(1, 4, 4, 4).contiguous(memory_format=torch.channels_last)
    matrix = values[:16].view(4, 4)
    bias = values[:4]
    kernel = matrix.view(4, 4, 1, 1)
    with torch.autocast("cpu", enabled=False):
        convolved = F.conv2d(x, kernel, bias)
        expected = [convolved.relu(), (convolved + x).relu(), F.linear(matrix, matrix, bias)]
        x, matrix, bias, kernel = (each.to(dtype) for each in (x, matrix, bias, kernel))
        geometry: Geometry = ([0, 0], [1, 1], [1, 1], 1)
        try:
            packed = pack_convolution(kernel, geometry, x)
            found = [
                convolution(x, packed, bias, geometry, ("relu", [])),
                add_convolution(x.clone(), x, packed, bias, geometry, ("relu", [])),
                linear(matrix, pack_linear(matrix, matrix), bias, "none"),
            ]
        except (AttributeError, RuntimeError, TypeError):  # it is gone, or takes other arguments
            return False
    return all(torch.equal(ours.float(), theirs) for ours, theirs in zip(found, expected, strict=True))


@dataclass(frozen=True)
class Int8Layer:
    packed: Tensor
    scales: Tensor  # what a step of each output's weights is worth
    bias: Tensor
    activation: str
    dtype: torch.dtype  # of the results

    @property
    def parameters(self) -> tuple[Tensor, ...]:
        zero_points = torch.zeros(len(self.scales), dtype=torch.long)
        return self.packed, self.scales, zero_points, self.bias


def pack_int8_convolution(weight: Tensor, scales: Tensor, geometry: Geometry, x: Tensor) -> Tensor:
    padding, stride, dilation, groups = geometry
    return torch.ops.onednn.qconv_prepack(weight, scales, 1.0, 0, stride, padding, dilation, groups, list(x.shape))


def int8_convolution(x: Tensor, step: float, layer: Int8Layer, geometry: Geometry) -> Tensor:
    """Of unsigned levels, each worth `step`."""
    padding, stride, dilation, groups = geometry
    result: tuple = (1.0, 0, layer.dtype, layer.activation, [], "")
    return torch.ops.onednn.qconv_pointwise(x, step, 0, *layer.parameters, stride, padding, dilation, groups, *result)


def pack_int8_linear(weight: Tensor) -> Tensor:
    return torch.ops.onednn.qlinear_prepack(weight, None)


def int8_linear(x: Tensor, step: float, layer: Int8Layer, added: Tensor | None = None) -> Tensor:
    """The same along the last axis. `added` joins the result before the activation, and is overwritten with it."""
    activation: tuple = (layer.activation, [], "")
    if added is None:
        return torch.ops.onednn.qlinear_pointwise(x, step, 0, *layer.parameters, 1.0, 0, layer.dtype, *activation)
    *weight, bias = layer.parameters
    summed = (1.0, 0, layer.dtype, 1.0, 0, "sum", 1.0)
    return torch.ops.onednn.qlinear_pointwise.binary(x, step, 0, *weight, added, bias, *summed, *activation)


@functools.cache
def has_int8() -> bool:
    """Without VNNI, or with a limit on oneDNN that forbids it, the sums of large products saturate."""
    weight = torch.full((16, 32, 3, 3), 127, dtype=torch.int8)
    x = torch.full((1, 32, 3, 3), 255, dtype=torch.uint8).contiguous(memory_format=torch.channels_last)
    geometry: Geometry = ([0, 0], [1, 1], [1, 1], 1)

    def layer(packed: Tensor) -> Int8Layer:
        return Int8Layer(packed, torch.ones(16), torch.zeros(16), "relu", torch.float32)

    try:
        if not any(map(torch.cpu.get_capabilities().get, ("avx512_vnni", "avx_vnni"))):
            return False
        convolution = layer(pack_int8_convolution(weight, torch.ones(16), geometry, x))
        linear = layer(pack_int8_linear(weight.flatten(1)))
        found = [
            int8_convolution(x, 1.0, convolution, geometry),
            int8_linear(x.flatten(1), 1.0, linear),
            int8_linear(x.flatten(1), 1.0, linear, added=torch.ones(1, 16)) - 1,
        ]
    except (AttributeError, RuntimeError, TypeError):
        return False
    return all((each == 255 * 127 * weight[0].numel()).all() for each in found)
