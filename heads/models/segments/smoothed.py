"""The kernel head for segments: the linear classifier of rows, after each is averaged with its neighbours in time."""

from collections.abc import Mapping, Sequence

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from heads.data.examples import Example
from heads.models.segments.per_row import PerRow, PerRowSettings
from heads.tasks.segment_metrics import runs_of

SPREADS = (1 / 16, 1 / 8, 1 / 4)  # the Gaussian's standard deviation, as a share of a typical segment
WIDEST = 30.0  # rows


class StepKernel(PerRow):
    spread: Tensor  # in rows

    def __init__(self, settings: PerRowSettings, widths: Mapping[str, int]) -> None:
        super().__init__(settings, widths)
        self.register_buffer("spread", torch.ones(()))

    def prepare(self, train: Sequence[Example]) -> None:
        """The spread is the one whose left-out probabilities are nearest the truth."""
        wanted = np.concatenate([np.asarray(each.target) for each in train])
        runs = np.concatenate([runs_of(np.asarray(each.target)) for each in train])
        rarer = runs[runs[:, 2] != np.bincount(wanted).argmax()]  # the commonest class is most often background
        typical = np.median(rarer[:, 1] - rarer[:, 0]) if len(rarer) else 1.0

        errors = {}
        for spread in dict.fromkeys(min(WIDEST, share * typical) for share in SPREADS):
            self.spread.fill_(spread)
            super().prepare(train)
            said = np.concatenate(self.left_out_predictions)
            errors[spread] = np.square(said - np.eye(said.shape[1])[wanted]).sum()
        if (best := min(errors, key=errors.__getitem__)) != spread:
            self.spread.fill_(best)
            super().prepare(train)

    def seen(self, rows: Tensor) -> Tensor:
        reach = int(3 * self.spread) + 1
        weights = (-0.5 * (torch.arange(-reach, reach + 1, device=rows.device) / self.spread).square()).softmax(dim=0)
        padded = F.pad(rows.T[None], (reach, reach), "replicate")[0].T.contiguous()
        smoothed = torch.zeros_like(rows)
        for shift, weight in enumerate(weights.tolist()):
            smoothed.add_(padded[shift : shift + len(rows)], alpha=weight)
        return smoothed
