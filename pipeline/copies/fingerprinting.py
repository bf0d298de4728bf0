"""Taking a video's fingerprint, at a cost that hardly grows with its length.

It has every frame of a stretch in the middle, and elsewhere a few frames after a key frame now and then. The stretch
is longer than the gaps between those bursts, so whichever way a copy was cut, it holds a burst of the other file.
"""

from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import replace

import joblib
import numpy as np

from cache.identity.fingerprints import SIDE, Fingerprint, file_key
from cache.view import CacheView
from data_manifests import Row
from data_manifests.progress import with_progress
from pipeline.video.base import VideoError, View
from pipeline.video.opening import Video, close_idle_files, open_video

THUMBNAIL = View((SIDE, SIDE))
GREY = np.array([0.299, 0.587, 0.114])
STRETCH_SECONDS = 11.5
USUAL_GAP, LONGEST_GAP = 5.0, 10.5  # seconds between bursts; encoders put a key frame at least every 250 frames
BURST = np.array([0, 0.12, 0.24, 0.36, 0.48])  # seconds after its first frame
MOST_FRAMES_A_SECOND = 60
MOST_DECODERS = 16


def frames_to_take(video: Video) -> np.ndarray:
    starts, duration = video.edges[:-1], video.edges[-1]
    stretch = np.flatnonzero(abs(starts - duration / 2) <= STRETCH_SECONDS / 2)
    stretch = stretch[:: 1 + len(stretch) // round(1.05 * MOST_FRAMES_A_SECOND * STRETCH_SECONDS)]
    key_seconds = starts[video.key_frames.clip(max=len(starts) - 1)]
    bursts = np.add.outer(_burst_starts(key_seconds, duration), BURST).ravel()
    return np.union1d(stretch, np.searchsorted(starts, bursts, side="right") - 1)


def _burst_starts(key_seconds: np.ndarray, duration: float) -> list[float]:
    """At key frames where there are any, since decoding starts there."""
    chosen = [0.0]
    while chosen[-1] + USUAL_GAP < duration:
        first, stop = np.searchsorted(key_seconds, [chosen[-1], chosen[-1] + LONGEST_GAP], side="right")
        within_reach = key_seconds[first:stop]
        if len(within_reach):
            chosen.append(within_reach[abs(within_reach - chosen[-1] - USUAL_GAP).argmin()])
        else:
            chosen.append(chosen[-1] + LONGEST_GAP)
    return [seconds for seconds in chosen if seconds < duration]


def take_fingerprint(video: Video, rendered: Mapping[int, np.ndarray]) -> Fingerprint:
    """`rendered` has the thumbnails that are at hand already, by frame number. Damage ends it early."""
    thumbnails = dict(rendered)
    lacking = np.setdiff1d(frames_to_take(video), list(thumbnails))
    if len(lacking):
        with suppress(VideoError):
            for number, views in video.frames({THUMBNAIL: lacking}):
                thumbnails[number] = views[THUMBNAIL]
    if not thumbnails:
        return Fingerprint.blank()
    numbers = sorted(thumbnails)
    colours = np.stack([thumbnails[number] for number in numbers]).reshape(len(numbers), -1, 3)
    period = float(np.median(np.diff(video.edges)))
    return Fingerprint(video.edges[numbers], (colours @ GREY).round().astype(np.uint8), float(video.edges[-1]), period)


def take_missing_fingerprints(view: CacheView, rows: Sequence[Row]) -> None:
    """Of the videos that are at hand. Extraction takes them on its way, so this is mostly for imported features."""
    sources = view.sources
    store = view.cache.fingerprints
    files = {file_key(sources.known[row.id]): row for row in rows if row.id in sources.stamps}
    missing = sorted(files.keys() - store.held())
    if not missing:
        return

    def take(key: str) -> None:
        row = files[key]
        whole = replace(sources.known[row.id], start=0.0, end=None)
        try:
            with open_video(view.manifest.video_path(row), sources.stamps[row.id], whole) as video:
                fingerprint = take_fingerprint(video, {})
        except VideoError:
            fingerprint = Fingerprint.blank()
        store.write(key, fingerprint)

    with ThreadPoolExecutor(min(joblib.cpu_count(), MOST_DECODERS)) as pool:
        list(with_progress(pool.map(take, missing), "Looking once at each video, to find copies", len(missing)))
    close_idle_files()
