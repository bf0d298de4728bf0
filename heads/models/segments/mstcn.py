"""MS-TCN++ (Li et al., 2020): a first guess from dilated convolutions, refined by three more stages."""

from collections.abc import Mapping
from typing import ClassVar

import torch
from torch import Tensor, nn

from heads.models.segments.base import PLAIN, Segmenter, SegmenterSettings
from heads.models.segments.layers import CHANNELS, DilatedConv, TcnStage, add_half_dropped, run_stages, stage_loss

FIRST_LAYERS = 11
REFINEMENTS = 3


class MsTcn(Segmenter):
    settings_type = SegmenterSettings
    bears_larger_stride = True
    presets: ClassVar = {"logo": PLAIN | {"epochs": 100}}

    def __init__(self, settings: SegmenterSettings, widths: Mapping[str, int]) -> None:
        super().__init__(settings, widths)
        first = TcnStage(self.width, self.classes, [DualLayer(level) for level in range(FIRST_LAYERS)])
        self.stages = nn.ModuleList([first, *(TcnStage(self.classes, self.classes) for _ in range(REFINEMENTS))])

    def video_loss(self, rows: Tensor, target: Tensor, progress: float) -> Tensor:
        logits = torch.stack([logits for logits, _ in run_stages(self.stages, rows)])
        return stage_loss(logits, target, self.settings.smoothing)

    def run(self, rows: Tensor) -> tuple[Tensor, Tensor]:
        return run_stages(self.stages, rows)[-1]


class DualLayer(nn.Module):
    """One dilation shrinks from layer to layer while the other grows."""

    def __init__(self, level: int) -> None:
        super().__init__()
        self.spreads = nn.ModuleList(
            DilatedConv(CHANNELS, CHANNELS, 2**each) for each in (FIRST_LAYERS - 1 - level, level)
        )
        self.mix = nn.Linear(2 * CHANNELS, CHANNELS)

    def forward(self, x: Tensor) -> Tensor:
        return add_half_dropped(
            x, self.mix(torch.cat([spread(x) for spread in self.spreads], dim=1)).relu_(), self.training
        )
