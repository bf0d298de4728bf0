"""SSTDA (Chen et al., 2020): MS-TCN whose features are pushed to look alike on labelled and on unlabelled videos."""

import itertools
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import ClassVar, Literal

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from cache.store import FeatureSet
from data_manifests.options import option
from heads.data.examples import Example, collate
from heads.models.base import Preset, Undoable
from heads.models.segments.base import PLAIN, Segmenter, SegmenterSettings
from heads.models.segments.layers import CHANNELS, TcnStage, run_stages, stage_loss

STAGES = 4
ADAPTED_STAGES = (1, 2)
ORDERS = sorted(set(itertools.permutations([0, 0, 1, 1])))  # of two source and two target halves
ENTROPY_WEIGHT = 0.055
FRAME_RAMP, ORDER_RAMP = 0.1, 0.08  # how far the 50Salads recipe's 2,000 steps get along its two ramps


@dataclass(frozen=True)
class SstdaSettings(SegmenterSettings):
    adapt_to: Literal["train", "val", "test"] = option("train", "Whose videos are the unlabelled ones.")


class Sstda(Segmenter):
    settings_type = SstdaSettings
    bears_larger_stride = True
    presets: ClassVar = {"logo": PLAIN | {"epochs": 50, "lr": 8e-4}}
    settings: SstdaSettings

    def __init__(self, settings: SstdaSettings, widths: Mapping[str, int]) -> None:
        super().__init__(settings, widths)
        self.stages = nn.ModuleList(
            TcnStage(each, self.classes) for each in [self.width, *[self.classes] * (STAGES - 1)]
        )
        self.frame_domain = _classifier(CHANNELS, 2)
        self.half_order = _classifier(4 * CHANNELS, len(ORDERS))

    @classmethod
    def fit_preset(cls, name: str, settings: SegmenterSettings, features: Mapping[str, FeatureSet]) -> Preset:
        own = Undoable("it does not adapt to the test videos, as its authors' code does", "adapt_to", "test")
        return Preset({}, [*super().fit_preset(name, settings, features).departures, own])

    @classmethod
    def adapts_to(cls, settings: SstdaSettings) -> str | None:
        return settings.adapt_to

    def adapt(self, unlabelled: Sequence[Example]) -> None:
        self._unlabelled = unlabelled

    def video_loss(self, rows: Tensor, target: Tensor, progress: float) -> Tensor:
        other = collate([self._unlabelled[int(torch.randint(len(self._unlabelled), ()))]])
        other_rows = next(self.videos({name: tensor.to(rows.device) for name, tensor in other.items()}))[0]
        outputs = [run_stages(self.stages, each) for each in (rows, other_rows)]
        loss = stage_loss(torch.stack([logits for logits, _ in outputs[0]]), target, self.settings.smoothing)
        for stage in ADAPTED_STAGES:
            loss = loss + self._domain_loss([each[stage] for each in outputs], progress)
        return loss

    def run(self, rows: Tensor) -> tuple[Tensor, Tensor]:
        return run_stages(self.stages, rows)[-1]

    def _domain_loss(self, videos: list[tuple[Tensor, Tensor]], progress: float) -> Tensor:
        """From one stage's logits and features of the labelled and of the unlabelled video."""
        lengths = [len(logits) for logits, _ in videos]
        logits, features = (torch.cat(each).float() for each in zip(*videos, strict=True))
        domains = (torch.arange(len(logits), device=logits.device) >= lengths[0]).long()
        said = self.frame_domain(reverse_gradient(features, _ramp(FRAME_RAMP * progress))).float()
        doubt = _entropy(said)
        halves = [
            half.sum(0) / max(1, len(half))
            for video in (features * (2 - doubt[:, None])).split(lengths)
            for half in video.tensor_split(2)
        ]
        shuffled = torch.randperm(4).tolist()
        joined = reverse_gradient(torch.cat([halves[each] for each in shuffled]), _ramp(ORDER_RAMP * progress) / 10)
        order = torch.tensor(ORDERS.index(tuple(each // 2 for each in shuffled)), device=logits.device)
        unsure = ((1 + doubt) * _entropy(logits)).mean()
        return (
            F.cross_entropy(said, domains)
            + F.cross_entropy(self.half_order(joined).float(), order)
            + ENTROPY_WEIGHT * unsure
        )


def reverse_gradient(x: Tensor, strength: float) -> Tensor:
    """The same values, whose gradient is turned round and scaled."""
    return x.detach() - strength * (x - x.detach())


def _ramp(share: float) -> float:
    return 2 / (1 + math.exp(-10 * share)) - 1


def _entropy(logits: Tensor) -> Tensor:
    return -(logits.softmax(-1) * logits.log_softmax(-1)).sum(-1)


def _classifier(inputs: int, outputs: int) -> nn.Module:
    return nn.Sequential(nn.Linear(inputs, CHANNELS), nn.ReLU(), nn.Dropout(0.5), nn.Linear(CHANNELS, outputs))
