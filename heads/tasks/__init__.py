"""A task owns its target, its metrics and how they are told."""

from collections.abc import Sequence
from typing import Any, Protocol

import numpy as np

from heads.examples import Example

Metrics = dict[str, Any]


class Task(Protocol):
    column: str  # of the manifest
    baseline: str  # the head that every run is compared with

    def check_targets(self, targets: list) -> None:
        """Refuse a training set that nothing can be learnt from."""

    def error(self, examples: Sequence[Example], predictions: np.ndarray) -> float:
        """What the choice of epoch minimises."""

    def metrics(self, examples: Sequence[Example], predictions: np.ndarray) -> Metrics: ...

    def comparison(self, test: Sequence[Example], head: np.ndarray, baseline: np.ndarray, targets: list) -> Metrics:
        """Figures that set the head against the baseline. `targets` are the training set's."""

    def table(self, head: str, metrics: Metrics) -> list[list[str]]: ...

    def verdict(self, head: str, metrics: Metrics) -> list[str]: ...
