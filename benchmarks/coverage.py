"""How often the 95% intervals hold the true value, over many simulated test sets."""

from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np

from heads.results.intervals import Resampling, unweighted
from heads.results.outcomes import Outcome
from heads.tasks.table import TASKS

Noise = Callable[[], np.ndarray]  # one standard normal for each video, half of whose variance is its group's
POPULATION = 200_000
DESIGNS = [(16, 1), (30, 1), (100, 1), (5, 6), (10, 5), (30, 5)]  # groups, and videos in each


def _scores(noise: Noise, error: np.ndarray, truth: np.ndarray) -> np.ndarray:
    return np.stack([truth, truth + 0.6 * error, 0 * truth], axis=1)


def _labels(noise: Noise, error: np.ndarray, truth: np.ndarray) -> np.ndarray:
    classes = np.arange(len(truth)) % 4
    return np.stack([error < 0.4 + 0.2 * classes, classes, classes == 0], axis=1).astype(float)


def _segments(noise: Noise, error: np.ndarray, truth: np.ndarray) -> np.ndarray:
    rows, segments = np.exp(6 + 0.4 * truth), np.round(20 * np.exp(0.3 * truth))
    accuracy, edit, *found = (1 / (1 + np.exp(0.7 * error + 0.3 * noise() - level)) for level in (1, 0.8, 1, 0.7, 0))
    hits = [np.round(share * segments / 2) for share in found]
    events = [hits[1], segments / 2, segments / 2, segments / 2 - hits[1]]
    return np.stack([accuracy * rows, rows, 100 * edit, segments, *events, *hits], axis=1)


SIMULATED = {"score": _scores, "label": _labels, "segments": _segments}


def covered(task: str, groups: int, size: int, sets: int) -> dict[str, float]:
    """For each metric, and for the main one's difference between two models."""
    rng, main = np.random.default_rng(0), TASKS[task].main_metric

    def two_models(groups: int) -> list[np.ndarray]:
        def noise() -> np.ndarray:
            return (rng.normal(size=(groups, 1)) + rng.normal(size=(groups, size))).ravel() / 2**0.5

        truth, error = noise(), noise()
        return [SIMULATED[task](noise, each, truth) for each in (error, 0.8 * error + 0.9 * noise())]

    def outcomes_of(statistics: np.ndarray) -> list[Outcome]:
        return [Outcome(str(n), "test", 0, {}, list(each), {}, [], str(n // size)) for n, each in enumerate(statistics)]

    population = two_models(POPULATION // size)
    applicable = TASKS[task].applicable_metrics(outcomes_of(population[0][:1]))
    true = {name: unweighted(metric.compute, population[0]) for name, metric in applicable.items()}
    true["difference"] = true[main] - unweighted(applicable[main].compute, population[1])
    hits = dict.fromkeys(true, 0)
    for _ in range(sets):
        first, second = map(outcomes_of, statistics := two_models(groups))
        resampling = Resampling(first)
        found = resampling.difference("difference", applicable[main], first, second)
        for name, metric in applicable.items():
            found |= resampling.measure(name, metric, first)
        for name, value in true.items():
            if name == "r_l2":  # whose unit is the test set's own range
                value = value * (np.ptp(population[0][:, 0]) / np.ptp(statistics[0][:, 0])) ** 2
            hits[name] += found[f"{name}_ci"][0] <= value <= found[f"{name}_ci"][1]
    return {name: hit / sets for name, hit in hits.items()}


def coverage(shared: Path, folder: Path) -> Iterator[str]:
    for task in SIMULATED:
        for groups, size in DESIGNS:
            shares = covered(task, groups, size, sets=1000)
            yield f"{task}, {groups} x {size}: " + ", ".join(f"{name} {share:.1%}" for name, share in shares.items())
