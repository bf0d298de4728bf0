"""Why a person is left out of the group, and the summary of that."""

from enum import IntEnum

import numpy as np


class Verdict(IntEnum):
    """Its number is its column in an entry's `verdicts`, which counts the people of a key frame."""

    KEPT = 0
    OUTSIDE = 1
    SMALL = 2
    WATCHING = 3
    PASSING = 4
    GLIMPSED = 5
    TOO_MANY = 6


REASONS = {
    Verdict.OUTSIDE: "outside --region",
    Verdict.SMALL: "far smaller than the group",
    Verdict.WATCHING: "still, and apart from those who move",
    Verdict.PASSING: "passing by",
    Verdict.GLIMPSED: "only glimpsed",
    Verdict.TOO_MANY: "beyond the limit on people",
}


def people_found(counts: np.ndarray) -> str:
    """From the number in each key frame."""
    return (
        f"{counts.mean():.1f} people per key frame ({counts.min()} to {counts.max()}); "
        f"nobody in {(counts == 0).sum():,} of {len(counts):,} key frames"
    )


def people_kept_and_left_out(verdicts: np.ndarray) -> str:
    """From (key frames, verdicts)."""
    means = verdicts.mean(axis=0)
    reasons = [f"{means[verdict]:.2g} {reason}" for verdict, reason in REASONS.items() if means[verdict]]
    left_out = f"left out per key frame: {'; '.join(reasons)}" if reasons else "nobody was left out"
    return f"{people_found(verdicts[:, Verdict.KEPT])}\n  {left_out}"
