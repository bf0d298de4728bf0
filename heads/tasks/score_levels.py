"""Each category's usual score and its spread. What few videos say is drawn towards what all of them do."""

from dataclasses import dataclass

import numpy as np

PRIOR_VIDEOS = 2  # what the other categories' spreads count for


@dataclass(frozen=True)
class Levels:
    means: np.ndarray  # (categories,)
    spreads: np.ndarray  # (categories,), above zero
    left_out_means: np.ndarray  # (videos,): its category's mean without the video itself

    @classmethod
    def of(cls, scores: np.ndarray, categories: np.ndarray) -> "Levels":
        """Categories are numbered from 0, and each has a video."""
        sizes = np.bincount(categories)
        sums = np.bincount(categories, scores)
        spreads = _spreads(scores - (sums / sizes)[categories], categories, fallback=scores.std())
        between = max(0.0, np.var(sums / sizes) - np.mean(spreads**2 / sizes))
        # The mean of all scores counts for this many videos: few where the categories differ much.
        pull = spreads**2 / max(between, 1e-9 * scores.var())
        totals = sums + pull * scores.mean()
        weights = sizes + pull
        return cls(totals / weights, spreads, (totals[categories] - scores) / (weights[categories] - 1))


def _spreads(deviations: np.ndarray, categories: np.ndarray, fallback: float) -> np.ndarray:
    """Averaged as logarithms, since one event may be scored out of 10 and another out of 200."""
    freedoms = np.bincount(categories) - 1
    own = np.sqrt(np.bincount(categories, deviations**2) / freedoms.clip(min=1))
    is_known = own > 1e-6 * fallback
    if not is_known.any():
        return np.full(len(own), 1e-3 * fallback if freedoms.any() else fallback)
    logs = np.log(np.where(is_known, own, 1))
    freedoms = freedoms * is_known
    usual = np.average(logs, weights=freedoms)
    return np.exp((freedoms * logs + PRIOR_VIDEOS * usual) / (freedoms + PRIOR_VIDEOS))
