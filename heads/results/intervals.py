"""Metrics with 95% intervals, by resampling the units of related videos.

The bootstrap gives only a metric's spread. Its percentiles cover too rarely on a few dozen videos, so the interval is
Student's, on a scale where the metric is about normal. `python -m benchmarks coverage` measures how often it covers.
"""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from heads.results.outcomes import Outcome

Metrics = dict[str, Any]
Formula = Callable[[np.ndarray, np.ndarray], np.ndarray]  # (videos, statistics) and (draws, videos) weights to (draws,)

MIN_VIDEOS_FOR_INTERVAL = 5
DRAWS = 1000
FEWEST_DRAWS = 200
MOST_WEIGHTS = 4_000_000
Z_95 = 1.959964
FORMULA_VIDEOS = 50  # the formula for a correlation's spread counts as much as resampling this many videos
# What sharing training videos adds to the variance over folds, as a share of it. Measured with linear heads.
FOLD_EXCESS_ON_NOISE = 0.8
FOLD_EXCESS_OF_ERRORS = 0.4
LEAST_FOLD_EXCESS_OF_DIFFERENCES = 0.45
LEAST_UNIT_EFFECT = 0.5  # a few units can look alike by chance; they narrow a correlation's interval at most this much
ALIKE_BY_CHANCE = 1.0  # units: two runs that agree on all of them may still differ on so many more


@dataclass(frozen=True)
class Metric:
    title: str
    digits: int
    compute: Formula
    scale: Literal["percent", "correlation", "error"]
    meaning: str = ""  # in plain words, for the report
    trials: Callable[[np.ndarray], float] | None = None  # where each video is right or wrong: how many the metric is of
    pools_folds: bool = False  # it is computed once over all folds, since one has too few videos of a class

    @property
    def lower_is_better(self) -> bool:
        return self.scale == "error"


def unweighted(compute: Formula, statistics: np.ndarray) -> float:
    """With every video taken once."""
    with np.errstate(invalid="ignore", divide="ignore"):
        return float(compute(statistics, np.ones((1, len(statistics))))[0])


def ratio(above: int, below: int | None = None, factor: float = 100) -> Formula:
    """One place of the statistics over another, or over the number of videos."""
    return lambda statistics, weights: (
        factor
        * (weights @ statistics[:, above])
        / (weights.sum(1) if below is None else weights @ statistics[:, below])
    )


@dataclass(frozen=True)
class Estimate:
    value: float
    draws: np.ndarray  # its value in each resample
    by_run: np.ndarray  # its value in each seed or fold


