"""What a run keeps of each val and test video: enough for its metrics, its report and comparisons, without a model."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any

Answer = dict[str, Any]  # as `heads predict --json` gives it


@dataclass(frozen=True)
class Outcome:
    id: str
    split: str
    truth: Any
    answer: Answer
    statistics: list[float]  # the task's metrics are functions of these
    baseline_answer: Answer
    baseline_statistics: list[float]
    group: str | None = None
    category: str | None = None
    content: str | None = None  # the footage's source key, if the row has a video
    seed: int = 0
    run: str = ""  # its folder, among several seeds or folds
    unit: str = ""  # shared by the videos that are related: by group, by file, or as copies
    fold: int | None = None  # if it is in the part that cross-validation held out
    start_answer: Answer | None = None  # of the closed-form head that a network corrects
    start_statistics: list[float] | None = None
    sweep: list[list[int]] | None = None  # the events found and claimed at each threshold


def of_split(outcomes: Iterable[Outcome], split: str) -> list[Outcome]:
    return [each for each in outcomes if each.split == split]


def of_baseline(outcomes: Iterable[Outcome]) -> list[Outcome]:
    return [
        replace(each, answer=each.baseline_answer, statistics=each.baseline_statistics, sweep=None) for each in outcomes
    ]


def of_start(outcomes: Iterable[Outcome]) -> list[Outcome]:
    """Empty unless the head has a start."""
    return [
        replace(each, answer=each.start_answer, statistics=each.start_statistics)
        for each in outcomes
        if each.start_answer and each.start_statistics
    ]
