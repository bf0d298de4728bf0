"""A linear classifier of each row on its own: a head, and the baseline of every segments run."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
import torch
from torch import Tensor

from cache.arrays import Arrays
from heads.data.examples import Batch, Example
from heads.data.joining import Entries
from heads.data.roles import CLIP_FEATURES, Needs
from heads.models.base import Head, Training, sets_of
from heads.models.calibration import Calibration
from heads.models.linear import LinearFit, blocks_of, spread_over_steps
from heads.models.segments.base import hold_steps
from heads.tasks.segments import SegmentSettings, SegmentsTask

MAX_FITTED_ROWS = 20_000  # evenly spaced; their neighbours add little


@dataclass(frozen=True)
class PerRowSettings(Training, SegmentSettings):
    pass


class PerRow(Head):
    task_type = SegmentsTask
    settings_type = PerRowSettings

    def __init__(self, settings: PerRowSettings, widths: Mapping[str, int]) -> None:
        super().__init__(settings, widths)
        self.linear = LinearFit(widths["rows"], widths["classes"])
        self.calibration = Calibration(widths["classes"])

    @classmethod
    def needs(cls, settings: PerRowSettings) -> Needs:
        return Needs({"backbone": CLIP_FEATURES})

    @classmethod
    def hold(cls, settings: PerRowSettings, entries: Entries) -> Arrays:
        return hold_steps(entries)

    def prepare(self, train: Sequence[Example]) -> None:
        step = -(-sum(len(each.inputs["rows"]) for each in train) // MAX_FITTED_ROWS)
        seen = (self.seen(torch.from_numpy(each.inputs["rows"]).float()) for each in train)
        rows = np.concatenate([each[::step].numpy().copy() for each in seen])
        labels = [np.asarray(each.target)[::step] for each in train]
        blocks = spread_over_steps(blocks_of(train), list(map(len, labels)))
        regress = partial(self.linear.fit, rows, sets=sets_of(train, "rows"))
        left_out = self.calibration.fit(regress, np.concatenate(labels), blocks)
        by_video = np.split(left_out, np.cumsum(list(map(len, labels)))[:-1])
        self.left_out_predictions = [
            own[np.minimum((np.arange(len(each.inputs["rows"])) + step // 2) // step, len(own) - 1)]
            for own, each in zip(by_video, train, strict=True)
        ]

    def seen(self, rows: Tensor) -> Tensor:
        """What the classifier reads of one video's (rows, width)."""
        return rows

    def blendable(self, batch: Batch) -> Tensor:
        return self.calibration(self.linear(self.seen(batch["rows"][0])[None])).softmax(-1)

    def predict(self, batch: Batch) -> Tensor:
        return self.blendable(batch).argmax(-1)
