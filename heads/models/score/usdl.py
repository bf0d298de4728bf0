"""USDL (Tang et al., 2020): predict a distribution over scores from the mean of a video's clip features.

By default the network starts from ridge regression and learns corrections to it. On a few dozen videos that keeps
what a linear model can learn, which a network trained from scratch does not reach.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import ClassVar, Literal

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from cache.store import FeatureSet
from data_manifests import InputError
from data_manifests.options import option
from heads.data.examples import Batch, Example
from heads.models.base import Head, Preset, Standardise, Training
from heads.models.score.logo import SHARED_VALUES, departures_of
from heads.models.score.ridge import Ridge
from heads.tasks.score import ScoreTask

BINS = 101
TARGET_SIGMA = 5.0  # bins
MARGIN = 3 * TARGET_SIGMA  # bins left free at both ends, so that the best and worst targets are whole Gaussians


@dataclass(frozen=True)
class UsdlSettings(Training):
    width: int = option(128, "Clip features of another width are projected to this.", least=1, most=8192)
    dropout: float = option(0.5, "Share of the input features dropped in training.", least=0, most=0.99)
    standardise: bool = option(True, "Standardise the inputs by the training set.")
    linear_start: bool = option(True, "Start from ridge regression, and learn corrections to it.")
    scale_scores: bool = option(True, "Spread the training scores over the bins; otherwise bin b is the score b.")
    readout: Literal["mean", "argmax"] = option("mean", "Which point of the distribution is the prediction.")
    regressor: Literal["usdl"] = option("usdl", "What turns the video's vector into a score.")


class Usdl(Head):
    task_type = ScoreTask
    settings_type: ClassVar[type[Training]] = UsdlSettings
    presets: ClassVar = {"logo": {**SHARED_VALUES, "lr": 3e-4}}
    bins: Tensor
    score_scale: Tensor  # the score of bin 0, and the width of a bin
    start_sigma: Tensor

    def __init__(self, settings: UsdlSettings, widths: Mapping[str, int]) -> None:
        super().__init__(settings, widths)
        self.settings, width = settings, settings.width
        self.standardise = Standardise(widths["clips"])
        self.dropout = nn.Dropout(settings.dropout)
        self.adapter = nn.Sequential()
        if widths["clips"] != width:
            self.adapter.extend([nn.Linear(widths["clips"], width), nn.ReLU()])
        self.regressor = nn.Sequential(
            nn.Linear(width, 256), nn.ReLU(), nn.Linear(256, 128), nn.ReLU(), last := nn.Linear(128, BINS)
        )
        self.linear = Ridge(settings, widths) if settings.linear_start else None
        if self.linear:
            nn.init.zeros_(last.weight)
            nn.init.zeros_(last.bias)
        self.register_buffer("bins", torch.arange(float(BINS)), persistent=False)
        self.register_buffer("score_scale", torch.tensor([0.0, 1.0]))
        self.register_buffer("start_sigma", torch.tensor(TARGET_SIGMA))

    @classmethod
    def fit_preset(cls, name: str, settings: UsdlSettings, features: Mapping[str, FeatureSet]) -> Preset:
        return Preset({}, [*departures_of(features), "no recipe is published without GOAT; lr is the code's default"])

    def prepare(self, train: Sequence[Example]) -> None:
        scores = np.array([example.target for example in train])
        if self.settings.scale_scores:
            bin_width = np.ptp(scores) / (BINS - 1 - 2 * MARGIN)
            self.score_scale.copy_(torch.tensor([scores.min() - MARGIN * bin_width, bin_width]))
        elif scores.min() < 0 or scores.max() > BINS - 1:
            raise InputError(
                f"The scores run from {scores.min():g} to {scores.max():g}, but unscaled bins hold 0 to 100. "
                "Add --set scale_scores=true."
            )
        if self.settings.standardise:
            self.standardise.fit([example.inputs["clips"] for example in train])
        if self.linear:
            # Ridge fits its own training videos almost perfectly. Its left-out predictions show its real errors.
            left_out = self.linear.fit(train)
            self.register_buffer("left_out", torch.from_numpy(left_out).float(), persistent=False)
            typical_error = np.sqrt(np.square(left_out - scores).mean()) / float(self.score_scale[1])
            self.start_sigma.fill_(np.hypot(TARGET_SIGMA, typical_error))

    def mix_clips(self, clips: Tensor, batch: Batch) -> Tensor:
        """What happens to the (batch, rows, width) clips before they are averaged: here, nothing."""
        return clips

    def loss(self, batch: Batch, progress: float) -> Tensor:
        logits = self._logits(batch)
        if self.linear:
            logits = logits + self._gaussian_logits(self.get_buffer("left_out")[batch["index"]], self.start_sigma)
        target = self._gaussian_logits(batch["target"], TARGET_SIGMA).log_softmax(-1)
        return F.kl_div(logits.log_softmax(-1), target, reduction="none", log_target=True).mean()

    def predict(self, batch: Batch) -> Tensor:
        logits = self._logits(batch)
        if not self.linear:
            return self._read(logits)
        linear = self.linear.predict(batch)
        start = self._gaussian_logits(linear, self.start_sigma)
        return linear + (self._read(start + logits) - self._read(start))  # untrained, exactly the linear prediction

    def _logits(self, batch: Batch) -> Tensor:
        # One mask for the whole video, since masks that differ between its clips would average out.
        kept = self.dropout(torch.ones_like(batch["clips"][:, :1]))
        clips = self.mix_clips(self.adapter(self.standardise(batch["clips"]) * kept), batch)
        present = batch["present"][..., None]
        return self.regressor((clips * present).sum(1) / present.sum(1)).float()

    def _gaussian_logits(self, scores: Tensor, sigma: Tensor | float) -> Tensor:
        centres = (scores - self.score_scale[0]) / self.score_scale[1]
        return -0.5 * ((self.bins - centres[:, None]) / sigma).square()

    def _read(self, logits: Tensor) -> Tensor:
        bin = logits.softmax(-1) @ self.bins if self.settings.readout == "mean" else logits.argmax(-1)
        return self.score_scale[0] + bin * self.score_scale[1]
