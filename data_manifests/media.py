"""Which files count as videos and as frames."""

import os
import re
from collections import Counter
from pathlib import Path

VIDEO_SUFFIXES = frozenset(
    {".3gp", ".asf", ".avi", ".dv", ".flv", ".gif", ".m2ts", ".m4v", ".mkv", ".mov", ".mp4", ".mpeg", ".mpg"}
    | {".mts", ".mxf", ".ogv", ".ts", ".vob", ".webm", ".wmv", ".y4m"}
)
NUMBERED_IMAGE = re.compile(r"(?!\.).*\d.*\.(jpe?g|png|bmp|tiff?|webp|ppm|pgm)", re.IGNORECASE)


def natural_order(name: str) -> list[str | int]:
    """Sort key that puts 2 before 10."""
    return [int(part) if place % 2 else part for place, part in enumerate(re.split(r"(\d+)", name))]


def frame_names(folder: str | Path) -> list[str]:
    """The folder's numbered images in order. Files outside its commonest naming pattern are strays."""
    patterns = {
        entry.name: re.sub(r"\d+", "#", entry.name.rpartition(".")[0].lower())
        for entry in os.scandir(folder)
        if NUMBERED_IMAGE.fullmatch(entry.name)
    }
    if not patterns:
        return []
    sizes = Counter(patterns.values())
    commonest = max(sorted(sizes), key=lambda pattern: sizes[pattern])
    names = [name for name, pattern in patterns.items() if pattern == commonest]
    return sorted(names, key=lambda name: natural_order(name.lower()))
