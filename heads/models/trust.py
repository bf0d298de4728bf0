"""How far to trust a network that corrects a closed-form start."""

import copy
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
import torch
from torch import Tensor

from data_manifests.options import Options, option
from heads.data.examples import Example
from heads.models.base import Head, Part
from heads.models.linear import blocks_of

HALVES = 2
FEWEST_VIDEOS = 10
TRUSTS = np.linspace(0, 1, 21)


@dataclass(frozen=True)
class StartSettings(Options):
    linear_start: bool = option(True, "Start from a closed-form model, and learn corrections to it.")
    start: Literal["kernel", "linear"] = option("kernel", "Which: the kernel head, or the linear baseline.")
    trust: float | None = option(
        None, "The share of the correction that counts. [default: by left-out training videos]", least=0, most=1
    )

    @property
    def starts_from_kernel(self) -> bool:
        return self.linear_start and self.start == "kernel"


class CorrectingHead(Head):
    """A network whose answer corrects that of a closed-form start, as far as it is trusted."""

    settings: Any  # both `Training` and `StartSettings`
    trust: Tensor

    def add_start(self, kernel: type[Head], linear: type[Head], widths: Mapping[str, int]) -> None:
        """Builds whichever of the two the settings ask for, if any."""
        settings = self.settings
        start_type = kernel if settings.starts_from_kernel else linear
        self.linear = start_type(settings, widths) if settings.linear_start else None
        self.register_buffer("trust", torch.tensor(1.0 if settings.trust is None else settings.trust))

    @property
    def start(self) -> Head | None:
        return self.linear

    @property
    def earns_trust(self) -> bool:
        return self.settings.linear_start and self.settings.trust is None

    def parts(self, train: Sequence[Example]) -> list[Part]:
        """Copies of the prepared head, each to be trained on one half of the videos and tried on the other."""
        if not self.earns_trust or len(train) < FEWEST_VIDEOS or not self.settings.epochs:
            return []
        copies: list[Head] = [copy.deepcopy(self, {id(each): each for each in train}) for _ in range(HALVES)]
        return [Part("trial", copies, self.settings, "correction")]  # the copies share the data

    def remarks(self) -> list[str]:
        return [remark_on(float(self.trust))] if self.earns_trust else []


def earned_trust(losses_at: Callable[[float], np.ndarray], train: Sequence[Example]) -> float:
    """The trust with the highest gain over the start, after a standard error is taken off. So luck earns none."""
    blocks = blocks_of(train)
    gains = np.array([np.bincount(blocks, losses_at(0) - losses_at(trust)) for trust in TRUSTS])
    assured = gains.mean(axis=1) - gains.std(axis=1, ddof=1) / np.sqrt(gains.shape[1])
    return float(TRUSTS[assured.argmax()])


def remark_on(trust: float) -> str:
    if not trust:
        return "Nothing in left-out training videos shows that the network improves on its start, which answers alone."
    return f"By left-out training videos, {trust:.0%} of the network's correction is added to its closed-form start."
