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
BAND_ROWS = 12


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

    One matrix product matches a band of rows with all the rows around it, and the nearby cells are picked out.
    """
    height, width = cells.shape[1:3]
    bands = []
    for top in range(0, height, BAND_ROWS):
        band = cells[:, top : top + BAND_ROWS]
        above = min(top, REACH)
        around = partners[:, top - above : top + BAND_ROWS + REACH]
        products = band.flatten(1, 2) @ around.flatten(1, 2).mT
        nearby, is_inside = _neighbours(band.shape[1], above, around.shape[1], width, cells.device)
        bands.append(products.gather(2, nearby.expand(len(products), -1, -1)) * is_inside)
    return torch.cat(bands, dim=1).flatten(0, 1)


def _neighbours(rows: int, above: int, rows_around: int, width: int, device: torch.device) -> tuple[Tensor, Tensor]:
    """For each cell of a band and each displacement, its place in the rows around, and whether there is one."""
    steps = torch.arange(-REACH, REACH + 1, device=device)
    ys = (above + torch.arange(rows, device=device)[:, None] + steps)[:, None, :, None]
    xs = (torch.arange(width, device=device)[:, None] + steps)[None, :, None, :]
    is_inside = (ys >= 0) & (ys < rows_around) & (xs >= 0) & (xs < width)
    places = (ys * width + xs) * is_inside
    return places.view(-1, STEPS**2), is_inside.view(-1, STEPS**2)
