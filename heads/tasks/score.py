"""How well did the group do? Spearman's rank correlation, R-l2 and the typical error."""

import logging
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any, ClassVar

import numpy as np

from data_manifests import InputError, Row
from data_manifests.errors import bullet_list, count, some
from heads.data.examples import Example
from heads.data.loading import LoadedRow
from heads.data.used_rows import UsedRow
from heads.results.intervals import Metric, Metrics, Resampling, highest_correlation, number, ranked_videos
from heads.results.outcomes import Answer, Outcome
from heads.results.wording import is_clear, shown
from heads.tasks import Predictions, Task
from heads.tasks.classes import Classes, listed
from heads.tasks.score_levels import Levels
from heads.tasks.score_outliers import describe_outliers

log = logging.getLogger("groupact")
MIN_TRAINING_VIDEOS = 3
HARDLY_SMALLER = 0.95
FEWEST_RANKED = 4  # videos of a category: any two or three are easily put in a perfect order by chance
TRUE, SAID, TRAINING_MEAN = range(3)  # places in a video's statistics


def spearman(statistics: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """With average ranks for ties. NaN where either side is constant."""
    a, b = (_centred_ranks(statistics[:, side], weights) for side in (TRUE, SAID))
    return (weights * a * b).sum(1) / np.sqrt((weights * a * a).sum(1) * (weights * b * b).sum(1))


def _centred_ranks(values: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """As if each value were repeated as often as its weight says."""
    _, places, sizes = np.unique(values, return_inverse=True, return_counts=True)
    tied = np.add.reduceat(weights[:, np.argsort(values)], sizes.cumsum() - sizes, axis=1)
    return (tied.cumsum(1) - (tied + weights.sum(1, keepdims=True)) / 2)[:, places]


def relative_l2(statistics: np.ndarray, weights: np.ndarray, said: int = SAID) -> np.ndarray:
    """100 times the mean squared error in units of the range of the evaluated split's true scores."""
    errors = (statistics[:, said] - statistics[:, TRUE]) / (np.ptp(statistics[:, TRUE]) or np.nan)
    return 100 * weights @ np.square(errors) / weights.sum(1)


def absolute_error(statistics: np.ndarray, weights: np.ndarray) -> np.ndarray:
    return weights @ abs(statistics[:, SAID] - statistics[:, TRUE]) / weights.sum(1)


class ScoreTask(Task):
    column = "score"
    baseline = "ridge"
    metrics: ClassVar = {
        "spearman": Metric(
            "Spearman", 3, spearman, "correlation", "How well it ranks the videos: 1 is the true order, 0 is chance."
        ),
        "r_l2": Metric(
            "R-l2 x100", 2, relative_l2, "error", "Squared error, relative to the range of the true scores."
        ),
        "mae": Metric("typical error", 2, absolute_error, "error", "How far off a score is on average, in points."),
    }
    main_metric = "spearman"
    error_name = "root mean squared error"
    blind_guess = ("mean score", "r_l2", Metric("", 2, partial(relative_l2, said=TRAINING_MEAN), "error"))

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
        numbers = np.array([self.categories.number(row.category or "") for row in train])
        self._usual_scores = np.append(Levels.of(self.scores, numbers).means, self.scores.mean())  # by category

    @classmethod
    def warn_of_repeats(cls, repeats: Sequence[tuple[Row, Row]]) -> None:
        """Several judges may each have a row, so this is no error."""
        if differing := [f"rows {a.number} and {b.number}" for a, b in repeats if a.score != b.score]:
            log.warning(f"The same footage has two scores in {some(differing)}. The model learns their mean.")

    @classmethod
    def refuse_outliers(cls, rows: Sequence[Row]) -> None:
        if lines := describe_outliers(rows):
            raise InputError(
                f"{count(len(lines), 'score')} would outweigh all the others:\n{bullet_list(lines)}\n"
                "Correct or empty the cells. If they are right, add --keep-outliers."
            )

    def widths(self) -> dict[str, int]:
        return {"categories": len(self.categories)}

    def examples(self, plain: Example, loaded: LoadedRow) -> list[Example]:
        """`category` is its number, or one past the last if training has no such category."""
        known = self.categories.number(plain.category or "")
        category = np.array([len(self.categories) if known is None else known])
        return [replace(plain, target=plain.truth or 0.0, inputs=plain.inputs | {"category": category})]

    def described(self) -> dict[str, Any]:
        return {"training_range": [float(self.scores.min()), float(self.scores.max())]}

    def answer(self, video: Sequence[Example], predictions: Predictions) -> Answer:
        return {"score": float(str(np.float32(predictions[0])))}  # the shortest digits that give this float32

    def statistics(self, video: Sequence[Example], predictions: Predictions) -> list[float]:
        usual = self._usual_scores[video[0].inputs["category"][0]]
        return [float(video[0].target), self.answer(video, predictions)["score"], float(usual)]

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
        by_category: dict[str, float | None] = {}
        on_fishers_scale = []
        weights = []
        for name in categories:
            members = [each for each in outcomes if (each.category or "") == name]
            videos = ranked_videos(members)
            rho = None
            if videos >= FEWEST_RANKED:
                rho = resampling.measure("rho", cls.metrics["spearman"], members)["rho"]
            by_category[name or "(none)"] = rho
            if rho is not None:
                on_fishers_scale.append(np.arctanh(np.clip(rho, *highest_correlation(videos) * np.array([-1, 1]))))
                weights.append(videos - 3)  # the inverse of its variance
        mean = number(np.tanh(np.average(on_fishers_scale, weights=weights))) if weights else None
        return {"spearman_by_category": by_category, "spearman_fisher_mean": mean}

    @classmethod
    def remarks(cls, test: Metrics) -> list[str]:
        if not (by_category := test.get("spearman_by_category")):
            return []
        listed = ", ".join(f"{name} {shown(by_category, name, 3)}" for name in by_category)
        return [
            "Telling the categories apart counts in that Spearman. "
            f"Within each: {listed}; Fisher mean {shown(test, 'spearman_fisher_mean', 3)}."
        ]

    @classmethod
    def is_clearly_above_chance(cls, test: Metrics) -> bool:
        return is_clear(test, "spearman") and test["spearman"] > 0 and not cls.sign_of_guessing(test)

    @classmethod
    def sign_of_guessing(cls, test: Metrics) -> str | None:
        if test["r_l2"] is not None and test["r_l2"] >= HARDLY_SMALLER * test["r_l2_of_mean_score"]:
            whose = "its category's" if "spearman_by_category" in test else "the"
            return f"Its errors are hardly smaller, if at all, than those of always predicting {whose} mean score."
        return None
