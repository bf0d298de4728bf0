"""I3D as it is usually run: float32, eager, separate norms, explicit padding, and decoding inline."""

import itertools
from collections import deque
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from pipeline.networks.i3d import BRANCHES, POOLS_BEFORE_STAGES, STAGES

MIXED_WIDTHS = [  # of each block's units, in the order of `BRANCHES`
    *[(64, 96, 128, 16, 32, 32), (128, 128, 192, 32, 96, 64), (192, 96, 208, 16, 48, 64), (160, 112, 224, 24, 64, 64)],
    *[(128, 128, 256, 24, 64, 64), (112, 144, 288, 32, 64, 64), (256, 160, 320, 32, 128, 128)],
    *[(256, 160, 320, 32, 128, 128), (384, 192, 384, 48, 128, 128)],
]


def seeded_i3d() -> dict[str, Tensor]:
    """Random weights in hassony2's layout."""
    units, width = {"conv3d_1a_7x7": (64, 3, 7), "conv3d_2b_1x1": (64, 64, 1), "conv3d_2c_3x3": (192, 64, 3)}, 192
    for block, widths in zip(itertools.chain(*STAGES), MIXED_WIDTHS, strict=True):
        inputs, kernels = (width, width, widths[1], width, widths[3], width), (1, 1, 3, 1, 3, 1)
        units |= {
            f"mixed_{block}.{branch}": each for branch, *each in zip(BRANCHES, widths, inputs, kernels, strict=True)
        }
        width = widths[0] + widths[2] + widths[4] + widths[5]
    tensors = {}
    for name, (outputs, inputs, kernel) in units.items():
        tensors[f"{name}.conv3d.weight"] = torch.nn.init.kaiming_normal_(torch.empty(outputs, inputs, *[kernel] * 3))
        for part, value in {"weight": 0.8, "bias": 0.0, "running_mean": 0.0, "running_var": 1.0}.items():
            tensors[f"{name}.batch3d.{part}"] = torch.full((outputs,), value)
    return tensors


def plain_i3d(tensors: dict[str, Tensor], clip: Tensor) -> Tensor:
    """(1, 3, frames, height, width) to (1, 1024), from a checkpoint in hassony2's layout."""

    def padded(x: Tensor, kernel: tuple[int, ...], stride: tuple[int, ...]) -> Tensor:
        totals = [max(k - (n % s or s), 0) for n, k, s in zip(x.shape[2:], kernel, stride, strict=True)]
        return (
            F.pad(x, [side for total in totals[::-1] for side in (total // 2, total - total // 2)])
            if any(totals)
            else x
        )

    def unit(x: Tensor, name: str, stride: int = 1) -> Tensor:
        weight = tensors[f"{name}.conv3d.weight"]
        x = F.conv3d(padded(x, weight.shape[2:], (stride,) * 3), weight, stride=stride)
        norm = [tensors[f"{name}.batch3d.{part}"] for part in ("running_mean", "running_var", "weight", "bias")]
        return F.batch_norm(x, *norm, eps=1e-3).relu()

    def pool(x: Tensor, kernel: tuple[int, ...], stride: tuple[int, ...]) -> Tensor:
        return F.max_pool3d(padded(x, kernel, stride), kernel, stride)

    x = pool(unit(clip, "conv3d_1a_7x7", 2), (1, 3, 3), (1, 2, 2))
    x = unit(unit(x, "conv3d_2b_1x1"), "conv3d_2c_3x3")
    for pooling, blocks in zip(POOLS_BEFORE_STAGES, STAGES, strict=True):
        x = pool(x, *pooling)
        for branch in (f"mixed_{block}.branch_" for block in blocks):
            two_units = [unit(unit(x, f"{branch}{number}.0"), f"{branch}{number}.1") for number in (1, 2)]
            x = torch.cat(
                [unit(x, f"{branch}0"), *two_units, unit(pool(x, (3, 3, 3), (1, 1, 1)), f"{branch}3.1")], dim=1
            )
    return x.mean((2, 3, 4))


def plain_clips(video: Path) -> Iterator[np.ndarray]:
    """16 frames at 25 fps, every 10 frames, as (16, 224, 224, 3)."""
    import av

    window: deque[np.ndarray] = deque(maxlen=16)
    taken = 0
    with av.open(str(video)) as container:
        for frame in container.decode(video=0):
            pixels = frame.to_ndarray(width=224, height=224, format="rgb24")
            while taken / 25 + 1e-3 < frame.time + frame.duration * frame.time_base:
                window.append(pixels)
                taken += 1
                if taken >= 16 and (taken - 16) % 10 == 0:
                    yield np.stack(window)


@torch.no_grad()
def extract_plainly(tensors: dict[str, Tensor], video: Path, clips: int, out: Path) -> None:
    device = next(iter(tensors.values())).device
    features = [
        plain_i3d(tensors, torch.from_numpy(clip).to(device).permute(3, 0, 1, 2)[None].contiguous() / 127.5 - 1).cpu()
        for clip in itertools.islice(plain_clips(video), clips)
    ]
    np.save(out, torch.cat(features).numpy())
