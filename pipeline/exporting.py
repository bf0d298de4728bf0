"""`pipe export --out FILE.csv`: tracks and group measures as tables."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from cache.arrays import Arrays
from cache.files import atomic_path
from cache.store import DamagedEntry
from cache.view import CacheView
from data_manifests import InputError
from data_manifests.table import as_csv
from pipeline.extraction import find_or_make
from pipeline.people.measure_names import MEASURES

HEADERS = {
    "tracks": ["id", "time", "person", "x1", "y1", "x2", "y2", "speed", "delay_seconds"],
    "group": ["id", "start", "end", *MEASURES],
}
STEPS_READ = 500


def export_table(view: CacheView, handle: str, out: Path) -> dict[str, str]:
    """What is missing is extracted first. Returns the reason for each id that is not in the table."""
    if out.is_dir():
        raise InputError(f"--out {out} is a folder. Give it a file's name.")
    if out.exists() and not _is_our_table(out):
        raise InputError(f"--out {out} would overwrite a file that may be yours. Choose another name.")
    features, failures = find_or_make(view, handle, view.manifest.rows)
    kind = features.recipe.extractor
    if kind not in HEADERS:
        raise InputError(f"Only tracks and group have a table. For {features.name}, give --out a folder.")
    lines_of = _track_lines if kind == "tracks" else _group_lines
    with atomic_path(out) as temporary, temporary.open("w", encoding="utf-8", newline="") as file:
        file.write(as_csv([HEADERS[kind]]))
        for row in view.manifest.rows:
            if row.id in failures:
                continue
            start = file.tell()
            try:
                for piece in view.entry(features, row.id).pieces(STEPS_READ):
                    file.write(as_csv([row.id, *line] for line in lines_of(piece)))
            except DamagedEntry as error:
                failures[row.id] = str(error)
                file.truncate(file.seek(start))
    return failures


def _is_our_table(path: Path) -> bool:
    with path.open("rb") as file:
        return file.readline(1000) in (b"", *(as_csv([header]).encode() for header in HEADERS.values()))


def _track_lines(tracks: Arrays) -> Iterator[list[object]]:
    speeds = np.linalg.norm(tracks["velocity"].astype(float), axis=-1)
    for step, slot in np.argwhere(tracks["valid"]):
        delay = _rounded(tracks["delay"][step, slot], 3) if tracks["has_delay"][step, slot] else None
        time = _rounded(tracks["times"][step, 0], 6)
        box = _rounded(tracks["boxes"][step, slot], 4)
        yield [time, int(tracks["person"][step, slot]), *box, _rounded(speeds[step, slot], 3), delay]


def _group_lines(group: Arrays) -> Iterator[list[object]]:
    for times, measures in zip(group["times"], group["features"], strict=True):
        yield [*_rounded(times, 6), *_rounded(measures, 4)]


def _rounded(values: np.ndarray, decimals: int) -> Any:
    return (values.astype(float).round(decimals) + 0.0).tolist()  # the sum turns -0.0 into 0.0
