"""ASRF (Ishikawa et al., 2021): one branch finds the boundaries, and each span between them takes one label."""

from collections.abc import Mapping, Sequence
from typing import ClassVar

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from heads.data.examples import Batch, Example
from heads.models.segments.base import PLAIN, Segmenter, SegmenterSettings
from heads.models.segments.layers import CHANNELS, TcnStage, jumps, run_stages

REFINEMENTS = 3
BOUNDARY_WEIGHT = 0.1
BOUNDARY_THRESHOLD = 0.5


class Asrf(Segmenter):
    settings_type = SegmenterSettings
    presets: ClassVar = {"logo": PLAIN | {"epochs": 50, "smoothing": 1.0}}

    def __init__(self, settings: SegmenterSettings, widths: Mapping[str, int]) -> None:
        super().__init__(settings, widths)
        self.stages = nn.ModuleList(
            TcnStage(each, self.classes) for each in [self.width, *[self.classes] * REFINEMENTS]
        )
        self.first_boundaries = nn.Linear(CHANNELS, 1)
        self.boundary_stages = nn.ModuleList(TcnStage(1, 1) for _ in range(REFINEMENTS))

    def prepare(self, train: Sequence[Example]) -> None:
        super().prepare(train)
        targets = [np.asarray(example.target)[:: int(self.stride)] for example in train]
        sizes = np.bincount(np.concatenate(targets), minlength=self.classes).clip(min=1)
        boundaries = sum(np.count_nonzero(np.diff(target)) + 1 for target in targets)
        self.register_buffer("class_weights", torch.from_numpy(np.median(sizes) / sizes).float(), persistent=False)
        self.register_buffer(
            "boundary_weight", torch.tensor(float(sum(map(len, targets)) / boundaries)), persistent=False
        )

    def video_loss(self, rows: Tensor, target: Tensor, progress: float) -> Tensor:
        outputs = run_stages(self.stages, rows)
        logits = torch.stack([logits for logits, _ in outputs])
        boundaries = self._boundaries(outputs[0][1])
        wrong = F.cross_entropy(logits.flatten(0, 1), target.repeat(len(logits)), self.get_buffer("class_weights"))
        alike = (-rows.detach().diff(dim=0).norm(dim=1, keepdim=True) / 2).exp()
        unsteady = (jumps(logits, stop_gradient=False) * alike).mean().nan_to_num()
        changes = F.pad(target.diff() != 0, (1, 0), value=True).float().expand_as(boundaries)
        missed = F.binary_cross_entropy_with_logits(boundaries, changes, pos_weight=self.get_buffer("boundary_weight"))
        return wrong + self.settings.smoothing * unsteady + BOUNDARY_WEIGHT * missed

    def run(self, rows: Tensor) -> tuple[Tensor, Tensor]:
        return run_stages(self.stages, rows)[-1]

    def predict(self, batch: Batch) -> Tensor:
        outputs = run_stages(self.stages, next(self.videos(batch))[0])
        labels = vote_between_boundaries(outputs[-1][0], self._boundaries(outputs[0][1])[-1].sigmoid())
        return labels.repeat_interleave(int(self.stride))[None, : batch["rows"].shape[1]]

    def _boundaries(self, features: Tensor) -> Tensor:
        """Logits, (stages, rows)."""
        logits = [self.first_boundaries(features).float()]
        for stage in self.boundary_stages:
            logits.append(stage(logits[-1].sigmoid())[0])
        return torch.stack(logits)[..., 0]


def vote_between_boundaries(logits: Tensor, boundaries: Tensor) -> Tensor:
    """Spans begin at the strict local maxima that pass the threshold. A tie goes to the larger summed score."""
    around = F.pad(boundaries, (1, 1), value=torch.inf)
    spans = ((boundaries >= BOUNDARY_THRESHOLD) & (boundaries > around[:-2]) & (boundaries > around[2:])).cumsum(0)
    votes, scores = (
        logits.new_zeros(int(spans[-1]) + 1, logits.shape[1]).index_add_(0, spans, each)
        for each in (F.one_hot(logits.argmax(1), logits.shape[1]).float(), logits)
    )
    return scores.masked_fill(votes < votes.amax(1, keepdim=True), -torch.inf).argmax(1)[spans]
