"""What the trained score heads share: the clip encoder, the scale of the scores, and the closed-form start.

By default a head learns corrections to the kernel head. On a few dozen videos that keeps what a closed form can learn,
which a network trained from scratch does not reach.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from cache.arrays import Arrays
from data_manifests import InputError
from data_manifests.options import option
from heads.data.examples import Batch, Example
from heads.data.joining import Entries, join_by_time
from heads.data.roles import Needs
from heads.models.clips import ClipEncoder, ClipSettings
from heads.models.goat import LOGO_CLIPS
from heads.models.kernel import ScoreKernel, hold_steps_and_length
from heads.models.score.ridge import Ridge
from heads.models.trust import CorrectingHead, StartSettings, earned_trust
from heads.tasks import Task
from heads.tasks.score import ScoreTask

TOP_SCORE = 100
MARGIN = 15  # points left free at both ends of the scale, so that the best and worst targets are not at its limits


@dataclass(frozen=True)
class ScoreSettings(ClipSettings, StartSettings):
    scale_scores: bool = option(True, "Put the training scores on 15 to 85; otherwise they must lie in 0 to 100.")


class ScoreHead(CorrectingHead):
    """Networks work in points, from 0 to 100."""

    task_type = ScoreTask
    prediction_batch = 8
    scale: Tensor  # the score of 0 points, and of one point
    settings: ScoreSettings

    def __init__(self, settings: ScoreSettings, widths: Mapping[str, int], chunks: int = 1, adapt: bool = True) -> None:
        super().__init__(settings, widths)
        self.settings = settings
        self.encoder = ClipEncoder(settings, widths, chunks, adapt)
        self.add_start(ScoreKernel, Ridge, widths)
        self.register_buffer("scale", torch.tensor([0.0, 1.0]))

    @classmethod
    def needs(cls, settings: ScoreSettings) -> Needs:
        return Needs(settings.roles)

    @classmethod
    def hold(cls, settings: ScoreSettings, entries: Entries) -> Arrays:
        held = join_by_time(entries, LOGO_CLIPS)
        if settings.starts_from_kernel:
            held |= hold_steps_and_length(entries, LOGO_CLIPS)
        return held

    def lr_multipliers(self) -> dict[str, float]:
        return {"encoder.graph.": self.settings.graph_lr}

    def check(self, examples: Sequence[Example]) -> None:
        self.encoder.check(examples)

    def prepare(self, train: Sequence[Example]) -> None:
        self.encoder.prepare(train)
        scores = np.array([example.target for example in train])
        if self.settings.scale_scores:
            point = np.ptp(scores) / (TOP_SCORE - 2 * MARGIN)
            self.scale.copy_(torch.tensor([scores.min() - MARGIN * point, point]))
        elif scores.min() < 0 or scores.max() > TOP_SCORE:
            raise InputError(
                f"The scores run from {scores.min():g} to {scores.max():g}, but unscaled ones must lie in 0 to 100. "
                "Add --set scale_scores=true."
            )
        truth = self.points(torch.from_numpy(scores).float())
        start: Tensor | float = TOP_SCORE / 2
        if self.linear:  # which fits its own training videos almost perfectly; left-out ones show its real errors
            self.linear.prepare(train)
            self.left_out_predictions = self.linear.left_out_predictions
            start = self.points(torch.as_tensor(self.left_out_predictions).float())
        self.register_buffer("left_out", start + torch.zeros_like(truth), persistent=False)
        self.register_buffer("wanted", truth - start + TOP_SCORE / 2, persistent=False)

    def conclude(self, task: Task, train: Sequence[Example], left_out: Mapping[str, Sequence[np.ndarray]]) -> None:
        if not self.earns_trust:
            return
        start = np.asarray(self.left_out_predictions)
        errors = np.array([each.target for each in train]) - start
        corrections = np.array(left_out.get("trial", np.zeros(len(train))))
        trust = earned_trust(lambda trust: np.square(errors - trust * corrections), train)
        self.trust.fill_(trust)
        self.left_out_predictions = start + trust * corrections

    def points(self, scores: Tensor) -> Tensor:
        return (scores - self.scale[0]) / self.scale[1]

    def wanted_of(self, batch: Batch) -> Tensor:
        """What the network should give for these training videos: their points, or 50 plus the start's error."""
        return self.get_buffer("wanted")[batch["index"]]

    def estimate(self, batch: Batch) -> Tensor:
        """The network's answer, in the terms of `wanted_of`."""
        raise NotImplementedError

    def explain(self, batch: Batch) -> dict[str, Tensor]:
        return self.encoder.explain(batch)

    def predict(self, batch: Batch) -> Tensor:
        if not self.linear:
            return self.scale[0] + self.estimate(batch) * self.scale[1]
        start = self.linear.predict(batch)
        return start + self.has_trained * self.trust * self.correction(batch) if self.trust else start

    def correction(self, batch: Batch) -> Tensor:
        return (self.estimate(batch) - TOP_SCORE / 2) * self.scale[1]
