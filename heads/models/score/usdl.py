"""USDL (Tang et al., 2020): predict a distribution over scores from the mean of a video's clip features."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import ClassVar, Literal

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from cache.store import FeatureSet
from data_manifests.options import option
from heads.data.examples import Batch, Example
from heads.models import logo
from heads.models.base import Preset, Undoable
from heads.models.score.base import TOP_SCORE, ScoreHead, ScoreSettings

BINS = TOP_SCORE + 1  # one for each point
TARGET_SIGMA = 5.0


@dataclass(frozen=True)
class UsdlSettings(ScoreSettings):
    readout: Literal["mean", "argmax"] = option("mean", "Which point of the distribution is the prediction.")


class Usdl(ScoreHead):
    """With the linear start, the logits are added to those of a Gaussian around the start's prediction."""

    settings_type = UsdlSettings
    presets: ClassVar = {"logo": logo.SCORE | {"lr": 3e-4, "weight_decay": 1e-3}}
    settings: UsdlSettings
    bins: Tensor
    start_sigma: Tensor

    def __init__(self, settings: UsdlSettings, widths: Mapping[str, int]) -> None:
        super().__init__(settings, widths)
        hidden = [nn.Linear(settings.width, 256), nn.ReLU(), nn.Linear(256, 128), nn.ReLU()]
        last = nn.Linear(128, BINS)
        self.regressor = nn.Sequential(*hidden, last)
        if self.linear:
            nn.init.zeros_(last.weight)
            nn.init.zeros_(last.bias)
        self.register_buffer("bins", torch.arange(float(BINS)), persistent=False)
        self.register_buffer("start_sigma", torch.tensor(TARGET_SIGMA))

    @classmethod
    def fit_preset(cls, name: str, settings: UsdlSettings, features: Mapping[str, FeatureSet]) -> Preset:
        departures = logo.score_departures(settings.guide, features)
        departures.append(
            Undoable("the prediction is the distribution's mean, not its most likely bin", "readout", "argmax")
        )
        if settings.guide == "none":
            return Preset({}, [*departures, "no recipe is published without GOAT; lr is the code's default"])
        return Preset({"lr": 1e-5, "weight_decay": 1e-4} if logo.is_swin(features) else {"lr": 7e-6}, departures)

    def prepare(self, train: Sequence[Example]) -> None:
        super().prepare(train)
        errors = self.get_buffer("wanted") - TOP_SCORE / 2
        self.start_sigma.copy_((TARGET_SIGMA**2 + errors.square().mean()).sqrt())

    def loss(self, batch: Batch, progress: float) -> Tensor:
        logits = self._logits(batch)
        if self.linear:
            logits = logits + self._gaussian_logits(self.get_buffer("left_out")[batch["index"]], self.start_sigma)
        target = self._gaussian_logits(self.points(batch["target"]), TARGET_SIGMA).log_softmax(-1)
        return F.kl_div(logits.log_softmax(-1), target, reduction="none", log_target=True).mean()

    def estimate(self, batch: Batch) -> Tensor:
        if not self.linear:
            return self._read(self._logits(batch))
        start = self._gaussian_logits(self.points(self.linear.predict(batch)), self.start_sigma)
        return TOP_SCORE / 2 + self._read(start + self._logits(batch)) - self._read(start)

    def _logits(self, batch: Batch) -> Tensor:
        return self.regressor(self.encoder.mean(batch)).float()

    def _gaussian_logits(self, centres: Tensor, sigma: Tensor | float) -> Tensor:
        return -0.5 * ((self.bins - centres[:, None]) / sigma).square()

    def _read(self, logits: Tensor) -> Tensor:
        return logits.softmax(-1) @ self.bins if self.settings.readout == "mean" else logits.argmax(-1)
