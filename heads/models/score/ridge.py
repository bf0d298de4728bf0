"""Ridge regression on a video's mean features: a head, and the baseline of every score run."""

from collections.abc import Mapping, Sequence
from functools import partial

import numpy as np
from torch import Tensor

from heads.data.examples import Batch, Example, join_by_time
from heads.data.roles import CLIPS, Needs
from heads.models.base import Head, Training
from heads.models.linear import LinearFit
from heads.tasks.score import ScoreTask


class Ridge(Head):
    task_type = ScoreTask

    def __init__(self, settings: Training, widths: Mapping[str, int]) -> None:
        super().__init__(settings, widths)
        self.linear = LinearFit(widths["mean"], 1)

    @classmethod
    def needs(cls, settings: Training) -> Needs:
        return Needs({"backbone": CLIPS}, partial(join_by_time, max_rows=1))

    def prepare(self, train: Sequence[Example]) -> None:
        self.fit(train)

    def fit(self, train: Sequence[Example]) -> np.ndarray:
        """Returns each video's prediction when it is left out."""
        means, scores = np.stack([each.inputs["mean"] for each in train]), np.array([[each.target] for each in train])
        return self.linear.fit(means, scores)[:, 0]

    def predict(self, batch: Batch) -> Tensor:
        return self.linear(batch["mean"])[:, 0]
