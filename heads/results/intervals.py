"""Figures with 95% intervals, by resampling the groups of videos.

The bootstrap gives only a figure's spread. Its percentiles cover too rarely on a few dozen videos, so the interval is
Student's, on a scale where the figure is about normal. `python -m benchmarks coverage` measures how often it covers.
"""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from heads.results.outcomes import Outcome

Metrics = dict[str, Any]
Compute = Callable[[np.ndarray, np.ndarray], np.ndarray]  # (videos, tally) and (draws, videos) weights to (draws,)

MIN_VIDEOS_FOR_INTERVAL = 5
DRAWS, FEWEST_DRAWS, MOST_WEIGHTS = 1000, 200, 4_000_000
Z_95 = 1.959964


@dataclass(frozen=True)
class Figure:
    title: str
    digits: int
    compute: Compute
    scale: Literal["percent", "correlation", "error"]
    meaning: str = ""  # in plain words, for the report
    trials: Callable[[np.ndarray], float] | None = None  # where each video is right or wrong: how many the figure is of

    @property
    def lower_is_better(self) -> bool:
        return self.scale == "error"


def unweighted(compute: Compute, tallies: np.ndarray) -> float:
    """With every video taken once."""
    with np.errstate(invalid="ignore", divide="ignore"):
        return float(compute(tallies, np.ones((1, len(tallies))))[0])


def ratio(above: int, below: int | None = None, factor: float = 100) -> Compute:
    """One place of the tally over another, or over the number of videos."""
    return lambda tallies, weights: (
        factor * (weights @ tallies[:, above]) / (weights.sum(1) if below is None else weights @ tallies[:, below])
    )


