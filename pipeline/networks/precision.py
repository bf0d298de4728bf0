"""How much of another library's network can run in 16 bits, found by trying it on a test picture."""

import copy
from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from pipeline.devices import autocast
from pipeline.networks.layers import Conv
from pipeline.video.base import Size

KEPT_CONVOLUTIONS = (0, 1, 2, 3, 5, 8, 12)
LEAST_COSINE = 0.999
TEST_SIZE = (128, 128)


class Lowered(nn.Module):
    """A network in `dtype`, but for its first `kept` convolutions."""

    def __init__(self, network: nn.Module, dtype: torch.dtype, kept: int) -> None:
        super().__init__()
        self.network = copy.deepcopy(network)
        for conv in [each for each in self.network.modules() if isinstance(each, Conv)][kept:]:
            conv.to(dtype)
        self.library_dtype = dtype if list(network.parameters()) else torch.float32  # a `Conv` has only buffers

    def forward(self, frames: Tensor) -> Tensor:
        with autocast(frames.device, self.library_dtype):
            return self.network(frames)


@torch.no_grad()
def lowered(network: nn.Module, device: torch.device, dtype: torch.dtype, size: Size = TEST_SIZE) -> Lowered:
    """The quickest form that stays close to float32 on a test picture. It takes float32 frames.

    Early batch norms magnify small differences of large values. With all of Inception-v3 in bfloat16, its maps have
    a cosine of only 0.992.
    """
    network, picture = network.to(device), _test_picture(size).to(device)
    if dtype != torch.float32:
        expected = Lowered(network, torch.float32, 0)(picture)
        for kept in KEPT_CONVOLUTIONS if any(isinstance(each, Conv) for each in network.modules()) else (0,):
            if _is_close(Lowered(network, dtype, kept)(picture), expected):
                return Lowered(network, dtype, kept)  # a new one, since a `Conv` packs its weights for its first size
    return Lowered(network, torch.float32, 0)


@torch.no_grad()
def safe_dtype(
    embed: Callable[[Tensor], Tensor], frames: int, side: int, device: torch.device, dtype: torch.dtype
) -> torch.dtype:
    """For a model of (clips, frames, RGB, side, side): `dtype` if it stays close under autocast, else float32."""
    if dtype == torch.float32:
        return dtype
    clip = _test_picture((side, side)).to(device).repeat(1, frames, 1, 1, 1)
    with autocast(device, dtype):
        found = embed(clip)
    return dtype if _is_close(found, embed(clip)) else torch.float32


def _is_close(found: Tensor, expected: Tensor) -> bool:
    return bool(F.cosine_similarity(found.float().flatten(), expected.flatten(), dim=0) >= LEAST_COSINE)


def _test_picture(size: Size) -> Tensor:
    """Noise that is strongest at the largest scales, as in photographs. Its low contrast makes it a hard case."""
    random = torch.Generator().manual_seed(0)
    layers = [(side, torch.randn(1, 3, side, side, generator=random)) for side in (4, 16, 64)]
    return sum((F.interpolate(noise, size, mode="bicubic") * 0.75 / side for side, noise in layers), torch.zeros(()))
