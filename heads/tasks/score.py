"""How well did the group do? Spearman's rank correlation and R-l2, with bootstrap intervals."""

from collections.abc import Callable, Sequence

import numpy as np
from scipy.stats import rankdata

from data_manifests import InputError
from heads.data.examples import Example
from heads.data.partition import UsedRow
from heads.tasks import MIN_VIDEOS_FOR_INTERVAL, Metrics, Task, number, result_lines, shown

RESAMPLES = 2000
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

    def __init__(self, train: Sequence[UsedRow]) -> None:
        self.scores = np.array([row.target for row in train])
        if len(train) < MIN_TRAINING_VIDEOS:
            raise InputError(
                f"Only {len(train)} scored videos are in the train split. "
                f"A score head needs {MIN_TRAINING_VIDEOS} to run at all, and some dozens to learn."
            )
        if np.ptp(self.scores) == 0:
            raise InputError(f"Every training video has the score {self.scores[0]:g}, so there is nothing to learn.")

    def decode(self, prediction: np.ndarray) -> float:
        return float(str(np.float32(prediction)))  # the shortest digits that give this float32

    def error(self, examples: Sequence[Example], predictions: np.ndarray) -> float:
        return float(np.sqrt(np.square(predictions - _truth(examples)).mean()))  # ranks of a few videos are too noisy

    def metrics(self, examples: Sequence[Example], predictions: np.ndarray) -> Metrics:
        truth = _truth(examples)
        metrics = {
            "videos": len(examples),
            **_with_interval("spearman", spearman, truth, predictions),
            **_with_interval("r_l2", lambda true, guess: relative_l2(true, guess, np.ptp(truth)), truth, predictions),
        }
        categories = np.array([example.category or "(none)" for example in examples])
        if len(set(categories)) > 1:
            each = {
                str(name): spearman(truth[categories == name], predictions[categories == name])
                for name in np.unique(categories)
            }
            defined = np.array([rho for rho in each.values() if np.isfinite(rho)]).clip(-0.999, 0.999)
            metrics["spearman_by_category"] = {name: number(rho) for name, rho in each.items()}
            metrics["spearman_fisher_mean"] = number(np.tanh(np.arctanh(defined).mean())) if len(defined) else None
        return metrics

    def comparison(self, test: Sequence[Example], head: np.ndarray, baseline: np.ndarray) -> Metrics:
        truth = _truth(test)
        constant = np.full(len(test), self.scores.mean())
        return {
            **_with_interval("spearman_gain", lambda t, h, b: spearman(t, h) - spearman(t, b), truth, head, baseline),
            "r_l2_of_mean_score": number(relative_l2(truth, constant, np.ptp(truth))),
        }

    def tables(self, head: str, metrics: Metrics) -> list[list[list[str]]]:
        lines = [
            [*cells, shown(own, "spearman", 3), shown(own, "r_l2", 2)] for cells, own in result_lines(head, metrics)
        ]
        if test := metrics.get("test"):
            lines.append(["mean score", "test", str(test["videos"]), "-", shown(test, "r_l2_of_mean_score", 2)])
        return (
            [[["", "split", "videos", "Spearman [95% interval]", "R-l2 x100 [95% interval]"], *lines]] if lines else []
        )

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


def _with_interval(name: str, statistic: Callable[..., np.ndarray], *columns: np.ndarray) -> Metrics:
    """A statistic and its 95% percentile interval over resampled videos. The resamples never depend on --seed."""
    videos, interval = len(columns[0]), None
    if videos >= MIN_VIDEOS_FOR_INTERVAL:
        picks = np.random.default_rng(0).integers(videos, size=(RESAMPLES, videos))
        values = statistic(*(column[picks] for column in columns))
        if np.isfinite(values).any():
            interval = [number(bound) for bound in np.nanpercentile(values, [2.5, 97.5])]
    return {name: number(statistic(*columns)), f"{name}_ci": interval}
