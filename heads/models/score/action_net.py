"""ACTION-NET (Zeng et al., 2020): attention over time, in one stream of clips and one of the athletes' appearance."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import ClassVar

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from cache.store import FeatureSet
from data_manifests.options import option
from heads.data.examples import Batch, Example
from heads.data.roles import ACTORS, Role
from heads.models import logo
from heads.models.base import Preset, Standardise
from heads.models.score.base import TOP_SCORE, ScoreHead, ScoreSettings

STREAM_WIDTH = 256


@dataclass(frozen=True)
class ActionNetSettings(ScoreSettings):
    actor_stream: bool = option(True, "Also read the mean of each key frame's actors.")
    regressor_lr: float = option(1.0, "Multiplies lr for the last two layers.", least=0)

    @property
    def roles(self) -> dict[str, Role]:
        return super().roles | ({"actors": ACTORS} if self.actor_stream else {})


class ActionNet(ScoreHead):
    settings_type = ActionNetSettings
    presets: ClassVar = {
        "logo": logo.SCORE
        | {"epochs": 300, "batch_size": 32, "optimiser": "sgd", "schedule": "steps"}
        | {"lr": 0.01, "regressor_lr": 5.0, "weight_decay": 1e-4}
    }
    settings: ActionNetSettings

    def __init__(self, settings: ActionNetSettings, widths: Mapping[str, int]) -> None:
        super().__init__(settings, widths, adapt=False)
        self.streams = nn.ModuleList([AttentionStream(self.encoder.width)])
        if settings.actor_stream:
            self.standardise_actors = Standardise(widths["actors.features"])
            self.streams.append(AttentionStream(widths["actors.features"]))
        self.regressor = nn.Sequential(
            nn.Linear(2 * STREAM_WIDTH * len(self.streams), 128), nn.ReLU(), nn.Dropout(0.5), nn.Linear(128, 1)
        )

    @classmethod
    def fit_preset(cls, name: str, settings: ActionNetSettings, features: Mapping[str, FeatureSet]) -> Preset:
        own = "its LOGO settings are unpublished; this is its gymnastics recipe, on all clips and the actors' mean"
        return Preset({}, [*logo.score_departures(settings.guide, features), own])

    def lr_multipliers(self) -> dict[str, float]:
        return super().lr_multipliers() | {"regressor.": self.settings.regressor_lr}

    def prepare(self, train: Sequence[Example]) -> None:
        super().prepare(train)
        if self.settings.actor_stream and self.settings.standardise:
            self.standardise_actors.fit(each.inputs["actors.features"][each.inputs["actors.valid"]] for each in train)

    def loss(self, batch: Batch, progress: float) -> Tensor:
        return F.mse_loss(self.estimate(batch) / TOP_SCORE, self.wanted_of(batch) / TOP_SCORE)

    def estimate(self, batch: Batch) -> Tensor:
        series = [self.encoder(batch)]
        if self.settings.actor_stream:
            valid = batch["actors.valid"][..., None]
            means = (self.standardise_actors(batch["actors.features"]) * valid).sum(2) / valid.sum(2).clamp(min=1)
            kept = self.encoder.dropout(torch.ones_like(means[:, :1]))
            series.append((means * kept).take_along_dim(batch["actors.row"][..., None], dim=1))
        summaries = [stream(rows, batch["present"]) for stream, rows in zip(self.streams, series, strict=True)]
        return TOP_SCORE * self.regressor(torch.cat(summaries, dim=1)).float().sigmoid()[:, 0]


class AttentionStream(nn.Module):
    """(videos, rows, width) to (videos, 512): rows with their context in time, weighted by attention."""

    def __init__(self, width: int) -> None:
        super().__init__()
        middle = max(1, width // 2)
        self.embed = nn.Sequential(nn.Linear(width, middle), nn.ReLU(), nn.Linear(middle, STREAM_WIDTH), nn.ReLU())
        self.context = nn.ModuleList(nn.Linear(STREAM_WIDTH, STREAM_WIDTH) for _ in range(2))
        self.attention = nn.Sequential(nn.Linear(2 * STREAM_WIDTH, 128), nn.ReLU(), nn.Linear(128, 1))

    def forward(self, rows: Tensor, present: Tensor) -> Tensor:
        places = torch.arange(rows.shape[1], device=rows.device)
        distances = (places[:, None] - places).abs()
        # Far weights would be denormal floats, which a CPU multiplies very slowly.
        links = (-distances).exp() * (distances < 30) * present[:, None] * present[:, :, None]
        scale = links.sum(-1).clamp(min=1).rsqrt()
        context = own = self.embed(rows)
        for layer in self.context:
            context = layer((scale[:, :, None] * links * scale[:, None]) @ context).relu()
        joined = torch.cat([own, context], dim=-1)
        return (self.attention(joined).masked_fill(~present[..., None], -torch.inf).softmax(1) * joined).sum(1)
