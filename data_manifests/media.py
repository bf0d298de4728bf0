"""Which files count as videos and as frames."""

import os
import re
from collections import defaultdict
from pathlib import Path

VIDEO_SUFFIXES = frozenset(
    {".3gp", ".asf", ".avi", ".dv", ".flv", ".gif", ".m2ts", ".m4v", ".mkv", ".mov", ".mp4", ".mpeg", ".mpg"}
    | {".mts", ".mxf", ".ogv", ".ts", ".vob", ".webm", ".wmv", ".y4m"}
)
NUMBERED_IMAGE = re.compile(r"(?!\.).*\d.*\.(jpe?g|png|bmp|tiff?|webp|ppm|pgm)", re.IGNORECASE)
MAX_STRAY_SHARE = 0.2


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
