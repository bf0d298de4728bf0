"""TSA (Xu et al., 2022) as adapted to LOGO: cut both videos into three parts, and compare them part by part."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import ClassVar

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from cache.arrays import Arrays
from cache.store import FeatureSet
from data_manifests import InputError, Manifest, Row
from data_manifests.options import option
from data_manifests.segments import labels_at
from heads.data.examples import Batch, Example
from heads.data.joining import Entries
from heads.data.roles import MAPS, Needs
from heads.models import logo
from heads.models.base import Preset, Standardise
from heads.models.pooling import averaged_to
from heads.models.score.base import ScoreSettings
from heads.models.score.exemplars import ExemplarHead, ExemplarSettings
from heads.tasks.segments import SegmentsTask
from pipeline.extractors.maps import I3D_NAME

log = logging.getLogger("groupact")
CHUNKS = 9
STEPS = 96
PARTS = 3
PART_STEPS = 5
MAP_SIDE = 4
SHRINK, HEADS = 16, 8  # a token is a sixteenth of the clip features' width
TAUGHT_SHARE = 0.25  # of the training, in which the true transitions cut the videos
SCALED_UNIT = 10.0  # points; scaled scores spread over 70, which unit outputs would be slow to reach


@dataclass(frozen=True)
class TsaSettings(ExemplarSettings):
    width: int = option(256, "Clip features of another width are projected to this.", least=128, most=8192)

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.width % (SHRINK * HEADS):
            raise InputError(f"width = {self.width} must be a multiple of {SHRINK * HEADS} for tsa.")


class Tsa(ExemplarHead):
    """A video's code is (parts, tokens, token width): its own five tokens for each part, then those of its maps."""

    settings_type = TsaSettings
    presets: ClassVar = {"logo": logo.SCORE | {"lr": 3e-4, "weight_decay": 1e-5, "schedule": "cosine"}}

    def __init__(self, settings: TsaSettings, widths: Mapping[str, int]) -> None:
        self.map_width = widths.get("maps")
        width = settings.width // SHRINK
        cells = MAP_SIDE**2 if self.map_width else 0
        super().__init__(settings, widths, (PARTS, PART_STEPS * (1 + cells), width), CHUNKS)
        self.transitions = TransitionNet(width)
        self.decoder = nn.ModuleList(CrossBlock(width) for _ in range(3))
        self.regressor = nn.Sequential(
            nn.Linear(width, 256), nn.ReLU(), nn.Linear(256, 64), nn.ReLU(), nn.Linear(64, 1)
        )
        if self.map_width:
            self.standardise_maps = Standardise(self.map_width)
            same = self.map_width == settings.width
            self.adapt_maps = (
                nn.Identity() if same else nn.Sequential(nn.Linear(self.map_width, settings.width), nn.ReLU())
            )

    @classmethod
    def needs(cls, settings: TsaSettings) -> Needs:  # type: ignore[override]
        without_maps = "so the exemplar's own tokens stand in for its maps"
        return Needs({**settings.roles, "maps": replace(MAPS, usual_names=(I3D_NAME,), if_absent=without_maps)})

    @classmethod
    def hold(cls, settings: ScoreSettings, entries: Entries) -> Arrays:
        """The maps are averaged to the nine chunks and a 4x4 grid at once, and so need no join."""
        inputs = super().hold(settings, {role: arrays for role, arrays in entries.items() if role != "maps"})
        if "maps" in entries:
            maps = torch.from_numpy(entries["maps"]["maps"]).transpose(0, 1).float()
            pooled = F.adaptive_avg_pool3d(maps, (CHUNKS, MAP_SIDE, MAP_SIDE))
            inputs["maps"] = pooled.flatten(2).permute(2, 1, 0).numpy().copy()
        return inputs

    @classmethod
    def extra_target(cls, manifest: Manifest, row: Row) -> list[str]:
        """The label of each of its steps, if it has segments."""
        segments = SegmentsTask.truth_of(manifest, row) if row.segments else []
        if not segments:
            return []
        return labels_at(segments, np.linspace(row.start, row.end or segments[-1].end, STEPS)).tolist()

    @classmethod
    def fit_preset(cls, name: str, settings: TsaSettings, features: Mapping[str, FeatureSet]) -> Preset:
        own = [
            "no recipe is published for TSA; this is the code's default",
            "the exemplars are drawn once; the authors redraw them at every test",
            "the maps' axes are transposed, where the authors reshape them"
            if "maps" in features
            else "there are no maps",
        ]
        return Preset({}, [*logo.score_departures(settings.guide, features), *own])

    def prepare(self, train: Sequence[Example]) -> None:
        super().prepare(train)
        if self.map_width and self.settings.standardise:
            self.standardise_maps.fit(each.inputs["maps"].reshape(-1, self.map_width) for each in train)
        if bare := sum(not each.extra_target for each in train):
            log.info(
                f"{bare} of {len(train)} training videos have no segments, so tsa is taught to cut them into thirds."
            )
        self.register_buffer(
            "true_cuts", torch.tensor([true_cuts(each.extra_target or []) for each in train]), persistent=False
        )

    def encode(self, batch: Batch) -> Tensor:
        return self._cut(batch, None)[0]

    def loss(self, batch: Batch, progress: float) -> Tensor:
        both = self.with_partners(batch)
        videos = len(batch["index"])
        cuts = self.get_buffer("true_cuts")[both["index"]]
        points = self.wanted_of(both)
        codes, logits = self._cut(both, cuts if progress <= TAUGHT_SHARE else None)
        errors = self.difference(codes, codes.roll(videos, 0), points.roll(videos)) - (points - points.roll(videos))
        cutting = F.binary_cross_entropy_with_logits(logits, F.one_hot(cuts, STEPS).mT.float())
        return 2 * (errors / self._unit).square().mean() + cutting

    def difference(self, queries: Tensor, exemplars: Tensor, exemplar_points: Tensor) -> Tensor:
        tokens = queries[:, :, :PART_STEPS]
        memory = exemplars[:, :, PART_STEPS:] if self.map_width else exemplars
        for block in self.decoder:
            tokens = block(tokens, memory)
        return self.regressor(tokens).float().mean((1, 2, 3)) * self._unit

    @property
    def _unit(self) -> float:
        return SCALED_UNIT if self.settings.scale_scores else 1.0

    def _cut(self, batch: Batch, cuts: Tensor | None) -> tuple[Tensor, Tensor]:
        """The codes, and the (videos, steps, 2) logits of the two transitions."""
        clips = self.encoder(batch)
        lengths = batch["present"].sum(1).tolist()
        chunks = torch.stack([averaged_to(rows[:n], CHUNKS, axis=0) for rows, n in zip(clips, lengths, strict=True)])
        steps = self.transitions.steps(chunks)
        logits, series = self.transitions.judge(steps).float(), steps[:, None]  # (videos, 1 + cells, steps, width)
        if self.map_width:
            cells = self.adapt_maps(self.standardise_maps(batch["maps"]))  # (videos, cells, chunks, width)
            series = torch.cat(
                [series, self.transitions.steps(cells.flatten(0, 1)).unflatten(0, cells.shape[:2])], dim=1
            )
        if cuts is None:
            half = STEPS // 2
            cuts = torch.stack(
                [logits[:, :half, 0].argmax(1).clamp(min=1), half + logits[:, half:, 1].argmax(1)], dim=1
            )
        parts = torch.einsum("vpts,vcsw->vpctw", part_weights(cuts).to(series.dtype), series)
        return parts.flatten(2, 3), logits


