"""A linear classifier on features averaged over a few spans of time: a head, and the baseline of every label run."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from data_manifests.options import option
from heads.data.examples import SPANS, Batch, Example, span_means
from heads.data.roles import ANY_BACKBONE, Needs
from heads.models.base import Head, Training
from heads.models.linear import LinearFit
from heads.tasks.label import LabelTask

SHARPNESSES = np.logspace(-1, 2, 61)


@dataclass(frozen=True)
class PoolSettings(Training):
    spans: int = option(
        SPANS, "The linear classifier sees the mean of each of this many spans of time.", least=1, most=64
    )


class Pool(Head):
    """Ridge regression onto each class's indicator, scaled so that left-out clips get honest probabilities."""

    task_type = LabelTask
    settings_type = PoolSettings
    sharpness: Tensor

    def __init__(self, settings: PoolSettings, widths: Mapping[str, int]) -> None:
        super().__init__(settings, widths)
        self.classes = widths["classes"]
        self.linear = LinearFit(widths["spans"], self.classes)
        self.register_buffer("sharpness", torch.ones(()))

    @classmethod
    def needs(cls, settings: PoolSettings) -> Needs:
        return Needs({"backbone": ANY_BACKBONE}, partial(span_means, spans=settings.spans))

    def prepare(self, train: Sequence[Example]) -> None:
        targets = torch.tensor([each.target for each in train])
        indicators = F.one_hot(targets, self.classes).double().numpy()
        left_out = torch.from_numpy(self.linear.fit(np.stack([each.inputs["spans"] for each in train]), indicators))
        # Allowing for one mistake keeps the scale finite when every left-out clip is right.
        losses = [F.cross_entropy(left_out * each, targets, label_smoothing=1 / len(train)) for each in SHARPNESSES]
        self.sharpness.fill_(SHARPNESSES[np.argmin(losses)])

    def logits(self, batch: Batch) -> Tensor:
        return self.linear(batch["spans"]) * self.sharpness

    def explain(self, batch: Batch) -> dict[str, Tensor]:
        return {"representation": self.linear.standardise(batch["spans"])[0]}

    def predict(self, batch: Batch) -> Tensor:
        return self.logits(batch).softmax(-1)
