"""`--shard I/N`: every shard works out the same division from the files' sizes, so none needs to hear of another."""

import heapq
import math
import re
from collections import defaultdict
from dataclasses import replace
from pathlib import Path

from data_manifests import InputError, Manifest, Row
from data_manifests.media.frame_folders import numbered_images

PIECES_OF_A_SHARE = 8  # a file that many rows cut is divided if it is larger than this part of one shard's work
MOST_SHARDS = 100_000


def shard_of(manifest: Manifest, shard: str) -> Manifest:
    given = re.fullmatch(r"(\d{1,6})/(\d{1,6})", shard.strip())
    if not given or not int(given[1]) < int(given[2]) <= MOST_SHARDS:
        raise InputError(f"--shard {shard}: write I/N, with I from 0 to N - 1, such as 0/4.")
    index, shards = map(int, given.groups())
    loads = [(0.0, number) for number in range(shards)]
    own = []
    for size, rows in sorted(_pieces(manifest, shards), key=lambda piece: (-piece[0], piece[1][0].id)):
        load, lightest = loads[0]
        heapq.heapreplace(loads, (load + size, lightest))
        if lightest == index:
            own += rows
    return replace(manifest, rows=sorted(own, key=lambda row: row.number))


def _pieces(manifest: Manifest, shards: int) -> list[tuple[float, list[Row]]]:
    """Rows of one file stay together as far as balance allows, since each shard reads the whole file to identify it."""
    by_video = defaultdict(list)
    for row in sorted(manifest.rows, key=lambda row: (row.start, row.id)):
        by_video[row.video].append(row)
    sizes = {video: 1 + _size(manifest.video_path(rows[0])) if video else 1 for video, rows in by_video.items()}
    largest = sum(sizes.values()) / shards / PIECES_OF_A_SHARE
    pieces = []
    for video, rows in by_video.items():
        step = math.ceil(len(rows) / math.ceil(sizes[video] / largest))
        parts = [rows[first : first + step] for first in range(0, len(rows), step)]
        pieces += [(sizes[video] * len(part) / len(rows), part) for part in parts]
    return pieces


def _size(path: Path) -> int:
    try:
        frames = numbered_images(path) if path.is_dir() else None
        return path.stat().st_size if frames is None else len(frames) * (path / frames[0]).stat().st_size
    except (OSError, ValueError, IndexError):
        return 0
