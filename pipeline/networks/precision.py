"""How much of another library's network can run in 16 bits, found by trying it on a test picture."""

import copy
from collections.abc import Callable
from functools import partial

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from pipeline.hardware.devices import autocast
from pipeline.networks.layers import Conv
from pipeline.video.base import Size

KEPT_CONVOLUTIONS = (2, 3, 5, 8, 12)  # the first two stray on flat parts of real video, whatever the test picture says
LEAST_COSINE = 0.9995  # on the test picture, with a margin for the 0.999 that real video must keep
TEST_SIZE = (128, 128)


@torch.no_grad()
def lowered(network: nn.Module, device: torch.device, dtype: torch.dtype, size: Size = TEST_SIZE) -> nn.Module:
    """The quickest form that stays close to float32 on a test picture. It takes float32 frames.

    Early batch norms magnify small differences of large values. With all of Inception-v3 in bfloat16, its maps have
    a cosine of only 0.992.
    """
    network.to(device)
    if dtype != torch.float32:
        picture = _test_picture(size).to(device)
        expected = copy.deepcopy(network)(picture)  # only copies see it: a `Conv` packs its weights for its first size
        for kept in _worth_trying(network):
            if _is_close(_lowered_copy(network, dtype, kept)(picture), expected):
                return _lowered_copy(network, dtype, kept)
    return network


@torch.no_grad()
def safe_dtype(
    network: nn.Module,
    embed: Callable[[Tensor], Tensor],
    frames: int,
    side: int,
    device: torch.device,
    dtype: torch.dtype,
) -> torch.dtype:
    """`dtype` if `embed` stays close under autocast once the network's first convolutions are exempt, else float32."""
    if dtype == torch.float32:
        return dtype
    clip = _test_picture((side, side)).to(device).repeat(1, frames, 1, 1, 1)
    expected = embed(clip)
    for kept in _worth_trying(network):
        _exempt_from_autocast(_convolutions(network)[:kept])
        with autocast(device, dtype):
            found = embed(clip)
        if _is_close(found, expected):
            return dtype
    return torch.float32


def _lowered_copy(network: nn.Module, dtype: torch.dtype, kept: int) -> nn.Module:
    """In `dtype`, but for its first `kept` convolutions and the others' biases."""
    network = copy.deepcopy(network)
    convolutions = _convolutions(network)
    _exempt_from_autocast(convolutions[:kept])
    for conv in convolutions[kept:]:
        if isinstance(conv, Conv):
            conv.weight = _rounded(conv.weight, dtype)
    return _UnderAutocast(network, dtype) if list(network.parameters()) else network  # a `Conv` has only buffers


class _UnderAutocast(nn.Module):
    def __init__(self, network: nn.Module, dtype: torch.dtype) -> None:
        super().__init__()
        self.network = network
        self.dtype = dtype

    def forward(self, frames: Tensor) -> Tensor:
        with autocast(frames.device, self.dtype):
            return self.network(frames)


def _convolutions(network: nn.Module) -> list[nn.Module]:
    return [each for each in network.modules() if isinstance(each, Conv | nn.Conv2d | nn.Conv3d)]


def _worth_trying(network: nn.Module) -> list[int]:
    return sorted({min(kept, len(_convolutions(network))) for kept in KEPT_CONVOLUTIONS})


def _exempt_from_autocast(convolutions: list[nn.Module]) -> None:
    def in_float32(conv: nn.Module, x: Tensor, *others: Tensor, **named: Tensor) -> Tensor:
        with torch.autocast(x.device.type, enabled=False):
            return type(conv).forward(conv, x.float(), *others, **named)

    for conv in convolutions:
        conv.forward = partial(in_float32, conv)


def _rounded(weight: Tensor, dtype: torch.dtype) -> Tensor:
    """Each tap of a kernel hands its rounding error to the next, so that flat areas keep their response."""
    taps = []
    error = torch.zeros(())
    for tap in weight.flatten(2).unbind(-1):
        wanted = tap + error
        taps.append(wanted.to(dtype))
        error = wanted - taps[-1]
    return torch.stack(taps, -1).view(weight.shape)


def _is_close(found: Tensor, expected: Tensor) -> bool:
    return bool(F.cosine_similarity(found.float().flatten(), expected.flatten(), dim=0) >= LEAST_COSINE)


def _test_picture(size: Size) -> Tensor:
    """Noise that is strongest at the largest scales, as in photographs. Its low contrast makes it a hard case."""
    random = torch.Generator().manual_seed(0)
    layers = [(side, torch.randn(1, 3, side, side, generator=random)) for side in (4, 16, 64)]
    return sum((F.interpolate(noise, size, mode="bicubic") * 0.75 / side for side, noise in layers), torch.zeros(()))
