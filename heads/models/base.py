"""What a head declares, and the settings that the trainer reads."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Literal

import numpy as np
import torch
from torch import Tensor, nn

from cache.store import FeatureSet
from data_manifests.options import Options, option
from heads.examples import Batch, Example
from heads.tasks import Task

SPREAD_FLOOR = 0.1  # of the mean spread: a feature that barely moves in training must not explode later


@dataclass(frozen=True)
class Training(Options):
    epochs: int = option(40, "Passes over the training videos.", least=0, most=1_000_000)
    lr: float = option(3e-4, "Learning rate.", least=0)
    batch_size: int = option(8, "Videos in a step.", least=1)
    weight_decay: float = option(0.05, "Weight decay.", least=0)
    optimiser: Literal["adamw", "adam"] = option("adamw", "adam adds the decay to the gradient.")
    precision: Literal["exact", "fast"] = option("exact", "fast trains in bfloat16 where the hardware gains.")


@dataclass(frozen=True)
class Preset:
    values: dict[str, Any]
    departures: list[str]  # from the paper, whatever the settings


class Head(nn.Module):
    task: ClassVar[Task]
    settings_type: ClassVar[type[Training]] = Training
    roles: ClassVar[tuple[str, ...]] = ("backbone",)
    max_rows: ClassVar[int | None] = None  # longer videos are averaged down to this
    preset_names: ClassVar[tuple[str, ...]] = ()

    def __init__(self, settings: Any, widths: Mapping[str, int]) -> None:
        """`widths` gives the last axis of each input."""
        super().__init__()

    @classmethod
    def preset(cls, name: str, features: Mapping[str, FeatureSet]) -> Preset:
        raise NotImplementedError

    def check(self, examples: Sequence[Example]) -> None:
        """Refuse examples, of any split, that these settings cannot take."""

    def prepare(self, train: Sequence[Example]) -> None:
        """Fit what needs no gradient. A batch's `index` refers to this list."""

    def loss(self, batch: Batch, progress: float) -> Tensor:
        """`progress` runs from 0 to 1 over the training. A head without parameters needs no loss."""
        raise NotImplementedError

    def predict(self, batch: Batch) -> Tensor:
        raise NotImplementedError


class Standardise(nn.Module):
    """Zero mean and about unit spread for each feature. The identity until it is fitted."""

    mean: Tensor
    spread: Tensor

    def __init__(self, width: int) -> None:
        super().__init__()
        self.register_buffer("mean", torch.zeros(width))
        self.register_buffer("spread", torch.ones(width))

    def fit(self, parts: Sequence[np.ndarray]) -> None:
        """From (rows, width) arrays."""
        rows = max(1, sum(map(len, parts)))
        mean = np.sum([part.sum(axis=0, dtype=np.float64) for part in parts], axis=0) / rows
        spread = np.sqrt(np.sum([np.square(part - mean).sum(axis=0) for part in parts], axis=0) / rows)
        self.mean.copy_(torch.from_numpy(mean))
        self.spread.copy_(torch.from_numpy(np.maximum(spread, SPREAD_FLOOR * spread.mean() or 1.0)))

    def forward(self, x: Tensor) -> Tensor:
        return (x - self.mean) / self.spread
