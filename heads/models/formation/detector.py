"""LOGO's formation detector (Zhang et al., 2023): which of a frame's patches hold a vertex, and where in them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import ClassVar, Literal

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from cache.arrays import Arrays
from cache.store import FeatureSet
from data_manifests import InputError
from data_manifests.options import option, with_default
from heads.data.examples import Batch, Example
from heads.data.joining import Entries
from heads.data.roles import Needs
from heads.models.base import Head, Preset, Schedule, Standardise, Training
from heads.models.formation.per_patch import PerPatch, sampled_patches
from heads.tasks.polygons import PolygonsTask
from pipeline.extractors.patches import GRID
from pipeline.networks.positions import position_encoding


@dataclass(frozen=True)
class FormationSettings(Training):
    epochs: int = with_default(Training, "epochs", 30)
    lr: float = with_default(Training, "lr", 1e-3)
    batch_size: int = with_default(Training, "batch_size", 4)
    schedule: Schedule = with_default(Training, "schedule", "ramp")
    precision: Literal["exact", "fast"] = with_default(Training, "precision", "fast")
    width: int = option(128, "Width of a patch's vector.", least=4, most=8192)
    heads: int = option(4, "Attention heads.", least=1)
    dropout: float = option(0.1, "Share of a frame's channels dropped in training.", least=0, most=0.99)
    standardise: bool = option(True, "Standardise the inputs by the training set.")

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.width % self.heads or self.width % 2:
            raise InputError(f"width = {self.width} must be even, and a multiple of heads = {self.heads}.")


class FormationDetector(Head):
    task_type = PolygonsTask
    settings_type = FormationSettings
    presets: ClassVar = {"logo": {"width": 1024, "heads": 8, "lr": 1e-4}}
    prediction_batch = 4
    places: Tensor

    def __init__(self, settings: FormationSettings, widths: Mapping[str, int]) -> None:
        super().__init__(settings, widths)
        self.settings = settings
        width = settings.width
        self.standardise = Standardise(widths["mean"])
        self.dropout = nn.Dropout(settings.dropout)
        self.embedding = nn.Linear(widths["mean"], width)
        self.attention = nn.TransformerEncoderLayer(width, settings.heads, 2 * width, dropout=0, batch_first=True)
        self.is_vertex, self.offset = (
            nn.Sequential(nn.Linear(width, width), nn.ReLU(), nn.Linear(width, outputs)) for outputs in (1, 2)
        )
        self.register_buffer("places", position_encoding(GRID, GRID, width), persistent=False)

    @classmethod
    def needs(cls, settings: FormationSettings) -> Needs:
        return PerPatch.needs(settings)

    @classmethod
    def hold(cls, settings: FormationSettings, entries: Entries) -> Arrays:
        return PerPatch.hold(settings, entries)

    @classmethod
    def fit_preset(cls, name: str, settings: FormationSettings, features: Mapping[str, FeatureSet]) -> Preset:
        return Preset({}, ["the paper gives only the number of patches and the outline; all else is our choice"])

    def prepare(self, train: Sequence[Example]) -> None:
        if self.settings.standardise:
            self.standardise.fit(patches for patches, _ in sampled_patches(train))
        share = np.mean([np.asarray(example.target)[:, 0].mean() for example in train])
        # The full odds would make a probability of 0.5 mean almost nothing.
        self.register_buffer("vertex_weight", torch.tensor(float(share**-0.5)), persistent=False)

    def loss(self, batch: Batch, progress: float) -> Tensor:
        patches = self._patches(batch["patches"])
        target = batch["target"]
        logits = self.is_vertex(patches)[..., 0].float()
        holds = target[..., 0]
        errors = (self.offset(patches[holds > 0]).float() - target[holds > 0][:, 1:]).square()
        found = F.binary_cross_entropy_with_logits(logits, holds, pos_weight=self.get_buffer("vertex_weight"))
        return found + errors.mean().nan_to_num()

    def predict(self, batch: Batch) -> Tensor:
        """(frames, patches, 3): the probability of a vertex, and its offset from the patch's centre, in patches."""
        patches = self._patches(batch["patches"])
        return torch.cat([self.is_vertex(patches).sigmoid(), self.offset(patches)], dim=-1)

    def embed(self, batch: Batch) -> Tensor:
        return torch.cat([self._patches(some).mean(1) for some in batch["patches"][0].split(self.prediction_batch)])

    def _patches(self, frames: Tensor) -> Tensor:
        features = self.standardise(frames.flatten(1, 2).float())
        return self.attention(self.embedding(features * self.dropout(torch.ones_like(features[:, :1]))) + self.places)
