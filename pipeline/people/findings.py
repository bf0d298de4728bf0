"""What a coach asks: who was out of time, and when the formation broke."""

from collections import defaultdict
from collections.abc import Iterator
from typing import Any

import numpy as np

from cache.arrays import Arrays, StoredEntry
from pipeline.people.measure_names import MEASURES

OUT_OF_TIME = 0.06  # seconds; less is within two frames
OUT_OF_FORMATION = 0.1  # body heights
SHORTEST = 0.75  # seconds that either must last
LONGEST_PAUSE = 0.6  # seconds within one stretch
STEPS_READ = 2000


def out_of_time(tracks: StoredEntry) -> list[dict[str, Any]]:
    """Each stretch in which someone is late or early, the largest delay first."""
    noted = defaultdict(list)  # by person and sign
    for piece in tracks.pieces(STEPS_READ, ["person", "delay", "times"]):
        for step, slot in np.argwhere(np.abs(piece["delay"]) >= OUT_OF_TIME):
            delay = float(piece["delay"][step, slot])
            noted[int(piece["person"][step, slot]), delay > 0].append([*piece["times"][step], delay])
    found = []
    for (person, _), lines in noted.items():
        for span, delay in _stretches(np.array(lines)):
            found.append({"person": person, "delay_seconds": round(delay, 2), **span})
    return sorted(found, key=lambda each: -abs(each["delay_seconds"]))


def off_formation(group: Arrays) -> np.ndarray:
    """At each step, without the flicker of a single one."""
    padded = np.pad(group["features"][:, list(MEASURES).index("off_formation")], 1, mode="edge")
    return np.median([padded[:-2], padded[1:-1], padded[2:]], axis=0)


def out_of_formation(group: Arrays) -> list[dict[str, Any]]:
    distances = off_formation(group)
    lines = np.column_stack([group["times"], distances])[distances >= OUT_OF_FORMATION]
    return [{**span, "off_formation": round(distance, 2)} for span, distance in _stretches(lines)]


def _stretches(lines: np.ndarray) -> Iterator[tuple[dict[str, float], float]]:
    """From lines of start, end and value, to each stretch's span and median value."""
    for run in np.split(lines, 1 + np.flatnonzero(lines[1:, 0] - lines[:-1, 1] > LONGEST_PAUSE)):
        if len(run) and run[-1, 1] - run[0, 0] >= SHORTEST:
            yield {"start": round(run[0, 0].item(), 2), "end": round(run[-1, 1].item(), 2)}, np.median(run[:, 2]).item()
