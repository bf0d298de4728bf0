"""A clip of each event: upright, at the video's own size, from and to the right frames, with its sound."""

import logging
import math
import os
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from cache.view import CacheView
from data_manifests import InputError, Manifest
from data_manifests.errors import count
from data_manifests.progress import with_progress
from pipeline.events import Event
from pipeline.events.names import name_of_video, safe_name, unused
from pipeline.sampling import Part
from pipeline.video.base import View
from pipeline.video.reading import UnreadableRow, opened
from pipeline.video.writing import encoder

log = logging.getLogger("groupact")
CLIPS_AT_ONCE = 4  # each has a decoder, and an encoder with threads of its own


def check_cut(folder: Path, pad: float, manifest: Manifest) -> None:
    if folder.exists() and not folder.is_dir():
        raise InputError(f"--cut {folder} is a file. Give it a folder.")
    if not 0 <= pad < math.inf:
        raise InputError(f"--pad {pad:g} must be a number of seconds, 0 or more.")
    if not any(row.video for row in manifest.rows):
        raise InputError("--cut needs the videos, and only features were named.")


def cut_clips(
    folder: Path, view: CacheView, events: Sequence[Event], pad: float, are_ranked: bool = False
) -> dict[str, str]:
    """No file is overwritten. Returns the failures by id."""
    folder.mkdir(parents=True, exist_ok=True)
    paths: dict[Path, Event] = {}
    taken: set[str] = set()
    for rank, event in enumerate(events, 1):
        words = [name_of_video(event.row), _clock(event.segment.start), safe_name(event.segment.label)]
        if are_ranked:
            words.insert(0, f"{rank:0{len(str(len(events)))}}")
        path = unused(folder / f"{'_'.join(words)}.mp4", taken)
        taken.add(path.name.casefold())
        paths[path] = event
    failures = {}
    written = 0
    pool = ThreadPoolExecutor(min(CLIPS_AT_ONCE, os.cpu_count() or 1))
    try:
        cuts = [(event, pool.submit(_cut, path, view, event, pad)) for path, event in paths.items()]
        for event, cut in with_progress(cuts, "Cutting clips"):
            try:
                cut.result()
                written += 1
            except UnreadableRow as error:
                failures[event.row.id] = f"no clip could be cut: {error.reason}"
    finally:
        pool.shutdown(cancel_futures=True)
    log.info(f"Wrote {count(written, 'clip')} in {folder}")
    return failures


def _cut(path: Path, view: CacheView, event: Event, pad: float) -> None:
    with opened(view, event.row) as (video, _):
        last_start = video.edges[-2]
        start = min(max(0.0, event.segment.start - pad), last_start)
        numbers = Part(video.edges, start, event.segment.end + pad).numbers
        part = Part(video.edges, *video.edges[[numbers[0], numbers[-1] + 1]])  # whole frames
        height, width = (side + side % 2 for side in video.size)
        shown = View((height, width))
        with encoder(path, shown.size, view.manifest.video_path(event.row), part, "groupact clip") as add:
            for number, rendered in video.frames({shown: numbers}):
                add(rendered[shown], number)


def _clock(seconds: float) -> str:
    minutes, whole = divmod(int(seconds), 60)
    return f"{minutes // 60}h{minutes % 60:02}m{whole:02}s"
