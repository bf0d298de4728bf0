"""Finding the entries of format 1 that were computed from the wrong frames, so that only those are made again.

Its decoder counted fields as frames, followed jumps in a recording's clock, showed dropped frames too late in files
without times of display, and clipped deep grey images. A cache that was begun in format 2 holds no such entries.
"""

import logging
import math
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from cache.entry import FORMAT_VERSION
from cache.identity.digests import Stamp
from cache.identity.sources import Sources
from cache.store import Cache
from data_manifests.errors import count, some
from data_manifests.progress import with_progress

if TYPE_CHECKING:
    from data_manifests.media.packets import Packets

log = logging.getLogger("groupact")
SAME_MOMENT = 1e-6  # seconds


def set_aside_misread(sources: Sources, cache: Cache) -> None:
    """Of the videos that are at hand. Each is looked at once, and the verdict is remembered beside its digest."""
    if cache.format_version == FORMAT_VERSION:
        return
    recipes = {each.recipe.key: each.recipe for each in cache.feature_sets() if not each.imported}
    held = {key: cache.held(recipe) for key, recipe in recipes.items()}
    rows = [row for row in sources.manifest.rows if row.id in sources.stamps]
    misread_from: dict[str, float] = {}  # by digest
    affected = []
    for row in with_progress(rows, "Checking once that an earlier groupact read each video rightly"):
        source = sources.known[row.id]
        stamp = sources.stamps[row.id]
        with_entries = [recipe for key, recipe in recipes.items() if source.key in held[key]]
        if not with_entries:
            continue
        if source.digest not in misread_from:
            path = sources.manifest.video_path(row)
            verdict = cache.digests.remembered("misread", path, stamp, partial(_verdict, path, stamp))
            misread_from[source.digest] = float(verdict)
        if misread_from[source.digest] < (source.end or math.inf):
            outdated = [recipe for recipe in with_entries if cache.entry_format(recipe, source) == 1]
            for recipe in outdated:
                cache.set_aside_outdated(recipe, source)
            if outdated:
                affected.append(row.id)
    cache.digests.save()
    if affected:
        log.warning(
            f"An earlier groupact misread {count(len(affected), 'video')} ({some(affected)}). Those features are set "
            "aside, and extraction makes them again. Train again any run that learnt from them."
        )


def _verdict(path: Path, stamp: Stamp) -> str:
    """The second from which format 1 misread it, or infinity, as text."""
    if stamp.frames:
        return str(0.0 if _has_deep_grey(path / stamp.frames[0]) else math.inf)
    return str(_first_misread_second(path))


def _has_deep_grey(frame: Path) -> bool:
    """Of any kind but plain 16 bits, which were read rightly."""
    from PIL import ExifTags, Image

    with Image.open(frame) as image:
        return image.mode in ("I", "F") or getattr(image, "tag_v2", {}).get(ExifTags.Base.BitsPerSample) == (12,)


def _first_misread_second(path: Path) -> float:
    import av  # most commands never come this far

    from data_manifests.media.packets import field_pairing, main_stream, open_container, read_packets
    from data_manifests.media.timeline import timeline_of

    try:
        with open_container(path) as container:
            if (stream := main_stream(container)) is None:
                return 0.0
            pairing = field_pairing(stream)
            if container.format.name.startswith("mov") and not (pairing and pairing.allows_fields):
                return math.inf  # an MP4 file has times of display, and its clock cannot jump
            packets = read_packets(container, stream)
    except av.FFmpegError:  # extraction will say what is wrong with it
        return 0.0
    if packets.first_picture is None or not packets.listed:
        return 0.0
    right = timeline_of(packets).edges
    then = _edges_in_format_1(packets)
    shared = min(len(right), len(then))
    differing = np.flatnonzero(np.abs(right[:shared] - then[:shared]) > SAME_MOMENT)
    if len(differing):
        return float(min(right[differing[0]], then[differing[0]]))
    return math.inf if len(right) == len(then) else float(right[shared - 1])


def _edges_in_format_1(packets: "Packets") -> np.ndarray:
    """Every packet was a frame, at the time that it bears."""
    from data_manifests.media.timeline import edges_of, has_usable_pts, rising_dts, usual_period

    assert packets.first_picture
    frames = packets.listed
    first_pts = packets.first_picture.pts
    period = usual_period(frames, packets)
    if has_usable_pts(frames, packets) and any(frame.pts == first_pts for frame in frames):
        durations = {frame.pts: frame.duration for frame in frames if frame.pts >= first_pts}
        pts = np.array(sorted(durations))
        return edges_of((pts - pts[0]) * packets.tick, durations[pts[-1]] * packets.tick, period)
    dts = rising_dts(frames)
    starts = np.arange(len(frames)) * period if dts is None else (dts - dts[0]) * packets.tick
    return edges_of(starts, 0.0, period)
