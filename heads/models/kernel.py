"""Kernel ridge regressions on summaries over time, stacked by their left-out predictions. All of it is closed form.

Each kernel is the product of two videos' summaries, so its regression is solved among the videos but kept as one weight
for each feature. The first of them is the linear baseline's own.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from cache.arrays import Arrays
from cache.store import FeatureSet
from data_manifests.options import option
from heads.data.examples import Batch, Example
from heads.data.joining import Entries, averaged_down, joined_backbone, mean_features
from heads.data.roles import ANY_BACKBONE, Needs
from heads.models.base import Head, Training
from heads.models.calibration import Calibration
from heads.models.label.pool import Pool, PoolSettings
from heads.models.linear import LinearFit, blocks_of, means_without_block
from heads.models.summaries import SUMMARIES, Summariser
from heads.tasks.label import LabelTask
from heads.tasks.score import ScoreTask
from heads.tasks.score_levels import Levels
from pipeline.sampling import middles

MOST_STEPS, FEWEST_STEPS = 128, 2  # of a video
STEPS_IN_MEMORY = 300_000  # of all videos
MOST_VIDEOS = 2000  # that the kernels beyond the baseline's learn from
STACKING_PENALTY = 0.03  # as a share of the predictions' variance; it splits weight among kernels that agree


@dataclass(frozen=True)
class KernelSettings(Training):
    steps: int = option(MOST_STEPS, "A video is averaged down to so many steps; fewer for many videos.", least=1)


@dataclass(frozen=True)
class LabelKernelSettings(KernelSettings, PoolSettings):
    pass


def hold_steps_and_length(entries: Entries, most_steps: int) -> Arrays:
    """`steps` (steps, width), their number, and the `duration`: in seconds, or in steps for want of a clock."""
    backbone = joined_backbone(entries)
    steps = averaged_down(backbone["features"], min(most_steps, MOST_STEPS))
    duration = np.ptp(backbone["times"]) or len(backbone["times"])
    return {"steps": steps, "step_count": np.array([len(steps)]), "duration": np.array([duration], np.float32)}


class KernelStack(nn.Module):
    weights: Tensor  # of each regression
    centre: Tensor  # the targets' mean

    def __init__(self, widths: Mapping[str, int], baseline_input: str, outputs: int) -> None:
        super().__init__()
        self.baseline_input = baseline_input
        self.set_widths = [width for name, width in widths.items() if name.startswith("set ")]
        self.summarisers = nn.ModuleList(map(Summariser, self.set_widths))
        self.baseline = LinearFit(widths[baseline_input], outputs)
        self.kernels = nn.ModuleList([LinearFit(1, outputs)])
        self.names = ["mean", "length"]
        for number, summariser in enumerate(self.summarisers, 1):
            for name, width in summariser.widths.items():  # type: ignore[union-attr, operator]
                self.kernels.append(LinearFit(width, outputs, each_feature=SUMMARIES[name]))
                self.names.append(f"{name} of set {number}" if len(self.set_widths) > 1 else name)
        self.register_buffer("weights", torch.zeros(len(self.names)))
        self.register_buffer("centre", torch.zeros(outputs))

    def fit(self, train: Sequence[Example], targets: np.ndarray, blocks: np.ndarray) -> np.ndarray:
        """To (videos, outputs) targets. Returns each video's outputs when its whole block is left out."""
        chosen = _whole_blocks(blocks, MOST_VIDEOS)
        inputs = [{name: torch.from_numpy(train[place].inputs[name]) for name in HELD} for place in chosen]
        for number, summariser in enumerate(self.summarisers):
            summariser.fit([each["steps"].split(self.set_widths, dim=1)[number].numpy() for each in inputs])  # type: ignore[operator]
        summaries = [torch.stack(each).numpy() for each in zip(*map(self._summaries, inputs), strict=True)]

        # A block's absence moves the mean away from its own targets. That would look like evidence against them.
        usual = means_without_block(targets, blocks)
        usual_of_chosen = means_without_block(targets[chosen], blocks[chosen])
        baseline = self.baseline.fit_examples(train, self.baseline_input, targets, blocks) - usual
        evidence = [baseline[chosen]]
        for kernel, own in zip(self.kernels, summaries, strict=True):
            evidence.append(kernel.fit(own, targets[chosen], blocks[chosen]) - usual_of_chosen)  # type: ignore[operator]
        weights = _stacked(np.array(evidence), (targets - usual)[chosen])
        # Few groups cannot settle many weights, so they are drawn toward the baseline alone.
        shrinkage = len(weights) / (len(weights) + len(np.unique(blocks[chosen])) * targets.shape[1])
        weights = (1 - shrinkage) * weights + shrinkage * np.eye(len(weights))[0]
        self.weights.copy_(torch.from_numpy(weights))
        self.centre.copy_(torch.from_numpy(targets.mean(axis=0)))

        left_out = usual + weights[0] * baseline
        left_out[chosen] += np.tensordot(weights[1:], evidence[1:], axes=1)
        for place in np.setdiff1d(np.arange(len(train)), chosen):
            left_out[place] += self._of_kernels(
                {name: torch.from_numpy(train[place].inputs[name]) for name in HELD}
            ).numpy()
        return left_out

    def forward(self, batch: Batch) -> Tensor:
        videos = [{name: batch[name][place] for name in HELD} for place in range(len(batch["steps"]))]
        baseline = self.weights[0] * (self.baseline(batch[self.baseline_input]) - self.centre)
        return self.centre + baseline + torch.stack(list(map(self._of_kernels, videos)))

    def shares(self) -> dict[str, float]:
        weights = self.weights.tolist()
        return {name: weight / sum(weights) for name, weight in zip(self.names, weights, strict=True) if weight}

    def _of_kernels(self, video: Mapping[str, Tensor]) -> Tensor:
        total = torch.zeros_like(self.centre)
        if self.weights[1:].any():
            for kernel, weight, summary in zip(self.kernels, self.weights[1:], self._summaries(video), strict=True):
                if weight:
                    total += weight * (kernel(summary[None].to(total.device))[0] - self.centre)
        return total

    def _summaries(self, video: Mapping[str, Tensor]) -> list[Tensor]:
        """In the order of `kernels`."""
        sets = video["steps"][: int(video["step_count"])].split(self.set_widths, dim=1)
        summaries = [video["duration"].cpu().log()]
        for summariser, steps in zip(self.summarisers, sets, strict=True):
            summaries += summariser(steps).values()
        return summaries


