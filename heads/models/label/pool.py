"""A linear classifier on features averaged over a few spans of time: a head, and the baseline of every label run."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
from torch import Tensor

from cache.arrays import Arrays
from data_manifests.options import option
from heads.data.examples import Batch, Example
from heads.data.joining import Entries, span_means
from heads.data.roles import ANY_BACKBONE, Needs
from heads.models.base import Head, Training
from heads.models.calibration import Calibration
from heads.models.linear import LinearFit, blocks_of
from heads.tasks.label import LabelTask


@dataclass(frozen=True)
class PoolSettings(Training):
    spans: int = option(3, "The linear classifier sees the mean of each of this many spans of time.", least=1, most=64)


class Pool(Head):
    task_type = LabelTask
    settings_type = PoolSettings

    def __init__(self, settings: PoolSettings, widths: Mapping[str, int]) -> None:
        super().__init__(settings, widths)
        self.linear = LinearFit(widths["spans"], widths["classes"])
        self.calibration = Calibration(widths["classes"])

    @classmethod
    def needs(cls, settings: PoolSettings) -> Needs:
        return Needs({"backbone": ANY_BACKBONE})

    @classmethod
    def hold(cls, settings: PoolSettings, entries: Entries) -> Arrays:
        return span_means(entries, settings.spans)

    def prepare(self, train: Sequence[Example]) -> None:
        labels = np.array([each.target for each in train])
        regress = partial(self.linear.fit_examples, train, "spans")
        self.left_out_predictions = self.calibration.fit(regress, labels, blocks_of(train))

    def logits(self, batch: Batch) -> Tensor:
        return self.calibration(self.linear(batch["spans"]))

    def explain(self, batch: Batch) -> dict[str, Tensor]:
        return {"representation": self.linear.standardise(batch["spans"])[0]}

    def predict(self, batch: Batch) -> Tensor:
        return self.logits(batch).softmax(-1)
