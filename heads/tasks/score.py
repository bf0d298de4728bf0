"""How well did the group do? Spearman's rank correlation and R-l2, with bootstrap intervals."""

import logging
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from scipy.stats import rankdata

from data_manifests import InputError
from heads.data.examples import Example
from heads.data.partition import UsedRow
from heads.tasks import Loaded, Predictions, Task
from heads.tasks.classes import Classes, listed
from heads.tasks.figures import Metrics, number, results_table, shown, with_interval

log = logging.getLogger("groupact")
MIN_TRAINING_VIDEOS = 3


def spearman(truth: np.ndarray, prediction: np.ndarray) -> np.ndarray:
    """Along the last axis, with average ranks for ties. NaN where either side is constant."""
    a, b = (rankdata(each, axis=-1) - (each.shape[-1] + 1) / 2 for each in (truth, prediction))
    with np.errstate(invalid="ignore"):
        return (a * b).sum(-1) / np.sqrt((a * a).sum(-1) * (b * b).sum(-1))


def relative_l2(truth: np.ndarray, prediction: np.ndarray, score_range: float) -> np.ndarray:
    """100 times the mean squared error in units of the range of the evaluated split's true scores."""
    return 100 * np.square((prediction - truth) / (score_range or np.nan)).mean(-1)


class ScoreTask(Task):
    column = "score"
    baseline = "ridge"
    main_metric = ("spearman", "Spearman", 3)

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
        return [replace(plain, target=plain.truth, inputs=plain.inputs | {"category": category})]

    def prediction_rows(self, example: Example, prediction: np.ndarray) -> list[list[Any]]:
        return [[example.truth, float(str(np.float32(prediction)))]]  # the shortest digits that give this float32

    def warn(self, examples: Sequence[Example]) -> None:
        if new := [
            each.category for each in examples if each.category and self.categories.number(each.category) is None
        ]:
            log.warning(f"Training has no video of the category {listed(new)}, so its scores may be far off.")

    def error(self, examples: Sequence[Example], predictions: Predictions) -> float:
        return float(np.sqrt(np.square(_truth(examples) - predictions).mean()))  # ranks of a few videos are too noisy

    def metrics(self, examples: Sequence[Example], predictions: Predictions) -> Metrics:
        truth, guess = _truth(examples), np.array(predictions)
        metrics = {
            "videos": len(examples),
            **with_interval("spearman", spearman, truth, guess),
            **with_interval("r_l2", lambda true, said: relative_l2(true, said, np.ptp(truth)), truth, guess),
        }
        categories = np.array([example.category or "(none)" for example in examples])
        if len(set(categories)) > 1:
            each = {
                str(name): spearman(truth[categories == name], guess[categories == name])
                for name in np.unique(categories)
            }
            defined = np.array([rho for rho in each.values() if np.isfinite(rho)]).clip(-0.999, 0.999)
            metrics["spearman_by_category"] = {name: number(rho) for name, rho in each.items()}
            metrics["spearman_fisher_mean"] = number(np.tanh(np.arctanh(defined).mean())) if len(defined) else None
        return metrics

    def comparison(self, test: Sequence[Example], head: Predictions, baseline: Predictions) -> Metrics:
        truth = _truth(test)
        constant = np.full(len(test), self.scores.mean())
        return {
            **with_interval(
                "spearman_gain",
                lambda t, h, b: spearman(t, h) - spearman(t, b),
                truth,
                np.array(head),
                np.array(baseline),
            ),
            "r_l2_of_mean_score": number(relative_l2(truth, constant, np.ptp(truth))),
        }

    def tables(self, head: str, metrics: Metrics) -> list[list[list[str]]]:
        table = results_table(head, metrics, {"spearman": ("Spearman", 3), "r_l2": ("R-l2 x100", 2)})
        if test := metrics.get("test"):
            table.append(["mean score", "test", str(test["videos"]), "-", shown(test, "r_l2_of_mean_score", 2)])
        return [table]

    def remarks(self, head: str, test: Metrics) -> list[str]:
        lines = []
        if by_category := test.get("spearman_by_category"):
            listed = ", ".join(f"{name} {shown(by_category, name, 3)}" for name in by_category)
            lines.append(f"Test Spearman by category: {listed}; Fisher mean {shown(test, 'spearman_fisher_mean', 3)}.")
        if test["r_l2"] is not None and test["r_l2"] >= test["r_l2_of_mean_score"]:
            lines.append(
                f"Its errors are no smaller than those of always predicting the mean score. Do not rely on {head}."
            )
        return lines


def _truth(examples: Sequence[Example]) -> np.ndarray:
    return np.array([example.target for example in examples])
