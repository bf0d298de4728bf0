"""How well did the group do? Spearman's rank correlation, R-l2 and the typical error."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, ClassVar

import numpy as np

from data_manifests import InputError
from heads.data.examples import Example
from heads.data.partition import UsedRow
from heads.results.intervals import Figure, Metrics, Resampling, number
from heads.results.outcomes import Answer, Outcome
from heads.results.wording import shown
from heads.tasks import Loaded, Predictions, Task
from heads.tasks.classes import Classes, listed

log = logging.getLogger("groupact")
MIN_TRAINING_VIDEOS = 3
TRUE, SAID, TRAINING_MEAN = range(3)  # places in a video's tally


def spearman(tallies: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """With average ranks for ties. NaN where either side is constant."""
    a, b = (_centred_ranks(tallies[:, side], weights) for side in (TRUE, SAID))
    return (weights * a * b).sum(1) / np.sqrt((weights * a * a).sum(1) * (weights * b * b).sum(1))


def _centred_ranks(values: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """As if each value were repeated as often as its weight says."""
    _, places, sizes = np.unique(values, return_inverse=True, return_counts=True)
    tied = np.add.reduceat(weights[:, np.argsort(values)], sizes.cumsum() - sizes, axis=1)
    return (tied.cumsum(1) - (tied + weights.sum(1, keepdims=True)) / 2)[:, places]


def relative_l2(tallies: np.ndarray, weights: np.ndarray, said: int = SAID) -> np.ndarray:
    """100 times the mean squared error in units of the range of the evaluated split's true scores."""
    errors = (tallies[:, said] - tallies[:, TRUE]) / (np.ptp(tallies[:, TRUE]) or np.nan)
    return 100 * weights @ np.square(errors) / weights.sum(1)


def absolute_error(tallies: np.ndarray, weights: np.ndarray) -> np.ndarray:
    return weights @ abs(tallies[:, SAID] - tallies[:, TRUE]) / weights.sum(1)


class ScoreTask(Task):
    column = "score"
    baseline = "ridge"
    figures: ClassVar = {
        "spearman": Figure(
            "Spearman", 3, spearman, "correlation", "How well it ranks the videos: 1 is the true order, 0 is chance."
        ),
        "r_l2": Figure(
            "R-l2 x100", 2, relative_l2, "error", "Squared error, relative to the range of the true scores."
        ),
        "mae": Figure("typical error", 2, absolute_error, "error", "How far off a score is on average, in points."),
    }
    main_figure = "spearman"
    blind_guess = ("mean score", "r_l2", Figure("", 2, partial(relative_l2, said=TRAINING_MEAN), "error"))

    def __init__(self, train: Sequence[UsedRow], settings: object = None) -> None:
        self.scores = np.array([row.target for row in train])
        self.categories = Classes(row.category or "" for row in train)
        if len(train) < MIN_TRAINING_VIDEOS:
            raise InputError(
                f"Only {len(train)} scored videos are in the train split. "
                f"A score head needs {MIN_TRAINING_VIDEOS} to run at all, and some dozens to learn."
            )
        if np.ptp(self.scores) == 0:
            raise InputError(f"Every training video has the score {self.scores[0]:g}, so there is nothing to learn.")

    def widths(self) -> dict[str, int]:
        return {"categories": len(self.categories)}

    def examples(self, plain: Example, loaded: Loaded) -> list[Example]:
        """`category` is its number, or one past the last if training has no such category."""
        known = self.categories.number(plain.category or "")
        category = np.array([len(self.categories) if known is None else known])
        return [replace(plain, target=plain.truth or 0.0, inputs=plain.inputs | {"category": category})]

    def described(self) -> dict[str, Any]:
        return {"training_range": [float(self.scores.min()), float(self.scores.max())]}

    def answer(self, video: Sequence[Example], predictions: Predictions) -> Answer:
        return {"score": float(str(np.float32(predictions[0])))}  # the shortest digits that give this float32

    def tally(self, video: Sequence[Example], predictions: Predictions) -> list[float]:
        return [float(video[0].target), self.answer(video, predictions)["score"], float(self.scores.mean())]

    def prediction_rows(self, example: Example, prediction: np.ndarray) -> list[list[Any]]:
        return [[example.truth, self.answer([example], [prediction])["score"]]]

    def warn(self, examples: Sequence[Example]) -> None:
        if new := [
            each.category for each in examples if each.category and self.categories.number(each.category) is None
        ]:
            log.warning(f"Training has no video of the category {listed(new)}, so its scores may be far off.")

    def error(self, examples: Sequence[Example], predictions: Predictions) -> float:
        """Ranks of a few videos are too noisy to choose by."""
        return float(np.sqrt(np.square(np.array([each.target for each in examples]) - predictions).mean()))

    @classmethod
    def details(cls, outcomes: Sequence[Outcome], resampling: Resampling) -> Metrics:
        categories = sorted({each.category or "" for each in outcomes})
        if len(categories) < 2:
            return {}
        by_category = {
            name or "(none)": resampling.measure(
                "rho", cls.figures["spearman"], [each for each in outcomes if (each.category or "") == name]
            )["rho"]
            for name in categories
        }
        defined = np.clip([rho for rho in by_category.values() if rho is not None], -0.999, 0.999)
        mean = number(np.tanh(np.arctanh(defined).mean())) if len(defined) else None
        return {"spearman_by_category": by_category, "spearman_fisher_mean": mean}

    @classmethod
    def remarks(cls, settings: Mapping[str, Any], test: Metrics) -> list[str]:
        lines = []
        if by_category := test.get("spearman_by_category"):
            listed = ", ".join(f"{name} {shown(by_category, name, 3)}" for name in by_category)
            lines.append(f"Test Spearman by category: {listed}; Fisher mean {shown(test, 'spearman_fisher_mean', 3)}.")
        if test["r_l2"] is not None and test["r_l2"] >= test["r_l2_of_mean_score"]:
            lines.append(
                "Its errors are no smaller than those of always predicting the mean score. "
                f"Do not rely on {settings['head']}."
            )
        return lines