def true_cuts(labels: list[str]) -> tuple[int, int]:
    """The steps at which a video's second label and its last new label begin."""
    firsts = [labels.index(label) for label in dict.fromkeys(labels)]
    return (firsts[1], firsts[-1]) if len(firsts) > 1 else (STEPS // 3, 2 * STEPS // 3)


def part_weights(cuts: Tensor) -> Tensor:
    """(videos, parts, 5, steps): linear interpolation of each part to five steps. An empty part is its first step."""
    firsts = F.pad(cuts, (1, 0))
    lasts = F.pad(cuts, (0, 1), value=STEPS) - 1
    places = firsts[..., None] + (lasts - firsts).clamp(min=0)[..., None] * torch.linspace(0, 1, PART_STEPS).to(
        cuts.device
    )
    return (1 - (places[..., None] - torch.arange(STEPS, device=cuts.device)).abs()).clamp(min=0)


class TransitionNet(nn.Module):
    """As the authors have it, the chunks are the channels and the features the length. The 96 outputs are steps."""

    def __init__(self, width: int) -> None:
        super().__init__()
        layers: list[nn.Module] = []
        for inputs, outputs in [(CHUNKS, 12), (12, 24), (24, 48), (48, STEPS), (STEPS, STEPS)]:
            if layers:
                layers.append(nn.MaxPool1d(2))
            for channels in (inputs, outputs):
                layers += [nn.Conv1d(channels, outputs, 3, padding=1), nn.BatchNorm1d(outputs), nn.ReLU()]
        self.steps = nn.Sequential(*layers)
        self.judge = nn.Sequential(nn.Linear(width, 128), nn.ReLU(), nn.Linear(128, 64), nn.ReLU(), nn.Linear(64, 2))


class CrossBlock(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.norms = nn.ModuleList(nn.LayerNorm(width) for _ in range(3))
        self.query, self.key, self.value = (nn.Linear(width, width, bias=False) for _ in range(3))
        self.out = nn.Linear(width, width)
        self.feedforward = nn.Sequential(nn.Linear(width, 4 * width), nn.GELU(), nn.Linear(4 * width, width))

    def forward(self, tokens: Tensor, memory: Tensor) -> Tensor:
        """Both are (videos, parts, tokens, width)."""
        asking = self.norms[0](tokens)
        memory = self.norms[1](memory)
        projected = (self.query(asking), self.key(memory), self.value(memory))
        q, k, v = (each.flatten(0, 1).unflatten(-1, (HEADS, -1)).transpose(1, 2) for each in projected)
        tokens = tokens + self.out(F.scaled_dot_product_attention(q, k, v).transpose(1, 2).reshape(tokens.shape))
        return tokens + self.feedforward(self.norms[2](tokens))
