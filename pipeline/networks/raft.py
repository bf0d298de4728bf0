"""torchvision's RAFT (Teed and Deng, 2020), upsampling only its last refinement.

Convolutions run in the given number format. Coordinates and correlations stay in float32.
"""

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torchvision.models import optical_flow

from pipeline.networks.checkpoints import Checkpoint
from pipeline.networks.layers import Conv, fold_norms

REFINEMENTS = 12
SIDE_MULTIPLE, LEAST_SIDE = 8, 128  # a cell of the flow is 8 pixels wide
LEVELS = 4  # of the pyramid of correlations
LARGEST_LOOKUP = 65_535  # cells; cuDNN's grid sampler fails on a larger batch


class Raft(nn.Module):
    def __init__(self, checkpoint: Checkpoint, small: bool) -> None:
        super().__init__()
        self.radius = 3 if small else 4  # cells around a match that the update looks at
        self.network = (optical_flow.raft_small if small else optical_flow.raft_large)().eval().requires_grad_(False)
        checkpoint.load_into(self.network)
        fold_norms(self.network.context_encoder, torch.zeros(1, 3, LEAST_SIDE, LEAST_SIDE))
        for name, conv in list(self.network.named_modules()):
            if type(conv) is nn.Conv2d:
                self.network.set_submodule(name, Conv(conv.weight, conv.bias, conv.stride, conv.padding))  # type: ignore[arg-type]

    def fitted_size(self, size: list[int]) -> list[int]:
        return [max(LEAST_SIDE, side + -side % SIDE_MULTIPLE) for side in size]

    def forward(self, pairs: Tensor) -> Tensor:
        """(batch, 2, RGB, height, width) in 0..255 to (batch, 2, height, width): pixels rightward and downward."""
        network = self.network
        frames = pairs / 127.5 - 1
        features = network.feature_encoder(frames.flatten(0, 1)).unflatten(0, (-1, 2)).float().contiguous()
        pyramid = _correlation_pyramid(features[:, 0], features[:, 1])
        width = network.update_block.hidden_state_size
        context = network.context_encoder(frames[:, 0])
        hidden = context[:, :width].tanh()
        context = F.relu(context[:, width:])
        flow = features.new_zeros(len(pairs), 2, *hidden.shape[2:])
        for _ in range(REFINEMENTS):
            nearby = _near_matches(pyramid, flow, self.radius)
            hidden, step = network.update_block(hidden, context, nearby, flow.to(hidden.dtype))
            flow = flow + step
        if not network.mask_predictor:
            return SIDE_MULTIPLE * F.interpolate(flow, pairs.shape[3:], mode="bilinear", align_corners=True)
        return _convex_upsampled(flow, network.mask_predictor(hidden).float())


def _correlation_pyramid(first: Tensor, second: Tensor) -> list[Tensor]:
    """For each cell of each first frame, its likeness to the second's: (cells, 1, h, w), halved at each level."""
    channels, height, width = first.shape[1:]
    likeness = (first.flatten(2).mT @ second.flatten(2)).div_(channels**0.5)
    pyramid = [likeness.view(-1, 1, height, width)]
    while len(pyramid) < LEVELS:
        pyramid.append(F.avg_pool2d(pyramid[-1], 2))
    return pyramid


def _near_matches(pyramid: list[Tensor], flow: Tensor, radius: int) -> Tensor:
    """The correlations in a square around where the flow leads: (batch, levels * (2 * radius + 1) ** 2, h, w)."""
    batch, _, height, width = flow.shape
    x = flow[:, 0] + torch.arange(width, device=flow.device)
    y = flow[:, 1] + torch.arange(height, device=flow.device)[:, None]
    matches = torch.stack([x, y], dim=-1).view(-1, 1, 1, 2)
    steps = torch.arange(-radius, radius + 1, device=flow.device)
    square = torch.stack(torch.meshgrid(steps, steps, indexing="ij"), dim=-1)  # x changes slowest, as in training
    found = []
    for level, likeness in enumerate(pyramid):
        last_cell = flow.new_tensor([likeness.shape[3] - 1, likeness.shape[2] - 1])
        places = 2 * (matches / 2**level + square) / last_cell - 1
        parts = zip(likeness.split(LARGEST_LOOKUP), places.split(LARGEST_LOOKUP), strict=True)
        sampled = torch.cat([F.grid_sample(part, wanted, align_corners=True) for part, wanted in parts])
        found.append(sampled.view(batch, height, width, -1))
    return torch.cat(found, dim=-1).movedim(-1, 1)


def _convex_upsampled(flow: Tensor, logits: Tensor) -> Tensor:
    """Each pixel's flow is a weighted mean of the nine cells around its own. `logits` are (batch, 9 * 64, h, w)."""
    batch, _, height, width = flow.shape
    weights = logits.reshape(batch, 1, 9, SIDE_MULTIPLE**2, height, width).softmax(2)
    neighbours = F.unfold(SIDE_MULTIPLE * flow, 3, padding=1).view(batch, 2, 9, 1, height, width)
    return F.pixel_shuffle((weights * neighbours).sum(2).flatten(1, 2), SIDE_MULTIPLE)
