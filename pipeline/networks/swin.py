"""Video Swin Transformer (Liu et al., 2022), with torchvision's tensor names, up to its pooled feature.

Shifting, padding and masking only decide which tokens attend to each other. Those sets are worked out once for
each input size, and attention then runs on exactly them, with no mask.
"""

import functools
import itertools
import math
import re
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from data_manifests import InputError
from pipeline.networks.attention import attention
from pipeline.networks.checkpoints import Checkpoint
from pipeline.networks.layers import Linear

PATCH = (2, 4, 4)
WINDOW = (8, 7, 7)
HEAD_WIDTH = 32
VARIANTS = {"swin-t": (96, (2, 2, 6, 2)), "swin-s": (96, (2, 2, 18, 2)), "swin-b": (128, (2, 2, 18, 2))}

Grid = tuple[int, ...]  # tokens along time, height and width


class VideoSwin(nn.Module):
    def __init__(self, checkpoint: Checkpoint, variant: str) -> None:
        super().__init__()
        width, depths = VARIANTS[variant]
        if f"features.4.{depths[2]}.norm1.weight" in checkpoint.tensors:
            raise InputError(f"{checkpoint.description}: it is a deeper model. Check --weights and --model.")
        patch_weight = checkpoint.take("patch_embed.proj.weight", width, 3, *PATCH).movedim(1, -1).flatten(1)
        self.embed = Linear(patch_weight, checkpoint.take("patch_embed.proj.bias"))
        self.embed_norm = checkpoint.layer_norm("patch_embed.norm")
        layers: list[nn.Module] = []
        for stage, depth in enumerate(depths):
            if stage:
                layers.append(Merge(checkpoint, f"features.{2 * stage - 1}"))
            layers += [Block(checkpoint, f"features.{2 * stage}.{block}", block % 2 == 1) for block in range(depth)]
        self.layers = nn.Sequential(*layers)
        self.norm = checkpoint.layer_norm("norm")

    def forward(self, clips: Tensor) -> Tensor:
        """Normalised (batch, frames, height, width, RGB), with sides divisible by 4, to (batch, width)."""
        if clips.shape[1] % PATCH[0]:
            clips = F.pad(clips, (0, 0, 0, 0, 0, 0, 0, 1))
        patches = clips.unflatten(3, (-1, PATCH[2])).unflatten(2, (-1, PATCH[1])).unflatten(1, (-1, PATCH[0]))
        tokens = self.embed_norm(self.embed(patches.permute(0, 1, 3, 5, 2, 4, 6, 7).flatten(4)))
        return self.norm(self.layers(tokens.to(self.norm.weight.dtype))).mean((1, 2, 3), dtype=torch.float32)


