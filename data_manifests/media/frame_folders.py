"""Which images of a folder are its frames, and where in time each belongs."""

import itertools
import os
import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from pathlib import Path

NUMBERED_IMAGE = re.compile(r"(?!\.).*\d.*\.(jpe?g|png|bmp|tiff?|webp|ppm|pgm)", re.IGNORECASE)
MAX_STRAY_SHARE = 0.2
STEP_SLACK = 0.4  # numbers 2 and 3 apart in turn, as from a lowered frame rate, are one step each


def natural_order(name: str) -> list[str | int]:
    """Sort key that puts 2 before 10."""
    return [int(part) if place % 2 else part for place, part in enumerate(re.split(r"(\d+)", name))]


def numbered_images(folder: str | Path) -> list[str]:
    names = [entry.name for entry in os.scandir(folder) if NUMBERED_IMAGE.fullmatch(entry.name)]
    return sorted(names, key=lambda name: natural_order(name.lower()))


def frame_names(folder: str | Path) -> list[str]:
    """The folder's frames in order. A few images outside its commonest naming pattern are strays."""
    images = numbered_images(folder)
    series = defaultdict(list)
    for name in images:
        series[re.sub(r"\d+", "#", name.lower().replace(".jpeg", ".jpg"))].append(name)
    frames, *others = sorted(series.values(), key=len, reverse=True) or [[]]
    if len(images) - len(frames) > MAX_STRAY_SHARE * len(images):
        raise ValueError(f"it mixes series of images, such as {frames[0]} and {others[0][0]}; keep one in each folder")
    return frames


def frame_steps(names: Sequence[str]) -> list[int]:
    """For each frame, how many frame periods after the first it is shown.

    The commonest difference between the names' numbers is one period, and a larger one means missing frames. Where
    no number counts up from the first name to the last, as in a date and time, the frames are consecutive.
    """
    counters = zip(*(map(int, re.findall(r"\d+", name)) for name in names), strict=True)
    readings = []
    for numbers in counters:
        differences = [later - earlier for earlier, later in itertools.pairwise(numbers)]
        if differences and min(differences) > 0:
            readings.append(_steps_of(differences))
    return min(readings, key=lambda steps: steps[-1], default=list(range(len(names))))


def _steps_of(differences: list[int]) -> list[int]:
    uses = Counter(differences)
    period = min(uses, key=lambda difference: (-uses[difference], difference))
    periods = [max(1, int(difference / period + STEP_SLACK)) for difference in differences]
    return list(itertools.accumulate(periods, initial=0))
