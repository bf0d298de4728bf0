"""From the paths given to `heads predict` to rows."""

import logging
import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from data_manifests import InputError, Manifest, Row, read_manifest
from data_manifests.media.finding import find_videos
from data_manifests.table import TABLE_SUFFIXES
from heads.prediction.supply import split_name

log = logging.getLogger("groupact")


def rows_named(paths: Sequence[Path], features: Sequence[str], changes: Mapping[str, Any]) -> Manifest:
    """`changes` are columns that hold for every row, or None. Without paths, each array in `features` is a row."""
    if any(path.suffix.lower() in TABLE_SUFFIXES for path in paths):
        if len(paths) > 1:
            raise InputError("Give either one manifest, or videos and folders.")
        manifest = replace(read_manifest(paths[0]), is_file=not features)
    elif paths or features:
        videos = dict.fromkeys(video.as_posix() for path in paths for video in _videos_at(path))
        ids = list(videos) or _ids_in(split_name(features[0])[1])
        rows = [Row(number, id, id if videos else None) for number, id in enumerate(ids, 1)]
        manifest = Manifest(Path("videos"), rows, is_file=False)
    else:
        raise InputError("Name some videos, a folder of them or a manifest; or give --features FILE.")
    given = {name: value for name, value in changes.items() if value is not None}
    rows = [replace(row, **given) for row in manifest.rows]
    for row in rows:
        if not 0 <= row.start < (math.inf if row.end is None else row.end) or not 0 < row.fps < math.inf:
            raise InputError("--start must be 0 or later, --end must come after it, and --fps must be above zero.")
    return replace(manifest, rows=rows)


def _videos_at(path: Path) -> list[Path]:
    if not path.exists():
        raise InputError(f"{path} does not exist.")
    if not path.is_dir():
        return [path]
    found = find_videos(path)
    for line in found.omissions():
        log.warning(line)
    if not found.videos:
        raise InputError(f"{path} holds no video files and no numbered frames.")
    return found.videos


def _ids_in(path: Path) -> list[str]:
    from pipeline.importing.files import loaders_of

    if not (ids := list(loaders_of(path))):
        raise InputError(f"{path} holds no arrays.")
    return ids
