"""Figures with their intervals, for metrics.json and for the terminal."""

from collections.abc import Callable
from typing import Any

import numpy as np

Metrics = dict[str, Any]
RESAMPLES = 2000
MIN_VIDEOS_FOR_INTERVAL = 5


def with_interval(name: str, statistic: Callable[..., np.ndarray], *columns: np.ndarray) -> Metrics:
    """A statistic and its 95% percentile interval over resampled videos. The resamples never depend on --seed.

    Each column has a row for each video, and `statistic` must also take them with a leading axis of resamples.
    """
    videos, interval = len(columns[0]), None
    with np.errstate(invalid="ignore"):
        if videos >= MIN_VIDEOS_FOR_INTERVAL:
            picks = np.random.default_rng(0).integers(videos, size=(RESAMPLES, videos))
            values = statistic(*(column[picks] for column in columns))
            if np.isfinite(values).any():
                interval = [number(bound) for bound in np.nanpercentile(values, [2.5, 97.5])]
        return {name: number(statistic(*columns)), f"{name}_ci": interval}


def number(value: np.ndarray | float) -> float | None:
    return round(float(value), 8) if np.isfinite(value) else None


def shown(metrics: Metrics, name: str, digits: int) -> str:
    if metrics[name] is None:
        return "undefined"
    interval = metrics.get(f"{name}_ci")
    bounds = f" [{interval[0]:.{digits}f}, {interval[1]:.{digits}f}]" if interval else ""
    return f"{metrics[name]:.{digits}f}{bounds}"


def results_table(head: str, metrics: Metrics, columns: dict[str, tuple[str, int]]) -> list[list[str]]:
    """`columns` gives each figure's title and decimals. Empty if there is neither val nor test."""
    lines = [
        [name, split, str(metrics[key]["videos"]), *(shown(metrics[key], *each) for each in _keys(columns))]
        for name, split, key in [(head, "val", "val"), (head, "test", "test"), ("linear baseline", "test", "baseline")]
        if key in metrics
    ]
    titles = [title for title, _ in columns.values()]
    return [["", "split", "videos", f"{titles[0]} [95% interval]", *titles[1:]], *lines] if lines else []


def _keys(columns: dict[str, tuple[str, int]]) -> list[tuple[str, int]]:
    return [(key, digits) for key, (_, digits) in columns.items()]
