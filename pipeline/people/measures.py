"""From a tracks entry to a group entry. A measure that too few people or too little motion leave undefined is zero."""

from collections.abc import Iterator

import numpy as np

from cache.arrays import Arrays, StoredEntry
from pipeline.people.formation import places_of, shape_measures
from pipeline.people.geometry import feet, heights, picture_scale
from pipeline.people.measure_names import MEASURES
from pipeline.people.timing import correlations
from pipeline.people.tracks import TrackTable

STEP_SECONDS = 0.25
STEPS_AT_ONCE = 120
SYNCHRONY_REACH = 1.0  # seconds before and after
CREEP = 0.05  # body heights a second; slower travel has no heading
FASTEST = 10.0


def group_measures(tracks: StoredEntry) -> Iterator[Arrays]:
    """A step for each quarter of a second in which the tracks have a frame."""
    seconds = tracks.times[:, 0]
    numbers = np.floor((seconds - seconds[0]) / STEP_SECONDS + 1e-6)
    firsts = np.flatnonzero(np.diff(numbers, prepend=-1))
    starts = seconds[0] + numbers[firsts] * STEP_SECONDS
    times = np.column_stack([starts, np.minimum(starts + STEP_SECONDS, tracks.times[-1, 1])])
    frames = np.column_stack([seconds[firsts], seconds[np.append(firsts[1:], len(seconds)) - 1]])
    for first in range(0, len(times), STEPS_AT_ONCE):
        piece = slice(first, first + STEPS_AT_ONCE)
        table = TrackTable.between(
            tracks, times[first, 0] - 2 * SYNCHRONY_REACH, times[piece].max() + 2 * SYNCHRONY_REACH
        )
        steps = [_measures(table, early, late) for early, late in frames[piece]]
        features = [[step.get(name, 0) for name in MEASURES] for step in steps]
        yield {"features": np.array(features, np.float32), "times": times[piece]}


def _measures(table: TrackTable, early: float, late: float) -> dict[str, float]:
    """Of the people in the middle one of the frames from `early` to `late`."""
    steps = np.flatnonzero((table.seconds >= early) & (table.seconds <= late))
    step = steps[len(steps) // 2]
    people = np.flatnonzero(table["valid"][step])
    if not len(people):
        return {}
    boxes = table["boxes"][step, people] * picture_scale(table["aspect"][step])
    cells = np.ix_(steps, people)
    measured = table["measured"][cells]
    limbs = np.abs(table["features"][cells]).mean(axis=-1)
    activity = ((limbs * measured).sum(axis=0) / measured.sum(axis=0).clip(min=1)).clip(max=FASTEST)
    is_near = np.abs(table.seconds - table.seconds[step]) <= SYNCHRONY_REACH
    return {
        "count": len(people),
        "is_group": len(people) > 1,
        **shape_measures(places_of(boxes)),
        **_travel(feet(boxes) / np.median(heights(boxes)), table["velocity"][step, people].clip(-FASTEST, FASTEST)),
        "activity": activity.mean(),
        "uneven_activity": activity.std() / (activity.mean() + CREEP),
        "synchrony": _synchrony(table["features"][is_near][:, people], table["measured"][is_near][:, people]),
        "likeness": table["likeness"][step, people].mean(),
        **_delays(table["delay"][step, people], table["has_delay"][step, people]),
    }


def _travel(places: np.ndarray, velocities: np.ndarray) -> dict[str, float]:
    speeds = np.linalg.norm(velocities, axis=1)
    if len(places) < 2:
        return {"speed": speeds.mean()}
    shared = velocities.mean(axis=0)
    own = velocities - shared
    outward = places - places.mean(axis=0)
    outward /= np.linalg.norm(outward, axis=1, keepdims=True).clip(min=1e-6)
    sideways = outward[:, 0] * own[:, 1] - outward[:, 1] * own[:, 0]
    return {
        "speed": speeds.mean(),
        "heading": float(np.linalg.norm(shared)) / (speeds.mean() + CREEP),
        "circling": abs(sideways.mean()) / (speeds.mean() + CREEP),
        "expansion": (outward * own).sum(axis=1).mean(),
        "reshaping": np.linalg.norm(own, axis=1).mean(),
    }


def _synchrony(motion: np.ndarray, measured: np.ndarray) -> float:
    people = measured.shape[1]
    if people < 2:
        return 0
    pairs = correlations(motion.swapaxes(0, 1), measured.T, np.array([0])).max(axis=0)[..., 0]
    return float(pairs[~np.eye(people, dtype=bool)].mean())


def _delays(delays: np.ndarray, has_delay: np.ndarray) -> dict[str, float]:
    if has_delay.sum() < 2:
        return {}
    known = delays[has_delay] / (2 if has_delay.sum() == 2 else 1)  # each of two is measured from the other
    return {"moving_alike": has_delay.mean(), "delay_spread": known.std(), "delay_range": np.ptp(known)}
