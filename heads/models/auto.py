"""`auto`: several heads, blended by how they predict training videos that they did not learn from.

A closed-form member gives such predictions itself. A network is trained once for each inner fold, without it, and those
networks together are the member.
"""

import itertools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Literal, cast

import numpy as np
import torch
from torch import Tensor, nn

from cache.arrays import Arrays
from cache.store import FeatureSet
from data_manifests import InputError
from data_manifests.options import option, with_default
from heads.data.examples import Batch, Example
from heads.data.joining import Entries
from heads.data.roles import ANY_BACKBONE, CLIP_FEATURES, Needs
from heads.models.base import Head, Part, Training
from heads.models.kernel import KernelSettings, LabelKernel, LabelKernelSettings, ScoreKernel, steps_for
from heads.models.label.pool import Pool
from heads.models.score.gdlt import Gdlt
from heads.models.score.ridge import Ridge
from heads.models.score.usdl import Usdl
from heads.models.segments.asformer import AsFormer
from heads.models.segments.mstcn import MsTcn
from heads.models.segments.smoothed import StepKernel
from heads.tasks import Task
from heads.tasks.label import LabelTask
from heads.tasks.score import ScoreTask
from heads.tasks.segments import SegmentSettings, SegmentsTask

SHARES = 4  # weights are tried in quarters; finer ones would fit the noise
VIDEOS_FOR_NETWORKS = range(100, 5000)  # with fewer they add nothing, and with more they take long
FEWEST_FOR_SEGMENTERS = 10  # videos


@dataclass(frozen=True)
class AutoSettings(Training):
    members: str = option("", "The heads to try, joined by +.")
    inner_folds: int = option(4, "Each network is trained so many times, without one fold.", least=2, most=20)
    network_epochs: int | None = option(None, "For all the networks. [default: each one's own]", least=0)


class Auto(Head):
    candidates: ClassVar[Mapping[str, type[Head]]]
    weights: Tensor

    def __init__(self, settings: AutoSettings, widths: Mapping[str, int]) -> None:
        super().__init__(settings, widths)
        self.member_settings = self._member_settings(settings)
        self.members = nn.ModuleDict()
        for name, own in self.member_settings.items():
            kind = self.candidates[name]
            copies = settings.inner_folds if kind.has_loss() else 1
            self.members[name] = nn.ModuleList(kind(own, widths) for _ in range(copies))
        self.register_buffer("weights", torch.zeros(len(self.members)))
        self._remarks: list[str] = []

    @classmethod
    def _member_settings(cls, settings: AutoSettings) -> dict[str, Training]:
        """A member takes those of the options that it has. No network starts from another member."""
        shared = {name: value for name, value in vars(settings).items() if name not in Training.option_names()}
        shared["linear_start"] = False
        if settings.network_epochs is not None:
            shared["epochs"] = settings.network_epochs
        members = {}
        for name in settings.members.replace(",", "+").split("+"):
            if name not in cls.candidates:
                raise InputError(f"members = {settings.members}: choose from {'+'.join(cls.candidates)}.")
            kind = cls.candidates[name].settings_type
            members[name] = kind(**{key: value for key, value in shared.items() if key in kind.option_names()})
        return members

    @classmethod
    def needs(cls, settings: AutoSettings) -> Needs:
        cls._member_settings(settings)  # so that a wrong name is found before any work
        return Needs({"backbone": CLIP_FEATURES if cls.task_type.needs_clock else ANY_BACKBONE})

    @classmethod
    def hold(cls, settings: AutoSettings, entries: Entries) -> Arrays:
        held: Arrays = {}
        for name, own in cls._member_settings(settings).items():
            held |= cls.candidates[name].hold(own, entries)
        return held

    @classmethod
    def trains_networks(cls, settings: AutoSettings) -> bool:
        return any(cls.candidates[name].has_loss() for name in cls._member_settings(settings))

    def prepare(self, train: Sequence[Example]) -> None:
        for name in self.members:
            for head in self._copies(name):
                head.prepare(train)

    def parts(self, train: Sequence[Example]) -> list[Part]:
        networks = [name for name in self.members if self.candidates[name].has_loss()]
        return [Part(name, self._copies(name), self.member_settings[name], "blendable") for name in networks]

    def conclude(self, task: Task, train: Sequence[Example], left_out: Mapping[str, Sequence[np.ndarray]]) -> None:
        own: list[Any] = [left_out.get(name, self._copies(name)[0].left_out_predictions) for name in self.members]
        usable = np.array([each is not None for each in own])

        def blended(weights: np.ndarray) -> list[Any]:
            used = np.flatnonzero(weights)
            return [sum(weights[each] * own[each][video] for each in used) for video in range(len(train))]

        def error(weights: np.ndarray) -> float:
            return task.error(train, list(map(self._decided, blended(weights))))

        trials = [each for each in _weightings(len(own)) if not each[~usable].any()]
        if not trials:
            raise InputError("auto needs two training videos or more, so that it can leave one out.")
        best = min(trials, key=error)
        self.weights.copy_(torch.from_numpy(best))
        self.left_out_predictions = blended(best) if self.task_type.answers_each_step else np.array(blended(best))
        alone = {name: error(one) for name, one, ok in zip(self.members, np.eye(len(own)), usable, strict=True) if ok}
        chosen = ", ".join(f"{name} {weight:.0%}" for name, weight in zip(self.members, best, strict=True) if weight)
        tried = ", ".join(f"{name} {value:.4g}" for name, value in alone.items())
        result = f"on left-out training videos its {task.error_name} is {error(best):.4g}"
        self._remarks = [f"auto chose {chosen}: {result}." + (f" Alone: {tried}." if len(alone) > 1 else "")]

    def remarks(self) -> list[str]:
        return self._remarks + [line for head, _ in self._chosen() for line in head.remarks()]

    def blendable(self, batch: Batch) -> Tensor:
        return torch.stack([weight * head.blendable(batch) for head, weight in self._chosen()]).sum(dim=0)

    def predict(self, batch: Batch) -> Tensor:
        return self._decided(self.blendable(batch))

    def explain(self, batch: Batch) -> dict[str, Tensor]:
        return max(self._chosen(), key=lambda each: each[1])[0].explain(batch)

    def _decided(self, blended: Any) -> Any:
        return blended.argmax(-1) if self.task_type.answers_each_step else blended

    def _copies(self, name: str) -> list[Head]:
        return list(cast(Sequence[Head], self.members[name]))

    def _chosen(self) -> list[tuple[Head, float]]:
        weights = zip(map(self._copies, self.members), self.weights.tolist(), strict=True)
        return [(head, weight / len(copies)) for copies, weight in weights if weight for head in copies]


