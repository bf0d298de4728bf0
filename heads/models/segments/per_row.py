"""A linear classifier of each row on its own: a head, and the baseline of every segments run."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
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
        rows = np.concatenate([each.inputs["rows"][::step] for each in train], dtype=np.float32)
        labels = [np.asarray(each.target)[::step] for each in train]
        blocks = spread_over_steps(blocks_of(train), list(map(len, labels)))
        regress = partial(self.linear.fit, rows, sets=sets_of(train, "rows"))
        self.calibration.fit(regress, np.concatenate(labels), blocks)

    def predict(self, batch: Batch) -> Tensor:
        return self.calibration(self.linear(batch["rows"])).argmax(-1)
