"""ASFormer (Yi et al., 2021): dilated convolutions with attention inside windows that double from block to block."""

import functools
import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import ClassVar, Literal

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from data_manifests.options import with_default
from heads.models.base import Training
from heads.models.segments.base import PLAIN, Segmenter, SegmenterSettings
from heads.models.segments.layers import CHANNELS, STAGE_LAYERS, DilatedConv, add_half_dropped, stage_loss

DECODERS = 3
ATTENTION_WIDTH = CHANNELS // 2
TILE = 16  # rows; smaller blocks are computed together under a mask


@dataclass(frozen=True)
class AsFormerSettings(SegmenterSettings):
    # On a CPU its small attention windows are slower in bfloat16.
    precision: Literal["exact", "fast"] = with_default(Training, "precision", "exact")


class AsFormer(Segmenter):
    settings_type = AsFormerSettings
    presets: ClassVar = {"logo": PLAIN | {"epochs": 120, "weight_decay": 1e-5, "schedule": "plateau", "dropout": 0.3}}

    def __init__(self, settings: SegmenterSettings, widths: Mapping[str, int]) -> None:
        super().__init__(settings, widths)
        decoders = [AttentionStage(self.classes, self.classes, math.exp(-3 * number)) for number in range(DECODERS)]
        self.stages = nn.ModuleList([AttentionStage(self.width, self.classes, 1.0), *decoders])

    def video_loss(self, rows: Tensor, target: Tensor, progress: float) -> Tensor:
        return stage_loss(torch.stack([logits for logits, _ in self._outputs(rows)]), target, self.settings.smoothing)

    def run(self, rows: Tensor) -> tuple[Tensor, Tensor]:
        return self._outputs(rows)[-1]

    def _outputs(self, rows: Tensor) -> list[tuple[Tensor, Tensor]]:
        outputs = [self.stages[0](rows, None)]
        for decoder in list(self.stages)[1:]:
            outputs.append(decoder(outputs[-1][0].softmax(-1), outputs[-1][1]))
        return outputs


class AttentionStage(nn.Module):
    def __init__(self, inputs: int, classes: int, attention_share: float) -> None:
        super().__init__()
        self.into = nn.Linear(inputs, CHANNELS)
        self.out = nn.Linear(CHANNELS, classes)
        self.blocks = nn.ModuleList(AttentionBlock(2**level, attention_share) for level in range(STAGE_LAYERS))

    def forward(self, x: Tensor, earlier: Tensor | None) -> tuple[Tensor, Tensor]:
        """A decoder takes its values from the `earlier` stage's features."""
        x = self.into(x)
        for block in self.blocks:
            x = block(x, earlier)
        return self.out(x).float(), x


class AttentionBlock(nn.Module):
    def __init__(self, window: int, attention_share: float) -> None:
        super().__init__()
        self.window = window
        self.attention_share = attention_share
        self.spread = DilatedConv(CHANNELS, CHANNELS, window)
        self.query, self.key, self.value = (nn.Linear(CHANNELS, ATTENTION_WIDTH) for _ in range(3))
        self.back = nn.Linear(ATTENTION_WIDTH, CHANNELS)
        self.mix = nn.Linear(CHANNELS, CHANNELS)

    def forward(self, x: Tensor, earlier: Tensor | None) -> Tensor:
        hidden = self.spread(x).relu_()
        normed = torch.batch_norm(hidden, None, None, None, None, True, 0.0, 1e-5, False)  # over this video's rows
        attended = self.value(normed if earlier is None else earlier)
        if self.window > 1:  # else each row sees only itself
            attended = block_attention(self.query(normed), self.key(normed), attended, self.window)
        hidden = torch.add(hidden, self.back(attended.relu()), alpha=self.attention_share)
        return add_half_dropped(x, self.mix(hidden), self.training)


def block_attention(queries: Tensor, keys: Tensor, values: Tensor, window: int) -> Tensor:
    """Each block of `window` rows attends to itself and to half a window on either side."""
    rows = len(queries)
    if rows <= window:
        return F.scaled_dot_product_attention(queries[None, None], keys[None, None], values[None, None])[0, 0]
    tile = max(window, TILE)
    nearby, mask = _tiles(rows, window, queries.device)
    tiled = F.pad(queries, (0, 0, 0, -rows % tile)).view(len(mask), 1, tile, -1)
    k, v = (each.index_select(0, nearby).view(len(mask), 1, -1, each.shape[1]) for each in (keys, values))
    return F.scaled_dot_product_attention(tiled, k, v, mask).flatten(0, 2)[:rows]


@functools.lru_cache(maxsize=STAGE_LAYERS)  # the four stages of one video share them
def _tiles(rows: int, window: int, device: torch.device) -> tuple[Tensor, Tensor]:
    """The rows that each tile can see, and which of them each of its queries may."""
    tile = max(window, TILE)
    margin = window // 2
    offsets = torch.arange(-margin, tile + margin, device=device)
    nearby = torch.arange(0, rows, tile, device=device)[:, None] + offsets
    mask = ((nearby >= 0) & (nearby < rows))[:, None, None]
    if window < tile:
        firsts = torch.arange(tile, device=device)[:, None] // window * window
        mask = mask & (offsets >= firsts - margin) & (offsets < firsts + window + margin)
    return nearby.clamp(0, rows - 1).flatten(), mask
