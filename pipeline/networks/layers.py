"""Inference-only building blocks. The choice of kernel for each device is made here, and not in the networks."""

from collections.abc import Callable, Sequence
from typing import Any, Literal

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from pipeline.hardware.devices import to_device
from pipeline.networks import onednn

IMAGENET_MEAN = (0.485, 0.456, 0.406)
IMAGENET_STD = (0.229, 0.224, 0.225)
LEAKY_SLOPE = 0.1

Activation = Literal["none", "relu", "leaky_relu", "gelu"]
ACTIVATIONS: dict[Activation, Callable[[Tensor], Tensor]] = {
    "none": lambda x: x,
    "relu": F.relu_,
    "leaky_relu": lambda x: F.leaky_relu_(x, LEAKY_SLOPE),
    "gelu": F.gelu,
}


class Conv(nn.Module):
    """A 2-D or 3-D convolution with its activation, on channels-last tensors.

    On a CPU with oneDNN the weights are packed once, not on every call, and the activation is fused.
    """

    weight: Tensor
    bias: Tensor | None

    def __init__(
        self,
        weight: Tensor,
        bias: Tensor | None,
        stride: int | Sequence[int] = 1,
        padding: Sequence[int] | None = None,
        activation: Activation = "none",
    ) -> None:
        super().__init__()
        axes = weight.dim() - 2
        self.layout = torch.channels_last_3d if axes == 3 else torch.channels_last
        self.stride = [stride] * axes if isinstance(stride, int) else list(stride)
        self.padding = [size // 2 for size in weight.shape[2:]] if padding is None else list(padding)
        self.folded: tuple[int, int, int] | None = None  # the kernel's width, stride and padding along a row
        if weight.shape[1] == 3 and weight.shape[-1] == 7:
            self.folded = (7, self.stride[-1], self.padding[-1])
            self.stride[-1] = 1
            self.padding[-1] = 0
            weight = F.pad(weight.movedim(1, -1).flatten(-2), (0, 1)).movedim(-1, 1)[..., None]
        self.register_buffer("weight", weight.detach().contiguous(memory_format=self.layout))
        self.register_buffer("bias", None if bias is None else bias.detach())
        self.activation = activation
        self.packed = onednn.PackedWeights()

    def forward(self, x: Tensor, added: Tensor | None = None) -> Tensor:
        """`added` joins the result before the activation, and may be overwritten with it."""
        x = x.to(self.weight.dtype).contiguous(memory_format=self.layout)
        x = fold_rows(x, *self.folded) if self.folded else x
        if onednn.serves(x):
            geometry = (self.padding, self.stride, [1] * len(self.stride), 1)
            weight = self.packed.for_input(x, lambda: onednn.pack_convolution(self.weight, geometry, x))
            activation = (self.activation, [LEAKY_SLOPE] if self.activation == "leaky_relu" else [])
            if added is None:
                return onednn.convolution(x, weight, self.bias, geometry, activation)
            added = added.to(x.dtype).contiguous(memory_format=self.layout)
            return onednn.add_convolution(added, x, weight, self._bias_like(x), geometry, activation)
        x = (F.conv3d if x.dim() == 5 else F.conv2d)(x, self.weight, self._bias_like(x), self.stride, self.padding)
        return ACTIVATIONS[self.activation](x if added is None else x.add_(added))

    def _bias_like(self, x: Tensor) -> Tensor | None:
        return None if self.bias is None else self.bias.to(x.dtype)


class ResidualBlock(nn.Module):
    """A ResNet's, with each ReLU and the sum done by the convolution before it."""

    def __init__(self, convs: list[Conv], shortcut: nn.Module | None) -> None:
        super().__init__()
        for conv in convs:
            conv.activation = "relu"
        self.first = nn.Sequential(*convs[:-1])
        self.last = convs[-1]
        self.shortcut = shortcut or nn.Identity()

    def forward(self, x: Tensor) -> Tensor:
        return self.last(self.first(x), added=self.shortcut(x))


def fold_rows(x: Tensor, taps: int, stride: int, padding: int) -> Tensor:
    """The pixels under a row of the kernel become one pixel's channels, and one more makes their number even.

    Three channels alone leave most of each vector instruction idle.
    """
    rows = F.pad(x.movedim(1, -1).flatten(-2), (3 * padding, 3 * padding + 1))
    return rows.unfold(-1, 3 * taps + 1, 3 * stride).contiguous().movedim(-1, 1)


class Linear(nn.Module):
    """A linear layer with its activation, packed and fused on a CPU as `Conv` is."""

    weight: Tensor
    bias: Tensor | None

    def __init__(self, weight: Tensor, bias: Tensor | None, activation: Activation = "none") -> None:
        super().__init__()
        self.register_buffer("weight", weight.detach().contiguous())
        self.register_buffer("bias", None if bias is None else bias.detach())
        self.activation = activation
        self._prepared: Tensor | None = None

    def forward(self, x: Tensor) -> Tensor:
        x = x.to(self.weight.dtype)
        if not onednn.serves(x):
            return ACTIVATIONS[self.activation](F.linear(x, self.weight, self.bias))
        if self._prepared is None:
            self._prepared = onednn.pack_linear(self.weight, x)
        return onednn.linear(x, self._prepared, self.bias, self.activation)


class MaxPool(nn.Module):
    """Max pooling of non-negative maps, one axis at a time, without copying for the padding.

    `padding` is that of torch, and at most 1. Without it, the padding is TensorFlow's "same".
    """

    def __init__(self, kernel: Sequence[int], stride: Sequence[int], padding: int | None = None) -> None:
        super().__init__()
        self.kernel = kernel
        self.stride = stride
        self.padding = padding

    def forward(self, x: Tensor) -> Tensor:
        bits = bits_of(x.movedim(1, -1))
        for axis, (kernel, stride) in enumerate(zip(self.kernel, self.stride, strict=True), start=1):
            if kernel == 1:
                continue
            along = bits.movedim(axis, 0)
            before, after = same_padding(len(along), kernel, stride) if self.padding is None else [self.padding] * 2
            windows = (before + len(along) + after - kernel) // stride + 1
            centres = along[::stride][:windows]
            pooled = centres.movedim(0, axis).clone(memory_format=torch.contiguous_format).movedim(axis, 0)
            for offset in set(range(-before, kernel - before)) - {0}:
                skipped = int(offset < 0)  # the first window's tap lies in the padding
                taps = along[offset + skipped * stride :: stride][: len(pooled) - skipped]
                covered = pooled[skipped : skipped + len(taps)]
                torch.maximum(covered, taps, out=covered)
            bits = pooled.movedim(0, axis)
        return bits.view(x.dtype).movedim(-1, 1)


def joined_channels(maps: Sequence[Tensor]) -> Tensor:
    """The result is channels-last, even where a part is a slice of other maps."""
    return torch.cat([each.movedim(1, -1) for each in maps], dim=-1).movedim(-1, 1)


def bits_of(x: Tensor) -> Tensor:
    """Non-negative floats sort as their bit patterns do, and integers compare several times faster."""
    return x.view(torch.int16 if x.element_size() == 2 else torch.int32)


def rounded_along_taps(weight: Tensor, rounded: Callable[[Tensor], Tensor]) -> Tensor:
    """Each tap of a kernel hands its rounding error to the next, so that flat areas keep their response."""
    taps = []
    error = torch.zeros(())
    for tap in weight.flatten(2).movedim(-1, 0).contiguous():
        wanted = tap + error
        taps.append(rounded(wanted))
        error = wanted - taps[-1]
    return torch.empty_like(weight, dtype=taps[0].dtype).copy_(torch.stack(taps, -1).view(weight.shape))


def same_padding(size: int, kernel: int, stride: int) -> tuple[int, int]:
    total = max(kernel - (size % stride or stride), 0)
    return total // 2, total - total // 2


def fold_norm(
    weight: Tensor, scale: Tensor, shift: Tensor, mean: Tensor, variance: Tensor, eps: float
) -> tuple[Tensor, Tensor]:
    """Weight and bias of one convolution that equals a bias-free one followed by batch norm."""
    gain = scale / (variance + eps).sqrt()
    return weight * gain.view(-1, *[1] * (weight.dim() - 1)), shift - mean * gain


def fold_norms(network: nn.Module, example: Tensor) -> None:
    """In a library's network, merge each batch norm into the convolution whose output it is given."""
    convolved: dict[int, tuple[nn.Conv2d, Tensor]] = {}
    pairs: dict[nn.Conv2d, nn.Module] = {}

    def note(module: nn.Module, inputs: tuple, output: Tensor) -> None:
        if type(module) is nn.Conv2d:
            convolved[id(output)] = (module, output)  # holding the output keeps its id from being reused
        elif inputs and id(inputs[0]) in convolved:
            pairs[convolved[id(inputs[0])][0]] = module

    watched = [each for each in network.modules() if type(each) is nn.Conv2d or _is_batch_norm(each)]
    hooks = [module.register_forward_hook(note) for module in watched]
    with torch.no_grad():
        network(example)
    for hook in hooks:
        hook.remove()

    names = {module: name for name, module in network.named_modules()}
    for conv, norm in pairs.items():
        if not is_plain(conv):
            continue
        scale, shift, mean, variance = (
            getattr(norm, name) for name in ("weight", "bias", "running_mean", "running_var")
        )
        mean = mean if conv.bias is None else mean - conv.bias
        weight, bias = fold_norm(conv.weight, scale, shift, mean, variance, getattr(norm, "eps", 1e-5))
        network.set_submodule(names[conv], Conv(weight, bias, conv.stride, conv.padding))  # type: ignore[arg-type]
        network.set_submodule(names[norm], getattr(norm, "act", nn.Identity()))  # timm's norms carry the activation


def is_plain(conv: nn.Conv2d) -> bool:
    """Whether `Conv` can stand in for it."""
    return (conv.groups, conv.dilation, conv.padding_mode) == (1, (1, 1), "zeros") and not isinstance(conv.padding, str)


def _is_batch_norm(module: nn.Module) -> bool:
    return "BatchNorm" in type(module).__name__ and getattr(module, "weight", None) is not None


def flow_at_any_size(network: Any, pairs: Tensor) -> Tensor:
    """Run a flow network on (batch, 2, height, width, RGB) frames, resized to its `fitted_size` and back."""
    pairs = pairs.movedim(-1, 2).to(torch.float32, memory_format=torch.contiguous_format)
    size = list(pairs.shape[3:])
    if (fitted := network.fitted_size(size)) == size:
        return network(pairs)
    resized = F.interpolate(pairs.flatten(0, 1), fitted, mode="bilinear").unflatten(0, (-1, 2))
    flow = F.interpolate(network(resized), size, mode="bilinear")
    return flow * flow.new_tensor([size[1] / fitted[1], size[0] / fitted[0]]).view(2, 1, 1)


class Normalise(nn.Module):
    """uint8 RGB with the colours last, to (x / 255 - mean) / std in the network's number format."""

    def __init__(
        self, mean: Sequence[float], std: Sequence[float], device: torch.device, dtype: torch.dtype = torch.float32
    ) -> None:
        super().__init__()
        self.scale = 1 / (255 * torch.tensor(std, device=device))
        self.shift = -torch.tensor(mean, device=device) / torch.tensor(std, device=device)
        self.dtype = dtype

    def forward(self, frames: np.ndarray) -> Tensor:
        pixels = to_device(frames, self.scale.device)
        width = pixels.shape[-2]  # whole image rows vectorise; triples do not
        rows = pixels.flatten(-2).float().mul_(self.scale.repeat(width)).add_(self.shift.repeat(width))
        return rows.to(self.dtype).view(pixels.shape)
