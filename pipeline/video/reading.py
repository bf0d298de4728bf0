"""A manifest row's pixels outside extraction: for training with the backbone in the loop, and for pictures."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import numpy as np

from cache.view import CacheView
from data_manifests import InputError, Row
from pipeline.extractors import Extractor
from pipeline.sampling import Part
from pipeline.video.base import VideoError, View, scaled
from pipeline.video.opening import Video, open_video


class UnreadableRow(InputError):
    def __init__(self, name: str, reason: str) -> None:
        super().__init__(f"{name}: {reason}")
        self.reason = reason


@contextmanager
def opened(view: CacheView, row: Row) -> Iterator[tuple[Video, Part]]:
    """Any failure to decode becomes an error that names the row."""
    try:
        if row.id not in view.sources.stamps:
            raise VideoError(view.sources.absent[row.id])
        path = view.manifest.video_path(row)
        stamp = view.sources.stamps[row.id]
        source = view.sources.known[row.id]
        with open_video(path, stamp, source) as video:
            yield video, Part.of(video.edges, source.start, source.end)
    except VideoError as error:
        raise UnreadableRow(view.manifest.name_of(row), str(error)) from error


def read_frames(view: CacheView, row: Row, extractor: Extractor, rows: np.ndarray) -> np.ndarray:
    """(rows, height, width, RGB), exactly as the extractor is shown them."""
    with opened(view, row) as (video, part):
        return _pixels(video, extractor.sampling().rows(part).frames[rows, 0], extractor.frame_view(video.size))


def frames_at(
    view: CacheView, row: Row, seconds: Sequence[float] | np.ndarray, longer_side: int, later: int = 0
) -> np.ndarray:
    """The frames that are on screen at these moments, or so many frames `later`, in their own proportions."""
    with opened(view, row) as (video, part):
        numbers = (part.frames_at(np.asarray(seconds)) + later).clip(max=len(video.edges) - 2)
        return _pixels(video, numbers, View(scaled(video.size, longer_side / max(video.size))))


def _pixels(video: Video, wanted: np.ndarray, view: View) -> np.ndarray:
    numbers, places = np.unique(wanted, return_inverse=True)
    return np.stack([rendered[view] for _, rendered in video.frames({view: numbers})])[places]
