"""Rows that stand for certain numbered frames of a folder."""

import re
from pathlib import Path

from data_manifests.errors import InputError
from data_manifests.media.frame_folders import frame_names, frame_steps


def numbered_frames(folder: Path) -> dict[int, int]:
    """For the number in each frame's name, its place in time, in frames. Empty if there is no such folder."""
    try:
        names = frame_names(folder) if folder.is_dir() else []
    except ValueError as error:
        raise InputError(f"{folder} cannot be used: {error}.") from None
    return {int(re.findall(r"\d+", name)[-1]): place for place, name in zip(frame_steps(names), names, strict=True)}


def places_of(frames: dict[int, int], wanted: range) -> list[int]:
    return [frames[number] for number in wanted if number in frames]


def part_of_folder(places: list[int], fps: int) -> dict[str, float]:
    """The cells that select the frames at these places."""
    return {"start": round(places[0] / fps, 6), "end": round((places[-1] + 1) / fps, 6), "fps": fps}
