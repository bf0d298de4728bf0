"""From each video's similarity over time to its peaks, so that one moment gives one result."""

import heapq
import itertools
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np

from data_manifests import Row
from pipeline.sampling import edges_between

SMOOTHING = 0.5  # seconds: the standard deviation of a Gaussian
REACH = 3.0  # seconds to either side of a peak, in which there is no other
LONGEST_REACH = 30.0
LEVEL = 0.5  # a moment lasts while its similarity is above this share of its peak's


class Moment(NamedTuple):
    row: Row
    start: float
    end: float
    similarity: float


def best_moments(curves: Iterable[tuple[Row, np.ndarray, np.ndarray]], top: int, without: Row | None) -> list[Moment]:
    """`curves` are rows with their (steps, 2) times and their similarities. `without` is a part of a row."""
    best: list[tuple[float, int, Moment]] = []  # a heap, with the worst first
    numbers = itertools.count()
    for row, times, values in curves:
        for moment in _peaks(row, times, values):
            if len(best) == top and moment.similarity <= best[0][0]:
                break
            if not (without and _overlap(moment, without)):
                push = heapq.heappush if len(best) < top else heapq.heappushpop
                push(best, (moment.similarity, -next(numbers), moment))
    return [moment for _, _, moment in sorted(best, reverse=True)]


def _overlap(moment: Moment, part: Row) -> bool:
    return moment.row.id == part.id and moment.end >= part.start and moment.start <= (part.end or np.inf)


def _peaks(row: Row, times: np.ndarray, values: np.ndarray) -> Iterator[Moment]:
    """The highest first. They never overlap."""
    centres = times.mean(axis=1)
    edges = edges_between(times)
    values = _smoothed(values, centres)
    is_peak = (values >= np.append(values[1:], -np.inf)) & (values >= np.append(-np.inf, values[:-1]))
    is_taken = np.zeros(len(values), bool)  # by a higher moment
    is_near = np.zeros(len(values), bool)  # to one
    for peak in np.flatnonzero(is_peak)[np.argsort(-values[is_peak], kind="stable")]:
        if is_near[peak]:
            continue
        low, high = np.searchsorted(centres, centres[peak] + np.array([-LONGEST_REACH, LONGEST_REACH + 1e-6]))
        floor = values[peak] - (1 - LEVEL) * abs(values[peak])
        ends = low + np.flatnonzero((values[low:high] < floor) | is_taken[low:high])
        first = max([low, *(ends[ends < peak][-1:] + 1)])
        stop = min([high, *ends[ends > peak][:1]])
        is_taken[first:stop] = is_near[first:stop] = True
        is_near[slice(*np.searchsorted(centres, centres[peak] + np.array([-REACH, REACH])))] = True
        yield Moment(row, float(edges[first]), float(edges[stop]), round(float(values[peak]), 5))


def _smoothed(values: np.ndarray, centres: np.ndarray) -> np.ndarray:
    step = np.ptp(centres) / max(1, len(centres) - 1)
    if not step:
        return values
    reach = min(int(3 * SMOOTHING / step), len(values) - 1)
    weights = np.exp(-0.5 * (np.arange(-reach, reach + 1) * step / SMOOTHING) ** 2)
    own = slice(reach, reach + len(values))
    return np.convolve(values, weights)[own] / np.convolve(np.ones(len(values)), weights)[own]
