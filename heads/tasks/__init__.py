"""A task owns its target, its metrics and how they are told. It is made from the training rows."""

from collections.abc import Sequence
from typing import Any, ClassVar

import numpy as np

from heads.data.examples import Example
from heads.data.partition import UsedRow

Metrics = dict[str, Any]
MIN_VIDEOS_FOR_INTERVAL = 5
FEW_TEST_VIDEOS = 30


class Task:
    column: ClassVar[str]  # of the manifest
    baseline: ClassVar[str]  # the head that every run is compared with
    main_metric: ClassVar[tuple[str, str, int]]  # its key, its name and its decimals

    def __init__(self, train: Sequence[UsedRow]) -> None:
        """Refuses a training set that nothing can be learnt from."""

    def widths(self) -> dict[str, int]:
        return {}

    def described(self) -> dict[str, Any]:
        """For settings.json."""
        return {}

    def encode(self, truth: Any) -> float:
        return truth

    def decode(self, prediction: np.ndarray) -> float | str:
        raise NotImplementedError

    def warn(self, examples: Sequence[Example]) -> None:
        """Of targets that will distort the results."""

    def error(self, examples: Sequence[Example], predictions: np.ndarray) -> float:
        """What the choice of epoch minimises."""
        raise NotImplementedError

    def metrics(self, examples: Sequence[Example], predictions: np.ndarray) -> Metrics:
        raise NotImplementedError

    def comparison(self, test: Sequence[Example], head: np.ndarray, baseline: np.ndarray) -> Metrics:
        """Figures that set the head against the baseline: `<main metric>_gain` and its interval, at least."""
        raise NotImplementedError

    def tables(self, head: str, metrics: Metrics) -> list[list[list[str]]]:
        raise NotImplementedError

    def remarks(self, head: str, test: Metrics) -> list[str]:
        return []

    def verdict(self, head: str, metrics: Metrics) -> list[str]:
        test = metrics.get("test")
        if not test:
            return ["There is no test split, so nothing here measures the model on unseen videos."]
        if test["videos"] < MIN_VIDEOS_FOR_INTERVAL:
            return [f"The test split is too small to judge by: it needs at least {MIN_VIDEOS_FOR_INTERVAL} videos."]
        key, name, digits = self.main_metric
        gain, interval = test[f"{key}_gain"], test[f"{key}_gain_ci"]
        difference = f"{name} difference {shown(test, f'{key}_gain', digits)}"
        if head == self.baseline:
            line = f"{head} is the linear baseline that other heads are compared with."
        elif gain is None or gain <= 0:
            line = f"{head} does not beat the linear baseline: {difference}."
        elif interval is None or interval[0] <= 0:
            line = f"{head} does not clearly beat the linear baseline: {difference} is within noise."
        else:
            line = f"{head} beats the linear baseline: {difference}."
        few = [f"With {test['videos']} test videos, go by the intervals more than by the figures."]
        return [line, *self.remarks(head, test), *(few if test["videos"] < FEW_TEST_VIDEOS else [])]


def result_lines(head: str, metrics: Metrics) -> list[tuple[list[str], Metrics]]:
    """The first cells of each line of the results, with that line's metrics."""
    lines = [(head, "val", "val"), (head, "test", "test"), ("linear baseline", "test", "baseline")]
    return [([name, split, str(metrics[key]["videos"])], metrics[key]) for name, split, key in lines if key in metrics]


def number(value: np.ndarray | float) -> float | None:
    return round(float(value), 8) if np.isfinite(value) else None


def shown(metrics: Metrics, name: str, digits: int) -> str:
    if metrics[name] is None:
        return "undefined"
    interval = metrics.get(f"{name}_ci")
    bounds = f" [{interval[0]:.{digits}f}, {interval[1]:.{digits}f}]" if interval else ""
    return f"{metrics[name]:.{digits}f}{bounds}"
