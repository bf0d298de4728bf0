"""A head of your own: a label from a weighted mean of the clips.

heads train weighted --backbone i3d --set hidden=32 --plugin own_head.py
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from data_manifests.options import option
from heads.data.examples import Batch, Example
from heads.models import HEADS
from heads.models.base import Head, Standardise, Training
from heads.tasks.label import LabelTask


@dataclass(frozen=True)
class Settings(Training):
    lr: float = option(1e-2, "Learning rate.", least=0)
    hidden: int = option(64, "Width of a clip's vector.", least=1)


class Weighted(Head):
    task_type = LabelTask
    settings_type = Settings

    def __init__(self, settings: Settings, widths: Mapping[str, int]) -> None:
        super().__init__(settings, widths)
        self.standardise = Standardise(widths["clips"])
        self.embed = nn.Sequential(nn.Linear(widths["clips"], settings.hidden), nn.ReLU())
        self.weigh, self.classify = nn.Linear(settings.hidden, 1), nn.Linear(settings.hidden, widths["classes"])

    def prepare(self, train: Sequence[Example]) -> None:
        self.standardise.fit(each.inputs["clips"] for each in train)

    def loss(self, batch: Batch, progress: float) -> Tensor:
        return nn.functional.cross_entropy(self(batch), batch["target"])

    def predict(self, batch: Batch) -> Tensor:
        return self(batch).softmax(-1)

    def forward(self, batch: Batch) -> Tensor:
        clips = self.embed(self.standardise(batch["clips"]))  # (videos, rows, hidden), padded where not `present`
        weights = self.weigh(clips).masked_fill(~batch["present"][..., None], -torch.inf).softmax(1)
        return self.classify((weights * clips).sum(1))


HEADS["weighted"] = Weighted
