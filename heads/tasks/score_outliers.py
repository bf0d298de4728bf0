"""Scores that lie far from all others of their category, as when a decimal point is lost."""

import math
from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from data_manifests import Row

FEWEST_SCORES = 8  # to judge by; smaller categories are judged against all scores
MOST_OUTLIERS = 0.1  # as a share of the scores, at each end
# The next two are gaps to the other scores, in units of their range.
WILD_GAP = 4.0
LOST_POINT_GAP = 0.75  # for a whole number among decimals, that would fit in with a point


def describe_outliers(rows: Sequence[Row]) -> list[str]:
    """A line for each. Zero is never one, since judges give it for a failed attempt."""
    by_category = defaultdict(list)
    for row in rows:
        by_category[row.category].append(row)
    usual_of_all = _usual_scores(rows)
    lines = {}
    for members in by_category.values():
        usual = _usual_scores(members) if len(members) >= FEWEST_SCORES else usual_of_all
        if usual is None or (len(members) < FEWEST_SCORES and _agree(members)):
            continue
        for row in members:
            if row.score and not usual[0] <= row.score <= usual[-1]:
                lines[row.number] = f"row {row.number} ({row.id}): {row.score:g}, {_beside(row.score, usual)}"
    return [lines[number] for number in sorted(lines)]


def _agree(members: Sequence[Row]) -> bool:
    """A small category may have a scale of its own."""
    sizes = [abs(row.score or 0) for row in members]
    return len(sizes) > 1 and max(sizes) < 3 * min(sizes)


def _usual_scores(rows: Sequence[Row]) -> np.ndarray | None:
    """Ascending, without the outliers."""
    scores = np.sort([row.score for row in rows if row.score])
    if len(scores) < FEWEST_SCORES:
        return None
    most = math.ceil(MOST_OUTLIERS * len(scores))
    lowest, highest = scores[most], scores[-most - 1]
    if lowest == highest:
        return None
    has_decimals = np.mean(scores != scores.round()) >= 0.4
    # From the middle outwards, each score joins the usual ones unless it is far from them.
    for score in sorted([*scores[:most], *scores[-most:]], key=lambda each: abs(each - (lowest + highest) / 2)):
        gap = max(lowest - score, score - highest) / (highest - lowest)
        lost_its_point = has_decimals and score == round(score) and _with_point(score, lowest, highest) is not None
        if gap <= (LOST_POINT_GAP if lost_its_point else WILD_GAP):
            lowest = min(lowest, score)
            highest = max(highest, score)
    return scores[(lowest <= scores) & (scores <= highest)]


def _with_point(score: float, lowest: float, highest: float) -> float | None:
    margin = (highest - lowest) / 4
    readings = (score / 10**places for places in range(1, 5))
    return next((each for each in readings if lowest - margin <= each <= highest + margin), None)


def _beside(score: float, usual: np.ndarray) -> str:
    text = f"where the others run from {usual[0]:g} to {usual[-1]:g}"
    meant = _with_point(score, usual[0], usual[-1])
    return text if meant is None else f"{text}; is it {meant:g}?"
