"""Inception-v3 (Szegedy et al., 2016) up to Mixed_6e, with the tensor names of timm and torchvision."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from pipeline.networks.checkpoints import Checkpoint
from pipeline.networks.layers import Conv, MaxPool, joined_channels

NORM_EPS = 1e-3
UNPADDED = (0, 0)
# Each branch's name and its number of units. A last one, after an average pool, is common to all of these blocks.
FINE_BRANCHES = {"branch5x5": 2, "branch3x3dbl": 3}
COARSE_BRANCHES = {"branch7x7": 3, "branch7x7dbl": 5}


class Inception(nn.Module):
    """For a 224 x 224 frame, `to_fine` gives 288 x 25 x 25 maps, and from those `to_coarse` gives 768 x 12 x 12."""

    def __init__(self, checkpoint: Checkpoint) -> None:
        super().__init__()
        checkpoint.take("Conv2d_1a_3x3.conv.weight", 32, 3, 3, 3)
        self.to_fine = nn.Sequential(
            _unit(checkpoint, "Conv2d_1a_3x3", stride=2, padding=UNPADDED),
            _unit(checkpoint, "Conv2d_2a_3x3", padding=UNPADDED),
            _unit(checkpoint, "Conv2d_2b_3x3"),
            _halving_pool(),
            _unit(checkpoint, "Conv2d_3b_1x1"),
            _unit(checkpoint, "Conv2d_4a_3x3", padding=UNPADDED),
            _halving_pool(),
            *(Mixed(checkpoint, f"Mixed_5{letter}", FINE_BRANCHES) for letter in "bcd"),
        )
        self.to_coarse = nn.Sequential(
            Reduction(checkpoint, "Mixed_6a"),
            *(Mixed(checkpoint, f"Mixed_6{letter}", COARSE_BRANCHES) for letter in "bcde"),
        )

    def forward(self, frames: Tensor) -> Tensor:
        return self.to_coarse(self.to_fine(frames))


class Mixed(nn.Module):
    """The 1x1 units that read a block's input are one convolution, the pooled branch's too.

    That branch is then pooled after its convolution, which gives the same from a quarter of the channels.
    """

    pooled_bias: Tensor

    def __init__(self, checkpoint: Checkpoint, name: str, branches: dict[str, int]) -> None:
        super().__init__()
        entries = ["branch1x1", *(f"{branch}_1" for branch in branches), "branch_pool"]
        weights, biases = zip(*(_folded(checkpoint, f"{name}.{each}") for each in entries), strict=True)
        self.widths = [len(bias) for bias in biases]
        self.entry = Conv(torch.cat(weights), torch.cat([*biases[:-1], torch.zeros_like(biases[-1])]))
        self.register_buffer("pooled_bias", biases[-1][:, None, None])
        self.branches = nn.ModuleList(
            nn.Sequential(*(_unit(checkpoint, f"{name}.{branch}_{number}") for number in range(2, units + 1)))
            for branch, units in branches.items()
        )

    def forward(self, x: Tensor) -> Tensor:
        direct, *starts, unpooled = self.entry(x).split(self.widths, dim=1)
        deep = [branch(start.relu()) for branch, start in zip(self.branches, starts, strict=True)]
        pooled = F.avg_pool2d(unpooled.float(), 3, stride=1, padding=1) + self.pooled_bias
        return joined_channels([direct.relu(), *deep, pooled.relu_().to(direct.dtype)])


class Reduction(nn.Module):
    """The block that halves the maps."""

    def __init__(self, checkpoint: Checkpoint, name: str) -> None:
        super().__init__()
        self.shallow = _unit(checkpoint, f"{name}.branch3x3", stride=2, padding=UNPADDED)
        self.deep = nn.Sequential(
            _unit(checkpoint, f"{name}.branch3x3dbl_1"),
            _unit(checkpoint, f"{name}.branch3x3dbl_2"),
            _unit(checkpoint, f"{name}.branch3x3dbl_3", stride=2, padding=UNPADDED),
        )
        self.pool = _halving_pool()

    def forward(self, x: Tensor) -> Tensor:
        return joined_channels([self.shallow(x), self.deep(x), self.pool(x)])


def _halving_pool() -> MaxPool:
    return MaxPool((3, 3), (2, 2), padding=0)


def _unit(checkpoint: Checkpoint, name: str, stride: int = 1, padding: tuple[int, int] | None = None) -> Conv:
    return Conv(*_folded(checkpoint, name), stride, padding, "relu")


def _folded(checkpoint: Checkpoint, name: str) -> tuple[Tensor, Tensor]:
    return checkpoint.folded(f"{name}.conv", f"{name}.bn", NORM_EPS)
