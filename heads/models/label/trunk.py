"""From cached maps, or from pixels, to the last maps: the backbone's remaining stages, and the motion blocks."""

from collections.abc import Iterable
from pathlib import Path

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from heads.models.base import Standardise
from pipeline.extractors import Maps

MOTION_WIDTH = 64
REACH = 5  # cells, each way
STEPS = 2 * REACH + 1


class Trunk(nn.Module):
    """(clips, T, ...) inputs to (clips, T, H, W, width). The first stage that runs is all that fine-tuning changes."""

    def __init__(self, maps: Maps | None, cached_width: int, from_pixels: bool, motion_blocks: int) -> None:
        super().__init__()
        self.maps = maps
        self.from_pixels = from_pixels
        self.cached_width = cached_width
        stages, widths = self._stages(None)
        self.stages = nn.ModuleList(stages)
        self.width = widths[-1]
        self.standardise = Standardise(self.width)
        self.motion = nn.ModuleList(map(MotionBlock, widths[max(0, len(widths) - motion_blocks) :]))

    @property
    def runs_backbone(self) -> bool:
        return any(True for _ in self.stages.parameters())

    def load_pretrained(self) -> None:
        if self.maps and self.runs_backbone:
            self.stages.load_state_dict(nn.ModuleList(self._stages(self.maps.weight_files()[0])[0]).state_dict())

    @torch.no_grad()
    def fit_standardisation(self, clips: Iterable[Tensor]) -> None:
        self.eval()
        self.standardise.fit(self(frames, plain=True).flatten(0, 3).numpy() for frames in clips)

    def forward(self, frames: Tensor, plain: bool = False) -> Tensor:
        """`plain` runs the backbone alone."""
        kind = frames.device.type
        dtype = torch.get_autocast_dtype(kind) if torch.is_autocast_enabled(kind) else torch.float32
        x = frames.flatten(0, 1)
        if self.from_pixels:
            x = (
                (x / 255 - x.new_tensor(self.mean, dtype=torch.float32)) / x.new_tensor(self.std, dtype=torch.float32)
            ).movedim(-1, 1)
        x = x.contiguous(memory_format=torch.channels_last).to(dtype)
        for stages_left, stage in zip(range(len(self.stages), 0, -1), self.stages, strict=True):
            maps = stage(x).movedim(1, -1).unflatten(0, frames.shape[:2])
            if stages_left == 1 and not plain:
                maps = self.standardise(maps)
            if stages_left <= len(self.motion) and not plain:
                maps = self.motion[-stages_left](maps)
            x = maps.flatten(0, 1).movedim(-1, 1)
        return maps

    def _stages(self, weights: Path | None) -> tuple[list[nn.Module], list[int]]:
        """The stages to run and their output widths. A cached stage counts as one that does nothing."""
        cached: tuple[list[nn.Module], list[int]] = [nn.Identity()], [self.cached_width]
        if not self.maps or (self.maps.stage == "last" and not self.from_pixels):
            return cached
        from pipeline.networks.backbones import ImageBackbone  # timm is slow to import

        backbone = ImageBackbone(self.maps.timm_name, self.maps.frame_size, weights)
        stages = backbone.stages()
        self.mean = backbone.mean
        self.std = backbone.std
        if self.from_pixels:
            return (stages, backbone.widths) if stages else ([backbone.whole()], backbone.widths[-1:])
        first = backbone.index(self.maps.stage) + 1
        return ([nn.Identity(), *stages[first:]], backbone.widths[first - 1 :]) if stages else cached


class MotionBlock(nn.Module):
    """Adds to each cell how well it matches the 11x11 cells around it in the next sampled frame (Kim et al., 2022)."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.reduce = nn.Linear(width, MOTION_WIDTH, bias=False)
        self.restore = nn.Linear(STEPS**2, width, bias=False)

    def forward(self, maps: Tensor) -> Tensor:
        reduced = self.reduce(maps).relu()
        cells = F.normalize(reduced.float(), dim=-1).to(reduced.dtype)
        partners = torch.cat([cells[:, 1:], cells[:, -1:]], dim=1)  # the last frame is its own
        similarity = local_similarity(cells.flatten(0, 1), partners.flatten(0, 1))
        return maps + self.restore(similarity).relu_().view(maps.shape)


def local_similarity(cells: Tensor, partners: Tensor) -> Tensor:
    """(frames, H, W, width) twice, to (frames * H * W, 121), by vertical and then horizontal displacement.

    One matrix product matches a row of cells with the eleven rows around it, and the nearby columns are picked out.
    """
    frames, height, width, _ = cells.shape
    padded = F.pad(partners, (0, 0, REACH, REACH, REACH, REACH))
    steps = torch.arange(STEPS, device=cells.device)
    rows = torch.arange(frames * (height + STEPS - 1), device=cells.device).view(frames, -1)[:, :height, None] + steps
    around = padded.flatten(0, 1).index_select(0, rows.flatten()).view(frames * height, -1, cells.shape[-1])
    products = cells.flatten(0, 1) @ around.mT  # (frames * H, W, 11 * padded W)
    nearby = torch.arange(width, device=cells.device)[:, None] + (steps[:, None] * padded.shape[2] + steps).flatten()
    return products.gather(2, nearby.expand(len(products), -1, -1)).flatten(0, 1)
