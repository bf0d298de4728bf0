"""A head with an input of its own: a score from the video's features and from features of its sound.

pipe import loudness loudness/ --fps 10
heads train with-sound --backbone i3d --input sound=loudness --plugin own_input.py
"""

from collections.abc import Mapping, Sequence

import numpy as np
from torch import Tensor

from cache.arrays import Arrays
from heads.data.examples import Batch, Example
from heads.data.joining import Entries, mean_features
from heads.data.roles import CLIP_FEATURES, Needs, Role
from heads.models import HEADS
from heads.models.base import Head, Training
from heads.models.linear import LinearFit, blocks_of
from heads.tasks.score import ScoreTask


class WithSound(Head):
    """Ridge regression, so it has no loss and takes no gradient steps."""

    task_type = ScoreTask

    def __init__(self, settings: Training, widths: Mapping[str, int]) -> None:
        super().__init__(settings, widths)
        self.linear = LinearFit(widths["both"], outputs=1)

    @classmethod
    def needs(cls, settings: Training) -> Needs:
        return Needs({"backbone": CLIP_FEATURES, "sound": Role()})

    @classmethod
    def hold(cls, settings: Training, entries: Entries) -> Arrays:
        loudest = entries["sound"]["features"].max(axis=0)  # over its time steps
        return {"both": np.concatenate([mean_features(entries)["mean"], loudest], dtype=np.float32)}

    def prepare(self, train: Sequence[Example]) -> None:
        inputs = np.stack([each.inputs["both"] for each in train])
        self.linear.fit(inputs, np.array([[each.target] for each in train]), blocks_of(train))

    def predict(self, batch: Batch) -> Tensor:
        return self.linear(batch["both"])[:, 0]


HEADS["with-sound"] = WithSound
