"""Older exports of BORIS run one clock through several videos, and leave their lengths to be measured."""

import math
from pathlib import Path

from data_manifests.annotations.base import Annotation, Coding, file_name
from data_manifests.annotations.boris import within
from data_manifests.errors import InputError

ALLOWED_SECONDS = 1.0


def on_own_clock(path: Path, coding: Coding, video: Path | None) -> list[Annotation]:
    if not (playlist := coding.playlist):
        return coding.annotations
    place = playlist.videos.index(file_name(coding.video or ""))
    folder = video.parent if video else path.parent
    lengths = [_seconds_of(folder / name) for name in playlist.videos]  # NaN where one is not at hand
    if video and math.isnan(lengths[place]):
        lengths[place] = _seconds_of(video)
    total = playlist.seconds or math.nan

    start = sum(lengths[:place])
    if math.isnan(start):
        start = total - sum(lengths[place:])
    if math.isnan(start) or abs(sum(lengths) - total) > ALLOWED_SECONDS:
        raise InputError(
            f"{path} times {', '.join(playlist.videos)} on one clock, and the videos of those names in {folder} are "
            f"missing or do not add up to its {total:g} s. Put them there, or export it with BORIS 8 or later."
        )
    end = start + lengths[place]
    if math.isnan(end):
        end = total - sum(lengths[place + 1 :])
    if math.isnan(end):
        raise InputError(
            f"{path} times several videos on one clock, so {folder / playlist.videos[place]} must be there."
        )
    return within(coding.annotations, start, end)


def _seconds_of(video: Path) -> float:
    import av  # slow to import, and seldom needed

    from data_manifests.media.packets import open_container

    try:
        with open_container(video) as container:
            return container.duration / av.time_base if container.duration else math.nan
    except (av.FFmpegError, OSError):
        return math.nan
