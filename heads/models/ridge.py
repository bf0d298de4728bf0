"""Ridge regression on a video's mean features: a head, and the baseline of every score run."""

from collections.abc import Mapping, Sequence

import numpy as np
import torch
from torch import Tensor

from heads.examples import Batch, Example
from heads.models.base import Head, Standardise, Training
from heads.tasks.score import ScoreTask

PENALTIES_PER_FEATURE = np.logspace(-3, 3, 25)


class Ridge(Head):
    task = ScoreTask()
    max_rows = 1
    weight: Tensor
    bias: Tensor

    def __init__(self, settings: Training, widths: Mapping[str, int]) -> None:
        super().__init__(settings, widths)
        self.standardise = Standardise(widths["mean"])
        self.register_buffer("weight", torch.zeros(widths["mean"]))
        self.register_buffer("bias", torch.zeros(()))

    def prepare(self, train: Sequence[Example]) -> None:
        self.fit(train)

    def fit(self, train: Sequence[Example]) -> np.ndarray:
        """Choose the penalty by leaving each video out in turn. Returns each video's prediction when left out."""
        from sklearn.linear_model import RidgeCV  # slow to import, and prediction does without

        means = np.stack([example.inputs["mean"] for example in train])
        self.standardise.fit([means])
        features = self.standardise(torch.from_numpy(means)).double().numpy()
        penalties = PENALTIES_PER_FEATURE * means.shape[1]
        # With a scorer, RidgeCV keeps the held-out predictions themselves.
        fitted = RidgeCV(penalties, scoring="neg_mean_squared_error", store_cv_results=True)
        fitted.fit(features, [example.target for example in train])
        self.weight.copy_(torch.from_numpy(fitted.coef_))
        self.bias.fill_(fitted.intercept_)
        return fitted.cv_results_[:, np.argmin(abs(penalties - fitted.alpha_))]

    def predict(self, batch: Batch) -> Tensor:
        return (self.standardise(batch["mean"]) * self.weight).sum(-1) + self.bias