class Resampling:
    """The same draws of groups for any runs that were tested on these videos. They never depend on --seed."""

    def __init__(self, outcomes: Sequence[Outcome]) -> None:
        group_of = dict(sorted({each.id: each.group for each in outcomes}.items()))
        self._places = {id: place for place, id in enumerate(group_of)}
        numbers: dict[object, int] = {}
        groups = [numbers.setdefault(group or place, len(numbers)) for place, group in enumerate(group_of.values())]
        self.videos, self.groups = len(groups), len(numbers)
        if self.groups == 1:  # its videos still say how that one group is judged
            groups = list(range(self.videos))
        self._units, draws = max(groups) + 1, int(np.clip(MOST_WEIGHTS // self.videos, FEWEST_DRAWS, DRAWS))
        self._weights = _draw(self._units, draws, seed=0)[:, groups]

    def measure(self, name: str, figure: Figure, outcomes: Sequence[Outcome]) -> Metrics:
        """Of several runs, their mean and standard deviation."""
        values, by_run = self._values(figure, outcomes, seed=1)
        bounds = self._bounds(figure, values, outcomes) if self._enough(values) else None
        spread = {f"{name}_std": number(_spread(by_run))} if len(by_run) > 1 else {}
        return {name: number(values[0]), f"{name}_ci": bounds and list(map(number, bounds)), **spread}

    def difference(self, name: str, figure: Figure, first: Sequence[Outcome], second: Sequence[Outcome]) -> Metrics:
        """The first less the second, on the same draws."""
        values = self._values(figure, first, seed=1)[0] - self._values(figure, second, seed=2)[0]
        if not self._enough(values):
            return {name: number(values[0]), f"{name}_ci": None}
        reach = self._reach(figure, values)
        if figure.scale == "correlation":  # once more, for the second run's ties
            reach *= 1 - 2 / self.videos
        if trials := self._trials(figure, first):
            # With few disagreements their spread says little. Agresti and Min add half a clip to each outcome.
            reach = np.hypot(reach, Z_95 * 100 / (trials + 2))
        widest = {"percent": 100, "correlation": 2, "error": np.inf}[figure.scale]
        bounds = np.clip([values[0] - reach, values[0] + reach], -widest, widest)
        return {name: number(values[0]), f"{name}_ci": list(map(number, bounds))}

    def _values(self, figure: Figure, outcomes: Sequence[Outcome], seed: int) -> tuple[np.ndarray, np.ndarray]:
        """The figure, followed by its value in each draw; and each run's own. Seeds are drawn too."""
        runs, seeds = _by_run(outcomes), sorted({each.seed for each in outcomes})
        seed_weights, values, shares = _draw(len(seeds), len(self._weights) - 1, seed), [], []
        with np.errstate(invalid="ignore", divide="ignore"):
            for run in runs:
                weights = self._weights[:, [self._places[each.id] for each in run]]
                values.append(figure.compute(np.array([each.tally for each in run], float), weights))
                shares.append(weights.mean(1) * seed_weights[:, seeds.index(run[0].seed)] * np.isfinite(values[-1]))
            mean = (np.nan_to_num(values, posinf=0) * shares).sum(0) / np.sum(shares, axis=0)
        return mean, np.array(values)[:, 0]

    def _trials(self, figure: Figure, outcomes: Sequence[Outcome]) -> float:
        once = {each.id: each.tally for each in outcomes}
        return figure.trials(np.array(list(once.values()), float)) if figure.trials else 0

    def _enough(self, values: np.ndarray) -> bool:
        return self.videos >= MIN_VIDEOS_FOR_INTERVAL and np.isfinite(values[0]) and np.isfinite(values).sum() > 2

    @property
    def _student(self) -> float:
        from scipy.special import stdtrit  # slow to import, and prediction does without

        return stdtrit(self._units - 1, 0.975)

    def _reach(self, figure: Figure, values: np.ndarray) -> float:
        """Half the interval's width, in the values' units."""
        # Drawing from the sample understates a mean's spread. For ranks, the ties that it makes overstate it.
        correction = 1 - 2 / self.videos if figure.scale == "correlation" else (1 - 1 / self._units) ** -0.5
        return self._student * _spread(values[1:]) * correction

    def _bounds(self, figure: Figure, values: np.ndarray, outcomes: Sequence[Outcome]) -> list[float]:
        value, reach, trials = values[0], self._reach(figure, values), self._trials(figure, outcomes)
        if figure.scale == "percent":  # Wilson's, for as many independent trials as would give this spread
            if trials and self._units == self.videos and len({each.seed for each in outcomes}) == 1:
                worth = trials
            elif reach < 1e-6:  # as when all are right
                worth = (trials or self.videos) * (Z_95 / self._student) ** 2
            else:
                worth = min(value * (100 - value) * (Z_95 / reach) ** 2, trials or np.inf)
            return _wilson(value / 100, max(1, worth))
        if figure.scale == "correlation":  # Fisher's
            most = 1 - 6 / self.videos**3  # halfway to one swapped pair of ranks
            stretched = reach / (1 - value**2) if abs(value) < most else Z_95 / (self.videos - 3) ** 0.5
            low, high = np.tanh(np.arctanh(np.clip(value, -most, most)) + np.array([-stretched, stretched]))
            return [min(low, value), max(high, value)]
        return list(value * np.exp(np.array([-1, 1]) * self._reach(figure, np.log(values.clip(min=1e-12)))))


def _draw(units: int, draws: int, seed: int) -> np.ndarray:
    """(1 + draws, units): how often each is drawn. The first line takes each once."""
    counts = np.random.default_rng(seed).multinomial(units, np.full(units, 1 / units), draws)
    return np.vstack([np.ones(units), counts])


def _by_run(outcomes: Sequence[Outcome]) -> list[list[Outcome]]:
    runs = defaultdict(list)
    for each in outcomes:
        runs[each.run].append(each)
    return list(runs.values())


def _spread(values: np.ndarray) -> float:
    finite = values[np.isfinite(values)]
    return float(finite.std(ddof=1)) if len(finite) > 1 else np.nan


def _wilson(share: float, trials: float) -> list[float]:
    pull = Z_95**2 / trials
    centre, reach = share + pull / 2, np.sqrt(share * (1 - share) * pull + pull**2 / 4)
    return [100 * np.clip(bound / (1 + pull), 0, 1) for bound in (centre - reach, centre + reach)]


def number(value: np.ndarray | float) -> float | None:
    return round(float(value), 8) if np.isfinite(value) else None
