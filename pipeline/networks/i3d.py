"""Inception I3D (Carreira and Zisserman, 2017), up to its pooled 1024-wide feature."""

import functools

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from pipeline.networks.checkpoints import Checkpoint
from pipeline.networks.layers import Conv, MaxPool, joined_channels, same_padding

NORM_EPS = 1e-3
STAGES = (("3b", "3c"), ("4b", "4c", "4d", "4e", "4f"), ("5b", "5c"))
POOLS_BEFORE_STAGES = (((1, 3, 3), (1, 2, 2)), ((3, 3, 3), (2, 2, 2)), ((2, 2, 2), (2, 2, 2)))  # kernel, stride
# A block's units as hassony2's checkpoint names them, and as piergiaj's does.
BRANCHES = {
    "branch_0": "b0",
    "branch_1.0": "b1a",
    "branch_1.1": "b1b",
    "branch_2.0": "b2a",
    "branch_2.1": "b2b",
    "branch_3.1": "b3b",
}


class InceptionI3D(nn.Module):
    def __init__(self, checkpoint: Checkpoint, channels: int = 3) -> None:
        """The flow stream has two channels."""
        super().__init__()
        first_conv, _ = _unit_names(checkpoint, "conv3d_1a_7x7")
        checkpoint.take(f"{first_conv}.weight", 64, channels, 7, 7, 7)
        self.stem = Conv(*_unit(checkpoint, "conv3d_1a_7x7"), stride=2, padding=(0, 0, 0), activation="relu")
        layers: list[nn.Module] = [MaxPool((1, 3, 3), (1, 2, 2))]
        layers += [Conv(*_unit(checkpoint, name), activation="relu") for name in ("conv3d_2b_1x1", "conv3d_2c_3x3")]
        for pool, blocks in zip(POOLS_BEFORE_STAGES, STAGES, strict=True):
            layers += [MaxPool(*pool), *(Mixed(checkpoint, f"mixed_{block}") for block in blocks)]
        self.layers = nn.Sequential(*layers)

    def forward(self, clips: Tensor) -> Tensor:
        """(batch, frames, height, width, channels) in -1..1 to (batch, 1024)."""
        return self.maps(clips).mean((2, 3, 4), dtype=torch.float32)

    def maps(self, clips: Tensor) -> Tensor:
        """(batch, 1024, frames / 8, height / 32, width / 32)."""
        # The stem's padding is lopsided, so the convolution cannot do it.
        padding = [side for size in reversed(clips.shape[1:4]) for side in same_padding(size, 7, 2)]
        return self.layers(self.stem(F.pad(clips, [0, 0, *padding]).permute(0, 4, 1, 2, 3)))


class Mixed(nn.Module):
    """An Inception block. The three 1x1x1 units that read its input are one convolution."""

    def __init__(self, checkpoint: Checkpoint, name: str) -> None:
        super().__init__()
        weights, biases = zip(
            *(_unit(checkpoint, f"{name}.{branch}") for branch in ("branch_0", "branch_1.0", "branch_2.0")), strict=True
        )
        self.widths = [len(bias) for bias in biases]
        self.entry = Conv(torch.cat(weights), torch.cat(biases), activation="relu")
        self.wide, self.narrow, self.after_pool = (
            Conv(*_unit(checkpoint, f"{name}.{branch}"), activation="relu")
            for branch in ("branch_1.1", "branch_2.1", "branch_3.1")
        )
        self.pool = MaxPool((3, 3, 3), (1, 1, 1))

    def forward(self, x: Tensor) -> Tensor:
        direct, wide, narrow = self.entry(x).split(self.widths, dim=1)
        return joined_channels([direct, self.wide(wide), self.narrow(narrow), self.after_pool(self.pool(x))])


def _unit_names(checkpoint: Checkpoint, unit: str) -> tuple[str, str]:
    """The name of a unit's convolution and of its norm, in this checkpoint's layout."""
    if "Conv3d_1a_7x7.conv3d.weight" not in checkpoint.tensors:
        return f"{unit}.conv3d", f"{unit}.batch3d"
    unit = functools.reduce(lambda name, pair: name.replace(*pair), BRANCHES.items(), unit).capitalize()
    return f"{unit}.conv3d", f"{unit}.bn"


def _unit(checkpoint: Checkpoint, unit: str) -> tuple[Tensor, Tensor]:
    return checkpoint.folded(*_unit_names(checkpoint, unit), NORM_EPS)
