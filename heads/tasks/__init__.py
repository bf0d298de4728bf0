"""A task owns its target, its metrics and how they are told. It is made from the training rows."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from cache.entry import Arrays
from cache.store import FeatureSet
from cache.view import CacheView
from data_manifests import Manifest, Row
from heads.data.examples import Example
from heads.data.partition import UsedRow
from heads.tasks.figures import MIN_VIDEOS_FOR_INTERVAL, Metrics, shown

Predictions = Sequence[np.ndarray]  # one for each example
FEW_TEST_VIDEOS = 30


@dataclass(frozen=True)
class Loaded:
    """A row's backbone entry, and where it came from."""

    view: CacheView
    row: Row
    features: FeatureSet
    arrays: Arrays


class Task:
    column: ClassVar[str]  # of the manifest
    baseline: ClassVar[str]  # the head that every run is compared with
    main_metric: ClassVar[tuple[str, str, int]]  # its key, its name and its decimals
    needs_clock: ClassVar[bool] = False
    prediction_columns: ClassVar[tuple[str, ...]] = ("truth", "prediction")

    def __init__(self, train: Sequence[UsedRow], settings: Any) -> None:
        """Refuses a training set that nothing can be learnt from."""

    @classmethod
    def truth_of(cls, manifest: Manifest, row: Row) -> Any:
        return getattr(row, cls.column)

    @classmethod
    def remembered(cls, truth: Any) -> Any:
        """What a run keeps of a row's truth, as JSON: enough to make the task again."""
        return truth

    def widths(self) -> dict[str, int]:
        return {}

    def described(self) -> dict[str, Any]:
        """For settings.json."""
        return {}

    def examples(self, plain: Example, loaded: Loaded) -> list[Example]:
        """A row's examples, from one that lacks only its target."""
        raise NotImplementedError

    def prediction_rows(self, example: Example, prediction: np.ndarray) -> list[list[Any]]:
        raise NotImplementedError

    def warn(self, examples: Sequence[Example]) -> None:
        """Of targets that will distort the results."""

    def error(self, examples: Sequence[Example], predictions: Predictions) -> float:
        """What the choice of epoch minimises."""
        raise NotImplementedError

    def metrics(self, examples: Sequence[Example], predictions: Predictions) -> Metrics:
        raise NotImplementedError

    def comparison(self, test: Sequence[Example], head: Predictions, baseline: Predictions) -> Metrics:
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