def _weightings(members: int) -> list[np.ndarray]:
    """Those of the earlier members come first, and so win a tie."""
    picks = itertools.combinations_with_replacement(range(members), SHARES)
    return [np.bincount(each, minlength=members) / SHARES for each in picks]


@dataclass(frozen=True)
class ScoreAutoSettings(AutoSettings, KernelSettings):
    members: str = with_default(AutoSettings, "members", "kernel+ridge+gdlt")


class ScoreAuto(Auto):
    task_type = ScoreTask
    settings_type = ScoreAutoSettings
    candidates: ClassVar = {"kernel": ScoreKernel, "ridge": Ridge, "gdlt": Gdlt, "usdl": Usdl}

    @classmethod
    def defaults_for(cls, features: Mapping[str, FeatureSet], videos: int) -> dict[str, Any]:
        defaults: dict[str, Any] = {"steps": steps_for(videos)}
        if videos not in VIDEOS_FOR_NETWORKS:
            defaults["members"] = "kernel+ridge"
        return defaults


@dataclass(frozen=True)
class LabelAutoSettings(AutoSettings, LabelKernelSettings):
    members: str = with_default(AutoSettings, "members", "kernel+pool")


class LabelAuto(Auto):
    task_type = LabelTask
    settings_type = LabelAutoSettings
    candidates: ClassVar = {"kernel": LabelKernel, "pool": Pool}

    @classmethod
    def defaults_for(cls, features: Mapping[str, FeatureSet], videos: int) -> dict[str, Any]:
        return {"steps": steps_for(videos)}


@dataclass(frozen=True)
class SegmentsAutoSettings(AutoSettings, SegmentSettings):
    members: str = with_default(AutoSettings, "members", "kernel+mstcn+asformer")
    train_on: Literal["train", "train+val"] = with_default(Training, "train_on", "train+val")  # recordings are few


class SegmentsAuto(Auto):
    task_type = SegmentsTask
    settings_type = SegmentsAutoSettings
    candidates: ClassVar = {"kernel": StepKernel, "mstcn": MsTcn, "asformer": AsFormer}

    @classmethod
    def defaults_for(cls, features: Mapping[str, FeatureSet], videos: int) -> dict[str, Any]:
        """Imported features are often tuned on the training videos, where a linear model then looks far too good."""
        if videos < FEWEST_FOR_SEGMENTERS:
            return {"members": "kernel"}
        return {"members": "mstcn+asformer"} if features["backbone"].imported else {}