class Block(nn.Module):
    bias_table: Tensor

    def __init__(self, checkpoint: Checkpoint, name: str, shifted: bool) -> None:
        super().__init__()
        self.shifted = shifted
        self.norm1 = checkpoint.layer_norm(f"{name}.norm1")
        self.norm2 = checkpoint.layer_norm(f"{name}.norm2")

        def tensors(layer: str) -> tuple[Tensor, Tensor]:
            return checkpoint.weight_and_bias(f"{name}.{layer}")

        weight, bias = tensors("attn.qkv")
        width = weight.shape[1]
        scale = torch.tensor([HEAD_WIDTH**-0.5, 1, 1]).repeat_interleave(width)  # attention's, moved into the queries
        self.qkv = Linear(weight * scale[:, None], bias * scale)
        self.project = Linear(*tensors("attn.proj"))
        self.mlp = nn.Sequential(Linear(*tensors("mlp.0"), "gelu"), Linear(*tensors("mlp.3")))
        table_shape = (math.prod(2 * size - 1 for size in WINDOW), width // HEAD_WIDTH)
        self.register_buffer("bias_table", checkpoint.take(f"{name}.attn.relative_position_bias_table", *table_shape).T)
        self._biases: dict[Grid, list[Tensor]] = {}

    def forward(self, x: Tensor) -> Tensor:
        """(batch, time, height, width, channels), changed in place."""
        x += self._attend(self.norm1(x))
        return x.add_(self.mlp(self.norm2(x)))

    def _attend(self, x: Tensor) -> Tensor:
        batch = len(x)
        grid = tuple(x.shape[1:4])
        plan = _plan_windows(grid, self.shifted, x.device)
        if grid not in self._biases:
            self._biases[grid] = [self.bias_table[:, offsets].contiguous() for offsets in plan.bias_rows]
        tokens = x.flatten(1, 3)
        if plan.padded:
            tokens = F.pad(tokens, (0, 0, 0, 1))
        gathered = self.qkv(tokens.index_select(1, plan.order))
        attended = torch.empty((*gathered.shape[:2], x.shape[-1]), dtype=x.dtype, device=x.device)
        for qkv, out, bias in zip(
            gathered.split(plan.lengths, 1), attended.split(plan.lengths, 1), self._biases[grid], strict=True
        ):
            heads, size = bias.shape[:2]
            q, k, v = qkv.reshape(-1, size, 3, heads, HEAD_WIDTH).permute(2, 0, 3, 1, 4)
            result = attention(q, k, v, bias).transpose(1, 2)
            out.view(batch, -1, size, heads, HEAD_WIDTH).copy_(result.unflatten(0, (batch, -1)))
        return self.project(attended.index_select(1, plan.inverse)).view(x.shape)


class Merge(nn.Module):
    def __init__(self, checkpoint: Checkpoint, name: str) -> None:
        super().__init__()
        self.norm = checkpoint.layer_norm(f"{name}.norm")
        self.reduce = Linear(checkpoint.take(f"{name}.reduction.weight"), None)

    def forward(self, x: Tensor) -> Tensor:
        if x.shape[2] % 2 or x.shape[3] % 2:
            x = F.pad(x, (0, 0, 0, x.shape[3] % 2, 0, x.shape[2] % 2))
        squares = x.unflatten(3, (-1, 2)).unflatten(2, (-1, 2)).permute(0, 1, 2, 4, 5, 3, 6)  # column, then row
        return self.reduce(self.norm(squares.flatten(4)))


@dataclass(frozen=True)
class WindowPlan:
    """Tokens sorted into groups; each group is a run of equally shaped windows."""

    order: Tensor  # token numbers; one past the last stands for padding
    inverse: Tensor
    padded: bool
    lengths: list[int]  # tokens in each group
    bias_rows: list[Tensor]  # for each group, (size, size) rows of the bias table


@functools.cache
def _plan_windows(grid: Grid, shifted: bool, device: torch.device) -> WindowPlan:
    count = math.prod(grid)
    window = [min(size, limit) for size, limit in zip(grid, WINDOW, strict=True)]
    padding = [side for size, span in zip(grid[::-1], window[::-1], strict=True) for side in (0, -size % span)]
    numbers = F.pad(torch.arange(count).view(grid), padding, value=count)
    places = torch.arange(math.prod(window)).view(window)
    # A smaller window takes the first places of a full one, as the published models do.
    coordinates = torch.stack(torch.unravel_index(places.flatten(), WINDOW), dim=1)
    spans = torch.tensor(WINDOW) * 2 - 1
    strides = torch.stack([spans[1] * spans[2], spans[2], torch.tensor(1)])

    groups = []
    bias_rows = []
    axes = [_axis_windows(size, span, shifted) for size, span in zip(grid, window, strict=True)]
    for (t, t_places), (h, h_places), (w, w_places) in itertools.product(*axes):
        members = numbers[t[:, None, None, :, None, None], h[:, None, None, :, None], w[:, None, None, :]]
        groups.append(members.flatten())
        own = coordinates[places[t_places, h_places, w_places].flatten()]
        bias_rows.append(((own[:, None] - own[None] + spans // 2) * strides).sum(-1).to(device))
    order = torch.cat(groups)
    inverse = order.argsort()[:count]
    return WindowPlan(order.to(device), inverse.to(device), len(order) > count, list(map(len, groups)), bias_rows)


def _axis_windows(size: int, span: int, shifted: bool) -> list[tuple[Tensor, slice]]:
    """Along one axis: (windows, length) token positions for each length that occurs, and their places in a window."""
    padded = torch.arange(size + -size % span)
    if not shifted or size <= span:
        return [(padded.view(-1, span), slice(None))]
    shift = span // 2
    whole = padded[shift : shift - span].view(-1, span)
    last = padded[None, shift - span :]
    first = padded[None, :shift]
    return [(whole, slice(None)), (last, slice(span - shift)), (first, slice(span - shift, None))]


def inflate(image_checkpoint: Checkpoint) -> Checkpoint:
    """An image Swin from timm as a video one, which sees a still clip as the image model sees its frame."""

    def video_name(name: str) -> str:
        name = re.sub(r"layers\.(\d)\.blocks", lambda match: f"features.{2 * int(match[1])}", name)
        name = re.sub(r"layers\.(\d)\.downsample", lambda match: f"features.{2 * int(match[1]) - 1}", name)
        return name.replace("mlp.fc1", "mlp.0").replace("mlp.fc2", "mlp.3")

    tensors = {video_name(name): tensor for name, tensor in image_checkpoint.tensors.items()}
    for name, tensor in tensors.items():
        if name == "patch_embed.proj.weight":
            tensors[name] = tensor[:, :, None].repeat(1, 1, PATCH[0], 1, 1) / PATCH[0]
        elif name.endswith("relative_position_bias_table"):
            tensors[name] = tensor.repeat(2 * WINDOW[0] - 1, 1)
    return Checkpoint(tensors, image_checkpoint.description)
