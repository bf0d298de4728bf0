"""GDLT (Xu, Zeng and Zheng, 2022): a query for each grade gathers the moments that show it, and they vote."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import ClassVar

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from cache.store import FeatureSet
from data_manifests.options import option, with_default
from heads.data.examples import Batch
from heads.models import logo
from heads.models.base import Preset, Schedule, Training
from heads.models.clips import ClipSettings
from heads.models.score.base import TOP_SCORE, ScoreHead, ScoreSettings

DECODER_LAYERS = 2
TRIPLET_MARGIN = 1.0
FIS_V = {
    **{"width": 256, "inner_dropout": 0.7, "dropout": 0.0, "window": 124, "triplet_weight": 0.5},
    **{"optimiser": "sgd", "lr": 0.01, "schedule": "cosine", "weight_decay": 1e-4, "batch_size": 32, "epochs": 320},
    **{"standardise": False, "linear_start": False},
}


@dataclass(frozen=True)
class GdltSettings(ScoreSettings):
    epochs: int = with_default(Training, "epochs", 20)
    lr: float = with_default(Training, "lr", 1e-3)
    schedule: Schedule = with_default(Training, "schedule", "cosine")
    width: int = with_default(ClipSettings, "width", 64)
    weight_decay: float = with_default(Training, "weight_decay", 3.0)
    dropout: float = with_default(ClipSettings, "dropout", 0.0)
    grades: int = option(4, "Queries, from the worst grade to the best.", least=2, most=64)
    inner_dropout: float = option(0.3, "Dropout in the transformer.", least=0, most=0.99)
    window: int = option(100, "Training sees a random stretch of so many rows of each video.", least=1)
    triplet_weight: float = option(0.0, "Weight of the loss that keeps the grades apart.", least=0)


class Gdlt(ScoreHead):
    settings_type = GdltSettings
    presets: ClassVar = {"fisv": FIS_V}
    settings: GdltSettings

    def __init__(self, settings: GdltSettings, widths: Mapping[str, int]) -> None:
        super().__init__(settings, widths, adapt=False)
        width = settings.width
        middle = max(width, min(self.encoder.width // 2, 2 * width))
        self.projection = nn.Sequential(
            nn.Linear(self.encoder.width, middle),
            nn.BatchNorm1d(middle),
            nn.ReLU(),
            nn.Linear(middle, width),
            nn.BatchNorm1d(width),
        )
        layer = {"nhead": 1, "dim_feedforward": 3 * width, "dropout": settings.inner_dropout, "batch_first": True}
        self.context = nn.TransformerEncoderLayer(width, **layer)  # type: ignore[arg-type]
        self.decoder = nn.ModuleList(nn.TransformerDecoderLayer(width, **layer) for _ in range(DECODER_LAYERS))  # type: ignore[arg-type]
        self.queries = nn.Parameter(torch.randn(settings.grades, width))
        self.readers = nn.Linear(width, settings.grades)  # each grade's vector is read by its own row

    @classmethod
    def fit_preset(cls, name: str, settings: GdltSettings, features: Mapping[str, FeatureSet]) -> Preset:
        own = ["scores are put on 0.15 to 0.85, not on 0 to 1", "the rate falls to 0, not to 1e-4"]
        return Preset({}, [logo.SELECTION, *own, "for the components score the paper trains 400 epochs (--epochs 400)"])

    def loss(self, batch: Batch, progress: float) -> Tensor:
        grades = self._grades(batch)
        error = F.mse_loss(self._vote(grades), self.wanted_of(batch) / TOP_SCORE)
        return error + self.settings.triplet_weight * triplet_loss(grades.float())

    def estimate(self, batch: Batch) -> Tensor:
        return TOP_SCORE * self._vote(self._grades(batch))

    def _grades(self, batch: Batch) -> Tensor:
        """(videos, grades, width)."""
        if self.training and self.settings.guide == "none":  # GOAT needs the whole video, so it is cut after that
            clips, present = _random_windows(batch["clips"], batch["present"], self.settings.window)
            clips = self.encoder(batch | {"clips": clips})
        elif self.training:
            clips, present = _random_windows(self.encoder(batch), batch["present"], self.settings.window)
        else:
            clips, present = self.encoder(batch), batch["present"]
        own = clips[present]
        projected = self.projection(own if len(own) > 1 else own.repeat(2, 1))[: len(own)]  # batch norm needs two
        moments = projected.new_zeros(*present.shape, projected.shape[1]).index_put_((present,), projected)
        moments = self.context(moments, src_key_padding_mask=~present)
        grades = self.queries.expand(len(moments), -1, -1)
        for layer in self.decoder:
            grades = layer(grades, moments, memory_key_padding_mask=~present)
        return grades

    def _vote(self, grades: Tensor) -> Tensor:
        """From 0 to 1."""
        votes = F.logsigmoid(self.readers(grades).diagonal(dim1=1, dim2=2).float()).softmax(dim=1)
        return (votes * torch.linspace(0, 1, votes.shape[1], device=votes.device)).sum(dim=1)


def triplet_loss(grades: Tensor) -> Tensor:
    """Each vector's furthest one of its own grade must be nearer, by a margin, than the nearest of another."""
    vectors = F.normalize(grades.flatten(0, 1), dim=1)
    distances = 1 - vectors @ vectors.T
    numbers = torch.arange(len(vectors), device=vectors.device) % grades.shape[1]
    is_same = numbers[:, None] == numbers
    furthest_own = distances.masked_fill(~is_same, 0).amax(dim=1)
    nearest_other = distances.masked_fill(is_same, 2).amin(dim=1)
    return (furthest_own - nearest_other + TRIPLET_MARGIN).relu().mean()


def _random_windows(clips: Tensor, present: Tensor, rows: int) -> tuple[Tensor, Tensor]:
    if clips.shape[1] <= rows:
        return clips, present
    spare = (present.sum(dim=1) - rows).clamp(min=0)
    firsts = (torch.rand(len(clips), device=clips.device) * (spare + 1)).long()
    places = firsts[:, None] + torch.arange(rows, device=clips.device)
    videos = torch.arange(len(clips), device=clips.device)[:, None]
    return clips[videos, places], present[videos, places]
