"""The pixels behind some rows of a maps entry, for training with the backbone in the loop."""

import numpy as np

from cache.digests import Stamp
from cache.view import CacheView
from data_manifests import InputError, Row
from pipeline.extractors import Extractor
from pipeline.sampling import Part
from pipeline.video.base import VideoError
from pipeline.video.opening import open_video


def read_frames(view: CacheView, row: Row, extractor: Extractor, rows: np.ndarray) -> np.ndarray:
    """(rows, height, width, RGB), exactly as the extractor is shown them."""
    path, stamp, source = view.manifest.video_path(row), view.sources.stamps[row.id], view.sources.known[row.id]
    try:
        video = open_video(path, stamp, source)
        wanted = extractor.sampling().rows(Part.of(video.edges, source.start, source.end)).frames[rows, 0]
        numbers, places = np.unique(wanted, return_inverse=True)
        frames = np.stack(list(map(extractor.frame_view(video.size).render, video.pictures(numbers.tolist()))))
        if Stamp.of(path).signature != stamp.signature:
            raise VideoError("it changed while it was being read; run the command again")
    except (VideoError, OSError) as error:
        raise InputError(f"row {row.number} ({row.id}): {error}") from error
    return frames[places]
