"""Events as ELAN, Sportscode and WebVTT files, each of which is about one video."""

import logging
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

from cache.files import write_bytes
from data_manifests import InputError, Manifest, Row
from data_manifests.annotations.formats import WRITERS
from data_manifests.errors import refuse_overwriting
from pipeline.events import Event
from pipeline.events.names import name_of_video, unused

log = logging.getLogger("groupact")


def is_event_file(out: Path | None) -> bool:
    return out is not None and out.suffix.lower() in WRITERS


def check_out(out: Path) -> None:
    refuse_overwriting(out)
    if out.suffix.lower() not in (suffixes := (".csv", ".json", *WRITERS)):
        raise InputError(f"--out {out} must end in {' or '.join(suffixes)}.")


def write_event_files(out: Path, manifest: Manifest, rows: Sequence[Row], events: Sequence[Event]) -> list[Path]:
    """One for each video of `rows`. If there are several, each has its video's name after that of `out`."""
    by_video = defaultdict(list)
    for row, segment in events:
        by_video[row.video or row.id].append(segment)
    videos = {row.video or row.id: row for row in rows}
    paths = []
    for video, row in videos.items():
        paths.append(unused(out if len(videos) == 1 else out.with_stem(f"{out.stem}-{name_of_video(row)}")))
        text = WRITERS[out.suffix.lower()](
            sorted(by_video[video]), manifest.video_path(row) if row.video else None, out
        )
        write_bytes(paths[-1], text.encode())
        log.info(f"Wrote {paths[-1]}")
    return paths
