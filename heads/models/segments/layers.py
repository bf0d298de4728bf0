"""The segmenters' building blocks. All work on one video as (rows, channels), so every convolution is a product."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

CHANNELS = 64
STAGE_LAYERS = 10
SMOOTHING_CAP = 16.0


class DilatedConv(nn.Module):
    """A zero-padded convolution with three taps."""

    def __init__(self, inputs: int, outputs: int, dilation: int) -> None:
        super().__init__()
        self.dilation = dilation
        bound = (3 * inputs) ** -0.5
        self.weight = nn.Parameter(torch.empty(inputs, 3 * outputs).uniform_(-bound, bound))
        self.bias = nn.Parameter(torch.empty(outputs).uniform_(-bound, bound))

    def forward(self, x: Tensor) -> Tensor:
        return _ThreeTaps.apply(x, self.weight.to(x.dtype), self.bias.to(x.dtype), self.dilation)


class _ThreeTaps(torch.autograd.Function):
    """One product gives all three taps, which are then added with a shift.

    The products' shapes do not depend on the dilation, so oneDNN builds few kernels for each length of video.
    """

    @staticmethod
    def forward(context: Any, x: Tensor, weight: Tensor, bias: Tensor, step: int) -> Tensor:
        context.save_for_backward(x, weight)
        context.step = step
        earlier, own, later = (x @ weight).chunk(3, dim=1)
        total = own + bias
        total[step:].add_(earlier[:-step])
        total[:-step].add_(later[step:])
        return total

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, Tensor, Tensor, None]:
        (x, weight) = context.saved_tensors
        step = context.step
        rows = len(gradient)
        padded = F.pad(gradient, (0, 0, step, step))
        of_taps = torch.cat([padded[2 * step :], gradient, padded[:rows]], dim=1)
        return of_taps @ weight.T, x.T @ of_taps, gradient.sum(0), None


def add_half_dropped(x: Tensor, branch: Tensor, training: bool) -> Tensor:
    """x + dropout(branch, 0.5). torch draws a number for each value, which on a CPU costs more than the layer."""
    if not training:
        return x + branch
    words = torch.empty(-(-branch.numel() // 8), dtype=torch.int64, device=x.device).random_()
    kept = (words.view(torch.uint8)[: branch.numel()] & 1).view(branch.shape).to(branch.dtype)
    return torch.addcmul(x, branch, kept, value=2)


class ResidualLayer(nn.Module):
    def __init__(self, dilation: int) -> None:
        super().__init__()
        self.spread = DilatedConv(CHANNELS, CHANNELS, dilation)
        self.mix = nn.Linear(CHANNELS, CHANNELS)

    def forward(self, x: Tensor) -> Tensor:
        return add_half_dropped(x, self.mix(self.spread(x).relu_()), self.training)


class TcnStage(nn.Module):
    """Gives its logits and the features before them."""

    def __init__(self, inputs: int, outputs: int, layers: list[nn.Module] | None = None) -> None:
        super().__init__()
        layers = layers or [ResidualLayer(2**level) for level in range(STAGE_LAYERS)]
        self.features = nn.Sequential(nn.Linear(inputs, CHANNELS), *layers)
        self.out = nn.Linear(CHANNELS, outputs)

    def forward(self, x: Tensor) -> tuple[Tensor, Tensor]:
        features = self.features(x)
        return self.out(features).float(), features


def run_stages(stages: nn.ModuleList, x: Tensor) -> list[tuple[Tensor, Tensor]]:
    """Each later stage reads the softmax of the one before."""
    outputs = []
    for stage in stages:
        outputs.append(stage(x))
        x = outputs[-1][0].softmax(-1)
    return outputs


def jumps(logits: Tensor, stop_gradient: bool = True) -> Tensor:
    """Truncated squared changes of the log-probabilities from row to row: (stages, rows - 1, classes)."""
    logs = logits.log_softmax(-1)
    earlier = logs[:, :-1].detach() if stop_gradient else logs[:, :-1]
    return (logs[:, 1:] - earlier).square().clamp(max=SMOOTHING_CAP)


def stage_loss(logits: Tensor, target: Tensor, smoothing: float) -> Tensor:
    """MS-TCN's loss, summed over (stages, rows, classes)."""
    wrong = F.cross_entropy(logits.flatten(0, 1), target.repeat(len(logits)))
    return len(logits) * (wrong + smoothing * jumps(logits).mean().nan_to_num())  # one row has no jumps
