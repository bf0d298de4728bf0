"""The one way in which a network is lowered from float32 for `fast`: to 16 bits, and to int8 where a trial allows."""

import copy
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import TypeVar

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from pipeline.hardware.devices import autocast, pick_dtype
from pipeline.networks import onednn
from pipeline.networks.int8 import Int8Conv, gains_from_int8
from pipeline.networks.layers import Conv, rounded_along_taps
from pipeline.video.base import Size

Network = TypeVar("Network", bound=nn.Module)
KEPT_CONVOLUTIONS = (2, 3, 5, 8, 12)  # the first two stray on flat parts of real video, whatever the test picture says
LEAST_COSINE = 0.9995  # on the test picture, with a margin for the 0.999 that real video must keep
TEST_SIZE = (128, 128)


@dataclass(frozen=True)
class Formats:
    """Those that the hardware multiplies faster than float32."""

    dtype: torch.dtype = torch.float32
    has_int8: bool = False

    @classmethod
    def of(cls, device: torch.device, precision: str, allows_int8: bool = False) -> "Formats":
        """Boxes and pooled features keep their bounds in int8. Maps show the errors that pooling averages out."""
        has_int8 = allows_int8 and precision == "fast" and device.type == "cpu" and onednn.has_int8()
        return cls(pick_dtype(device, precision), has_int8)


@dataclass(frozen=True)
class Trial:
    """Early batch norms magnify small differences of large values, so the first convolutions may have to stay exact.

    With all of Inception-v3 in bfloat16, its maps have a cosine of only 0.992.
    """

    example: Tensor
    kept_convolutions: Sequence[int] = KEPT_CONVOLUTIONS  # tried in turn
    least_cosine: float = LEAST_COSINE
    pointwise_in_int8: bool = False  # 1x1 convolutions read a network's trunk, where rounding errors add up


@torch.no_grad()
def lowered(
    network: Network,
    device: torch.device,
    formats: Formats,
    trial: Trial | None = None,
    exact: Collection[nn.Module] = (),
) -> Network:
    """With a trial, the quickest form that stays close to float32 in it. Else all but `exact` gets 16 bits."""
    network.to(device)
    if not trial:
        _cast(network, formats.dtype, set(exact))
        _forget_packing(network)
        return network
    example = trial.example.to(device)  # a residual block overwrites its input
    expected = None
    for own, kept in _worth_trying(network, formats, trial):
        expected = _copy_of(network)(example.clone()) if expected is None else expected
        candidate = _lowered_copy(network, own, kept, trial.pointwise_in_int8)
        if _cosine(candidate(example.clone()), expected) >= trial.least_cosine:
            _forget_packing(candidate)
            return candidate
    return network


def _cast(module: nn.Module, dtype: torch.dtype, exact: set[nn.Module]) -> None:
    if exact.isdisjoint(module.modules()):
        module.to(dtype)
    elif module not in exact:
        for child in module.children():
            _cast(child, dtype, exact)


def _worth_trying(network: nn.Module, formats: Formats, trial: Trial) -> Iterator[tuple[Formats, int]]:
    counts = sorted({min(kept, len(_convolutions(network))) for kept in trial.kept_convolutions})
    if formats.has_int8:
        yield from ((formats, kept) for kept in counts)
    if formats.dtype != torch.float32:
        yield from ((Formats(formats.dtype), kept) for kept in counts)


def _lowered_copy(network: Network, formats: Formats, kept: int, pointwise_in_int8: bool) -> Network:
    """Our own convolutions are converted, but for their biases. A library's layers run under autocast."""
    network = _copy_of(network)
    for place, (name, conv) in enumerate(_convolutions(network).items()):
        if place < kept:
            conv.forward = partial(_in_float32, conv)
        elif isinstance(conv, Conv) and formats.has_int8 and gains_from_int8(conv, pointwise_in_int8):
            network.set_submodule(name, Int8Conv(conv, formats.dtype))
        elif isinstance(conv, Conv):
            conv.weight = rounded_along_taps(conv.weight, lambda values: values.to(formats.dtype))
    if list(network.parameters()):  # a `Conv` has only buffers
        network.forward = partial(_under_autocast, network, formats.dtype)
    return network


def _copy_of(network: Network) -> Network:
    """It shares the tensors, none of which is ever changed in place."""
    return copy.deepcopy(network, {id(each): each for each in [*network.parameters(), *network.buffers()]})


def _forget_packing(network: nn.Module) -> None:
    """Weights may have been packed for the test picture, and in another format."""
    for module in network.modules():
        if isinstance(module, Conv | Int8Conv):
            module.packed = onednn.PackedWeights()


def _convolutions(network: nn.Module) -> dict[str, nn.Module]:
    return {name: each for name, each in network.named_modules() if isinstance(each, Conv | nn.Conv2d | nn.Conv3d)}


def _in_float32(conv: nn.Module, x: Tensor, *others: Tensor, **named: Tensor) -> Tensor:
    with torch.autocast(x.device.type, enabled=False):
        return type(conv).forward(conv, x.float(), *others, **named)


def _under_autocast(network: nn.Module, dtype: torch.dtype, x: Tensor) -> Tensor:
    with autocast(x.device, dtype):
        return type(network).forward(network, x)


def _cosine(found: Tensor, expected: Tensor) -> float:
    return float(F.cosine_similarity(found.float().flatten(), expected.flatten(), dim=0))


def trial_picture(size: Size = TEST_SIZE) -> Tensor:
    """(1, RGB, height, width) noise that is strongest at the largest scales, as in photographs.

    Its low contrast makes it a hard case.
    """
    random = torch.Generator().manual_seed(0)
    layers = [(side, torch.randn(1, 3, side, side, generator=random)) for side in (4, 16, 64)]
    return sum((F.interpolate(noise, size, mode="bicubic") * 0.75 / side for side, noise in layers), torch.zeros(()))
