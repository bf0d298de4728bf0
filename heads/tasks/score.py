"""How well did the group do? Spearman's rank correlation and R-l2, with bootstrap intervals."""

from collections.abc import Callable, Sequence

import numpy as np
from scipy.stats import rankdata

from data_manifests import InputError
from heads.examples import Example
from heads.tasks import Metrics

RESAMPLES = 2000
MIN_TRAINING_VIDEOS = 3
MIN_VIDEOS_FOR_INTERVAL = 5
FEW_TEST_VIDEOS = 30


def spearman(truth: np.ndarray, prediction: np.ndarray) -> np.ndarray:
    """Along the last axis, with average ranks for ties. NaN where either side is constant."""
    a, b = (rankdata(each, axis=-1) - (each.shape[-1] + 1) / 2 for each in (truth, prediction))
    with np.errstate(invalid="ignore"):
        return (a * b).sum(-1) / np.sqrt((a * a).sum(-1) * (b * b).sum(-1))


def relative_l2(truth: np.ndarray, prediction: np.ndarray, score_range: float) -> np.ndarray:
    """100 times the mean squared error in units of the range of the evaluated split's true scores."""
    return 100 * np.square((prediction - truth) / (score_range or np.nan)).mean(-1)


class ScoreTask:
    column = "score"
    baseline = "ridge"

    def check_targets(self, targets: list) -> None:
        if len(targets) < MIN_TRAINING_VIDEOS:
            raise InputError(
                f"Only {len(targets)} scored videos are in the train split. "
                f"A score head needs {MIN_TRAINING_VIDEOS} to run at all, and some dozens to learn."
            )
        if np.ptp(targets) == 0:
            raise InputError(f"Every training video has the score {targets[0]:g}, so there is nothing to learn.")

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
            metrics["spearman_by_category"] = {name: _number(rho) for name, rho in each.items()}
            metrics["spearman_fisher_mean"] = _number(np.tanh(np.arctanh(defined).mean())) if len(defined) else None
        return metrics

    def comparison(self, test: Sequence[Example], head: np.ndarray, baseline: np.ndarray, targets: list) -> Metrics:
        truth = _truth(test)
        constant = np.full(len(test), np.mean(targets))
        return {
            **_with_interval("spearman_gain", lambda t, h, b: spearman(t, h) - spearman(t, b), truth, head, baseline),
            "r_l2_of_mean_score": _number(relative_l2(truth, constant, np.ptp(truth))),
        }

    def table(self, head: str, metrics: Metrics) -> list[list[str]]:
        lines = [(head, "val", "val"), (head, "test", "test"), ("linear baseline", "test", "baseline")]
        table = [["", "split", "videos", "Spearman [95% interval]", "R-l2 x100 [95% interval]"]]
        for name, split, key in lines:
            if own := metrics.get(key):
                table.append([name, split, str(own["videos"]), _shown(own, "spearman", 3), _shown(own, "r_l2", 2)])
        if test := metrics.get("test"):
            table.append(["mean score", "test", str(test["videos"]), "-", _shown(test, "r_l2_of_mean_score", 2)])
        return table

    def verdict(self, head: str, metrics: Metrics) -> list[str]:
        test = metrics.get("test")
        if not test:
            return ["There is no test split, so nothing here measures the model on unseen videos."]
        if test["videos"] < MIN_VIDEOS_FOR_INTERVAL:
            return [f"The test split is too small to judge by: it needs at least {MIN_VIDEOS_FOR_INTERVAL} videos."]
        lines = []
        if by_category := test.get("spearman_by_category"):
            listed = ", ".join(f"{name} {_shown(by_category, name, 3)}" for name in by_category)
            lines.append(f"Test Spearman by category: {listed}; Fisher mean {_shown(test, 'spearman_fisher_mean', 3)}.")
        gain, interval = test["spearman_gain"], test["spearman_gain_ci"]
        difference = f"Spearman difference {_shown(test, 'spearman_gain', 3)}"
        if head == self.baseline:
            lines.append(f"{head} is the linear baseline that other heads are compared with.")
        elif gain is None or gain <= 0:
            lines.append(f"{head} does not beat the linear baseline: {difference}.")
        elif interval is None or interval[0] <= 0:
            lines.append(f"{head} does not clearly beat the linear baseline: {difference} is within noise.")
        else:
            lines.append(f"{head} beats the linear baseline: {difference}.")
        if test["r_l2"] is not None and test["r_l2"] >= test["r_l2_of_mean_score"]:
            lines.append(
                f"Its errors are no smaller than those of always predicting the mean score. Do not rely on {head}."
            )
        if test["videos"] < FEW_TEST_VIDEOS:
            lines.append(f"With {test['videos']} test videos, go by the intervals more than by the figures.")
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
            interval = [_number(bound) for bound in np.nanpercentile(values, [2.5, 97.5])]
    return {name: _number(statistic(*columns)), f"{name}_ci": interval}


def _number(value: np.ndarray | float) -> float | None:
    return round(float(value), 8) if np.isfinite(value) else None


def _shown(metrics: Metrics, name: str, digits: int) -> str:
    if metrics[name] is None:
        return "undefined"
    interval = metrics.get(f"{name}_ci")
    return f"{metrics[name]:.{digits}f}" + (
        f" [{interval[0]:.{digits}f}, {interval[1]:.{digits}f}]" if interval else ""
    )