HELD = ("steps", "step_count", "duration")


def _whole_blocks(blocks: np.ndarray, most: int) -> np.ndarray:
    """About so many places. Blocks are kept whole unless they are so large that few would be left."""
    if len(blocks) <= most:
        return np.arange(len(blocks))
    places = np.flatnonzero(blocks % -(-len(blocks) // most) == 0)
    if len(np.unique(blocks[places])) < 10:
        places = np.arange(len(blocks))
    return places[np.unique(middles(len(places), most))]


def _stacked(evidence: np.ndarray, targets: np.ndarray) -> np.ndarray:
    """Non-negative weights for (kernels, videos, outputs). If none helps, the baseline stands alone."""
    from scipy.optimize import nnls  # slow to import, and prediction does without

    columns = evidence.reshape(len(evidence), -1).T
    penalty = np.sqrt(STACKING_PENALTY * np.square(columns).sum(axis=0).mean() + 1e-12) * np.eye(len(evidence))
    weights, _ = nnls(np.vstack([columns, penalty]), np.append(targets, np.zeros(len(evidence))))
    return weights if weights.sum() > 1e-3 else np.eye(len(evidence))[0]


class _Kernel(Head):
    stack: KernelStack

    @classmethod
    def needs(cls, settings: Any) -> Needs:
        return Needs({"backbone": ANY_BACKBONE})

    @classmethod
    def defaults_for(cls, features: Mapping[str, FeatureSet], videos: int) -> dict[str, Any]:
        return {"steps": steps_for(videos)}

    def remarks(self) -> list[str]:
        shares = sorted(self.stack.shares().items(), key=lambda each: -each[1])
        listed = ", ".join(f"{name} {share:.0%}" for name, share in shares if share >= 0.005)
        return [f"The kernels' weights, by how they predict left-out training videos: {listed}."]


def steps_for(videos: int) -> int:
    return int(np.clip(STEPS_IN_MEMORY // max(1, videos), FEWEST_STEPS, MOST_STEPS))


class ScoreKernel(_Kernel):
    """With several categories it learns how far a score is from its category's mean, as `ridge` does."""

    task_type = ScoreTask
    settings_type = KernelSettings
    mean: Tensor  # for each category, and last for an unknown one
    spread: Tensor  # zero where nothing is known

    def __init__(self, settings: Training, widths: Mapping[str, int]) -> None:
        super().__init__(settings, widths)
        self.stack = KernelStack(widths, "mean", 1)
        self.without_category = LinearFit(widths["mean"], 1) if widths["categories"] > 1 else None
        self.register_buffer("mean", torch.zeros(widths["categories"] + 1))
        self.register_buffer("spread", torch.ones(widths["categories"] + 1))

    @classmethod
    def hold(cls, settings: KernelSettings, entries: Entries) -> Arrays:
        return mean_features(entries) | hold_steps_and_length(entries, settings.steps)

    def prepare(self, train: Sequence[Example]) -> None:
        scores = np.array([each.target for each in train])
        blocks = blocks_of(train)
        if not self.without_category:
            self.left_out_predictions = self.stack.fit(train, scores[:, None], blocks)[:, 0]
            return
        self.without_category.fit_examples(train, "mean", scores[:, None], blocks)
        categories = np.array([each.inputs["category"][0] for each in train])
        levels = Levels.of(scores, categories)
        self.mean[:-1] = torch.from_numpy(levels.means)
        self.spread.copy_(torch.from_numpy(np.append(levels.spreads, 0)))
        spreads = levels.spreads[categories]
        left_out = self.stack.fit(train, ((scores - levels.means[categories]) / spreads)[:, None], blocks)[:, 0]
        self.left_out_predictions = levels.left_out_means + spreads * left_out

    def predict(self, batch: Batch) -> Tensor:
        categories = batch["category"][:, 0]
        scores = self.mean[categories] + self.spread[categories] * self.stack(batch)[:, 0]
        if not self.without_category:
            return scores
        return torch.where(self.spread[categories] > 0, scores, self.without_category(batch["mean"])[:, 0])


class LabelKernel(_Kernel):
    task_type = LabelTask
    settings_type = LabelKernelSettings

    def __init__(self, settings: Training, widths: Mapping[str, int]) -> None:
        super().__init__(settings, widths)
        self.stack = KernelStack(widths, "spans", widths["classes"])
        self.calibration = Calibration(widths["classes"])

    @classmethod
    def hold(cls, settings: LabelKernelSettings, entries: Entries) -> Arrays:
        return Pool.hold(settings, entries) | hold_steps_and_length(entries, settings.steps)

    def prepare(self, train: Sequence[Example]) -> None:
        labels = np.array([each.target for each in train])
        self.left_out_predictions = self.calibration.fit(partial(self.stack.fit, train), labels, blocks_of(train))

    def logits(self, batch: Batch) -> Tensor:
        return self.calibration(self.stack(batch))

    def explain(self, batch: Batch) -> dict[str, Tensor]:
        return {"representation": self.stack.baseline.standardise(batch["spans"])[0]}

    def predict(self, batch: Batch) -> Tensor:
        return self.logits(batch).softmax(-1)
