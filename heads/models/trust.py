"""How far to trust a network that corrects a closed-form start."""

import copy
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from data_manifests.options import Options, option
from heads.data.examples import Example
from heads.models.base import Head, Part, Training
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


def trial_networks(head: Head, settings: Training, train: Sequence[Example]) -> list[Part]:
    """Copies of the prepared head, each to be trained on one half of the videos and tried on the other."""
    if len(train) < FEWEST_VIDEOS or not settings.epochs:
        return []
    copies = [copy.deepcopy(head, {id(each): each for each in train}) for _ in range(HALVES)]  # which share the data
    return [Part("trial", copies, settings, "correction")]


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
