"""Events found, missed and falsely claimed, with intervals that hold even for one test video."""

from collections.abc import Sequence

import numpy as np

from heads.results.intervals import Metrics, number, wilson
from heads.results.outcomes import Outcome
from heads.results.wording import shown
from heads.tasks.events import THRESHOLDS
from heads.tasks.segment_metrics import FALSE_ALARMS, FOUND, SAID_EVENTS, SECONDS, TRUE_EVENTS


def event_details(outcomes: Sequence[Outcome], resampled: Metrics) -> Metrics:
    """Each interval covers both the one from resampling videos, and the one that the counts alone give."""
    from scipy.special import gammaincinv  # slow to import, and prediction does without

    seeds = len({each.seed for each in outcomes})
    sums = np.sum([each.statistics for each in outcomes], axis=0) / seeds
    found, false = sums[FOUND], sums[FALSE_ALARMS]
    hours = sums[SECONDS] / 3600
    counts = {"events_found": found, "events_missed": sums[TRUE_EVENTS] - found, "false_alarms": false}
    details: Metrics = {name: number(value) if seeds > 1 else int(value) for name, value in counts.items()}

    poisson = [gammaincinv(false, 0.025) if false else 0.0, gammaincinv(false + 1, 0.975)]
    by_counts = {"false_alarms_per_hour": [bound / hours for bound in poisson]}
    for name, among in {"event_recall": sums[TRUE_EVENTS], "event_precision": sums[SAID_EVENTS]}.items():
        if among:
            by_counts[name] = wilson(found / among, among)
    for name, bounds in by_counts.items():
        known = [each for each in [*bounds, *(resampled[f"{name}_ci"] or [])] if each is not None]
        details[f"{name}_ci"] = [number(min(known)), number(max(known))]

    sweeps = [each.sweep for each in outcomes if each.sweep]
    if len(sweeps) == len(outcomes) and sums[TRUE_EVENTS]:
        details["event_curve"] = [
            {
                "threshold": threshold,
                "recall": number(100 * right / sums[TRUE_EVENTS]),
                "precision": number(100 * right / said) if said else None,
            }
            for threshold, (right, said) in zip(THRESHOLDS, np.sum(sweeps, axis=0) / seeds, strict=True)
        ]
    return details


def remark_on_events(test: Metrics) -> str:
    found, missed = test["events_found"], test["events_missed"]
    return (
        f"Of {found + missed:g} true events it found {found:g} and missed {missed:g}. "
        f"False alarms: {test['false_alarms']:g}, or {shown(test, 'false_alarms_per_hour', 1)} an hour."
    )
