"""Ridge regression on a video's mean features: a head, and the baseline of every score run."""

from collections.abc import Mapping, Sequence

import numpy as np
import torch
from torch import Tensor, nn

from cache.arrays import Arrays
from heads.data.examples import Batch, Example
from heads.data.joining import Entries, mean_features
from heads.data.roles import ANY_BACKBONE, Needs
from heads.models.base import Head, Training, sets_of
from heads.models.linear import LinearFit, blocks_of
from heads.tasks.score import ScoreTask
from heads.tasks.score_levels import Levels


class Ridge(Head):
    """With several categories, a second regression serves the videos whose category is known."""

    task_type = ScoreTask

    def __init__(self, settings: Training, widths: Mapping[str, int]) -> None:
        super().__init__(settings, widths)
        self.linear = LinearFit(widths["mean"], 1)
        self.within = WithinCategories(widths["mean"], widths["categories"]) if widths["categories"] > 1 else None

    @classmethod
    def needs(cls, settings: Training) -> Needs:
        return Needs({"backbone": ANY_BACKBONE})

    @classmethod
    def hold(cls, settings: Training, entries: Entries) -> Arrays:
        return mean_features(entries)

    def prepare(self, train: Sequence[Example]) -> None:
        self.left_out_predictions = self._fit(train)

    def _fit(self, train: Sequence[Example]) -> np.ndarray:
        """Returns each video's prediction when it is left out."""
        means = np.stack([each.inputs["mean"] for each in train])
        scores = np.array([each.target for each in train])
        blocks = blocks_of(train)
        sets = sets_of(train, "mean")
        left_out = self.linear.fit(means, scores[:, None], blocks, sets)[:, 0]
        if not self.within:
            return left_out
        return self.within.fit(means, scores, np.array([each.inputs["category"][0] for each in train]), blocks, sets)

    def predict(self, batch: Batch) -> Tensor:
        scores = self.linear(batch["mean"])[:, 0]
        if not self.within:
            return scores
        categories = batch["category"][:, 0]
        return torch.where(self.within.spread[categories] > 0, self.within(batch["mean"], categories), scores)


class WithinCategories(nn.Module):
    """Learns how far a score is from its category's mean, in units of that category's spread."""

    mean: Tensor  # for each category, and last for an unknown one
    spread: Tensor  # zero where nothing is known

    def __init__(self, width: int, categories: int) -> None:
        super().__init__()
        self.linear = LinearFit(width, 1)
        self.register_buffer("mean", torch.zeros(categories + 1))
        self.register_buffer("spread", torch.zeros(categories + 1))

    def fit(
        self, features: np.ndarray, scores: np.ndarray, categories: np.ndarray, blocks: np.ndarray, sets: np.ndarray
    ) -> np.ndarray:
        levels = Levels.of(scores, categories)
        self.mean[:-1] = torch.from_numpy(levels.means)
        self.spread[:-1] = torch.from_numpy(levels.spreads)
        means = levels.means[categories]
        spreads = levels.spreads[categories]
        left_out = self.linear.fit(features, ((scores - means) / spreads)[:, None], blocks, sets)[:, 0]
        return levels.left_out_means + spreads * left_out

    def forward(self, features: Tensor, categories: Tensor) -> Tensor:
        return self.mean[categories] + self.spread[categories] * self.linear(features)[:, 0]