class Resampling:
    """The same draws of units for any runs that were tested on these videos. They never depend on --seed."""

    def __init__(self, outcomes: Sequence[Outcome]) -> None:
        unit_of = dict(sorted({each.id: each.unit or each.group or each.id for each in outcomes}.items()))
        self._places = {id: place for place, id in enumerate(unit_of)}
        numbers: dict[str, int] = {}
        self._units = np.array([numbers.setdefault(unit, len(numbers)) for unit in unit_of.values()])
        self.videos = len(unit_of)
        self.groups = len(numbers)
        if self.groups == 1:  # its videos still say how that one group is judged
            self._units = np.arange(self.videos)
        self._draws = int(np.clip(MOST_WEIGHTS // self.videos, FEWEST_DRAWS, DRAWS))
        self._weights = _draw(self._units.max() + 1, self._draws, seed=0)[:, self._units]
        self._is_cross_validated = len({each.fold for each in outcomes}) > 1

    def measure(self, name: str, metric: Metric, outcomes: Sequence[Outcome], chance: float = 0.0) -> Metrics:
        """Of several runs, their mean and standard deviation. `chance` is what guessing would get of a percentage."""
        estimate = self._estimate(metric, outcomes, self._weights, seed=1)
        interval = None
        if self._has_interval(estimate):
            widening = self._widening(metric, estimate.value, chance)
            interval = list(map(number, self._bounds(metric, estimate, outcomes, widening)))
        metrics = {name: number(estimate.value), f"{name}_ci": interval}
        if len(estimate.by_run) > 1:
            metrics[f"{name}_std"] = number(_spread(estimate.by_run))
        return metrics

    def difference(
        self, name: str, metric: Metric, first: Sequence[Outcome], second: Sequence[Outcome], chance: float = 0.0
    ) -> Metrics:
        """The first less the second. Its interval is made from their own, and how alike they are from draw to draw.

        That is Zou and Donner's method, which keeps each metric's skew near the ends of its scale.
        """
        a = self._estimate(metric, first, self._weights, seed=1)
        b = self._estimate(metric, second, self._weights, seed=2)
        gap = a.value - b.value
        if not (self._has_interval(a) and self._has_interval(b)):
            return {name: number(gap), f"{name}_ci": None}
        a_down, a_up = abs(np.array(self._bounds(metric, a, first, widening=1)) - a.value)
        b_down, b_up = abs(np.array(self._bounds(metric, b, second, widening=1)) - b.value)
        units = self._units.max() + 1
        alike = _correlation(a.draws, b.draws) * units / (units + ALIKE_BY_CHANCE)
        widening = self._widening(metric, min(a.value, b.value), chance, LEAST_FOLD_EXCESS_OF_DIFFERENCES)
        down = widening * np.sqrt(a_down**2 + b_up**2 - 2 * alike * a_down * b_up)
        up = widening * np.sqrt(a_up**2 + b_down**2 - 2 * alike * a_up * b_down)
        widest = {"percent": 100, "correlation": 2, "error": np.inf}[metric.scale]
        return {name: number(gap), f"{name}_ci": [number(max(-widest, gap - down)), number(min(widest, gap + up))]}

    def _estimate(self, metric: Metric, outcomes: Sequence[Outcome], weights: np.ndarray, seed: int | None) -> Estimate:
        """Runs count by their videos. With a `seed`, the runs' seeds are drawn too."""
        runs = _by_run(outcomes, metric.pools_folds)
        seeds = sorted({each.seed for each in outcomes})
        seed_weights = np.ones((1, len(seeds))) if seed is None else _draw(len(seeds), self._draws, seed)
        values = []
        shares = []
        with np.errstate(invalid="ignore", divide="ignore"):
            for run in runs:
                own = weights[:, [self._places[each.id] for each in run]]
                values.append(metric.compute(np.array([each.statistics for each in run], float), own))
                shares.append(own.sum(1) * seed_weights[:, seeds.index(run[0].seed)] * np.isfinite(values[-1]))
            mean = (np.nan_to_num(values, posinf=0) * shares).sum(0) / np.sum(shares, axis=0)
        return Estimate(mean[0], mean[1:], np.array(values)[:, 0])

    def _has_interval(self, estimate: Estimate) -> bool:
        is_defined = np.isfinite(estimate.value) and np.isfinite(estimate.draws).sum() > 1
        return self.videos >= MIN_VIDEOS_FOR_INTERVAL and bool(is_defined)

    def _widening(self, metric: Metric, value: float, chance: float, least_excess: float = 0.0) -> float:
        """Folds train on each other's test videos, so a chance likeness between two videos counts in both their folds.

        That doubles the variance of a model that has learnt only noise, and adds little to that of a good one.
        """
        if not self._is_cross_validated:
            return 1.0
        if metric.scale == "error":  # much of which is the truth's own spread
            excess = FOLD_EXCESS_OF_ERRORS
        else:
            skill = value if metric.scale == "correlation" else (value - chance) / max(100 - chance, 1e-9)
            excess = FOLD_EXCESS_ON_NOISE * (1 - np.clip(skill, 0, 1) ** 2)
        return (1 + max(excess, least_excess)) ** 0.5

    def _bounds(self, metric: Metric, estimate: Estimate, outcomes: Sequence[Outcome], widening: float) -> list[float]:
        once = {each.id: each for each in outcomes}
        units = len(set(self._units[[self._places[id] for id in once]]))
        is_plain = units == len(once) and len({each.seed for each in outcomes}) == 1  # independent videos, one seed
        value, unbiased = estimate.value, (units / max(1, units - 1)) ** 0.5  # a sample understates the spread

        if metric.scale == "error" and (estimate.draws == 0).any():  # as a count of rare mistakes can be
            reach = widening * _student(units) * unbiased * _spread(estimate.draws)
            return [max(0, value - reach), value + reach]

        if metric.scale == "error":
            reach = widening * _student(units) * unbiased * _spread(np.log(estimate.draws))
            return [value * np.exp(-reach), value * np.exp(reach)]

        if metric.scale == "correlation":
            reach = widening * self._fisher_spread(metric, estimate, outcomes, is_plain, unbiased)
            reach *= Z_95 if units == len(once) else _student(units)
            most = highest_correlation(len(once))
            low, high = np.tanh(np.arctanh(np.clip(value, -most, most)) + np.array([-reach, reach]))
            return [min(low, value), max(high, value)]

        # Wilson's, for as many independent trials as would give this spread.
        trials = metric.trials(np.array([each.statistics for each in once.values()], float)) if metric.trials else None
        reach = _student(units) * unbiased * _spread(estimate.draws)
        if trials and is_plain:
            worth = trials
        elif reach < 1e-6:  # as when all are right
            worth = (trials or len(once)) * (Z_95 / _student(units)) ** 2
        else:
            worth = min(value * (100 - value) * (Z_95 / reach) ** 2, trials or np.inf)
        return wilson(value / 100, max(1, worth) / widening**2)

    def _fisher_spread(
        self, metric: Metric, estimate: Estimate, outcomes: Sequence[Outcome], is_plain: bool, unbiased: float
    ) -> float:
        """Of a rank correlation, on Fisher's scale.

        Resampling a few ranks makes mostly ties, so Fisher's formula, slightly widened for ranks, leads until
        there are many. What units and seeds add is the ratio of two resamplings, in which that fault cancels.
        """
        by_video = estimate
        if not is_plain:
            by_video = self._estimate(metric, outcomes, _draw(self.videos, self._draws, seed=0), seed=None)
        resampled = _spread(by_video.draws)
        videos = ranked_videos(outcomes)
        variance = (1 + estimate.value**2 / 4) / max(1, videos - 3)
        if resampled < 1e-6 or abs(estimate.value) > highest_correlation(self.videos):
            return variance**0.5
        in_each_run = len(outcomes) / len(estimate.by_run)
        trust = in_each_run / (in_each_run + FORMULA_VIDEOS)
        variance = (1 - trust) * variance + trust * (resampled / (1 - estimate.value**2)) ** 2
        excess = unbiased * (1 - 1 / self.videos) ** 0.5 * _spread(estimate.draws) / resampled
        return variance**0.5 * max(excess, LEAST_UNIT_EFFECT)


def ranked_videos(outcomes: Sequence[Outcome]) -> int:
    """How many in one ranking would say as much. Each fold is ranked on its own, which costs one video."""
    first_seed = [each for each in outcomes if each.seed == outcomes[0].seed]
    sizes = np.array([len(run) for run in _by_run(first_seed, pools_folds=False) if len(run) > 1])
    if not len(sizes):
        return 1
    return 1 + round(sizes.sum() ** 2 / (sizes**2 / (sizes - 1)).sum())


def highest_correlation(videos: int) -> float:
    """What a perfect ranking counts as on Fisher's scale: halfway to one swapped pair."""
    return 1 - 6 / videos**3


def _student(units: int) -> float:
    from scipy.special import stdtrit  # slow to import, and prediction does without

    return stdtrit(max(1, units - 1), 0.975)


def _correlation(a: np.ndarray, b: np.ndarray) -> float:
    """Zero if either is constant."""
    both = np.isfinite(a) & np.isfinite(b)
    if both.sum() < 2 or min(a[both].std(), b[both].std()) < 1e-9:
        return 0.0
    return float(np.corrcoef(a[both], b[both])[0, 1])


def _draw(units: int, draws: int, seed: int) -> np.ndarray:
    """(1 + draws, units): how often each is drawn. The first line takes each once."""
    counts = np.random.default_rng(seed).multinomial(units, np.full(units, 1 / units), draws)
    return np.vstack([np.ones(units), counts])


def _by_run(outcomes: Sequence[Outcome], pools_folds: bool) -> list[list[Outcome]]:
    runs = defaultdict(list)
    for each in outcomes:
        runs[each.seed if pools_folds and each.fold else each.run].append(each)
    return list(runs.values())


def _spread(values: np.ndarray) -> float:
    finite = values[np.isfinite(values)]
    return float(finite.std(ddof=1)) if len(finite) > 1 else np.nan


def wilson(share: float, trials: float) -> list[float]:
    pull = Z_95**2 / trials
    centre = share + pull / 2
    reach = np.sqrt(share * (1 - share) * pull + pull**2 / 4)
    return [100 * np.clip(bound / (1 + pull), 0, 1) for bound in (centre - reach, centre + reach)]


def number(value: np.ndarray | float) -> float | None:
    return round(float(value), 8) if np.isfinite(value) else None
