"""Segment files: CSVs of `start,end,label`, in seconds."""

import itertools
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from data_manifests.errors import InputError, refuse_problems
from data_manifests.table import read_table
from data_manifests.totals import without_totals

COLUMNS = ("start", "end", "label")
BACKGROUND = "background"  # also what the time between segments is
ROUNDING_SECONDS = 1e-3
MAX_SEGMENTS = 20_000  # in one file; the edit score takes their number squared


class Segment(NamedTuple):
    start: float
    end: float
    label: str


def read_segments(path: Path) -> list[Segment]:
    """In order of time. One error lists all of the file's problems."""
    if not path.is_file():
        raise InputError(f"The segments file {path} does not exist (paths are relative to the manifest's folder).")
    table = read_table(path, ("start",), COLUMNS, MAX_SEGMENTS)
    table = without_totals(path, table, ("start",), is_file=lambda _: False)
    if absent := [name for name in COLUMNS if name not in table.columns]:
        raise InputError(f"{path} has no column named {absent[0]!r}. It needs {', '.join(COLUMNS)}.")
    problems = list(table.problems)
    numbered = []
    for number, cells in table.rows:
        times = []
        for name in COLUMNS[:2]:
            try:
                times.append(table.seconds(name, cells.get(name, "")))
            except ValueError as error:
                problems.append(f"row {number}: {name} {cells.get(name, '')!r} {error}")
        if not cells.get("label"):
            problems.append(f"row {number} has no label; fill it in, or delete the row")
        elif len(times) == 2 and times[1] <= times[0]:
            problems.append(f"row {number}: the end, {times[1]:g} s, must come after the start, {times[0]:g} s")
        elif len(times) == 2:
            numbered.append((Segment(times[0], times[1], cells["label"]), number))
    numbered.sort()
    problems += [
        f"rows {number} and {later_number} overlap from {later.start:g} to {min(first.end, later.end):g} s "
        f"({first.label!r} and {later.label!r}); a moment can have only one label"
        for (first, number), (later, later_number) in itertools.pairwise(numbered)
        if later.start < first.end - ROUNDING_SECONDS
    ]
    refuse_problems(path, problems)
    return [segment for segment, _ in numbered]


def from_frame_labels(labels: Iterable[str], fps: float) -> list[Segment]:
    segments = []
    first = 0
    for label, run in itertools.groupby(labels):
        stop = first + sum(1 for _ in run)
        segments.append(Segment(round(first / fps, 6), round(stop / fps, 6), label))
        first = stop
    return segments


def labels_at(segments: Sequence[Segment], seconds: np.ndarray) -> np.ndarray:
    starts, ends, labels = zip(Segment(-np.inf, -np.inf, BACKGROUND), *segments, strict=True)
    latest = np.searchsorted(starts, seconds, side="right") - 1
    return np.array(labels)[np.where(seconds < np.array(ends)[latest] + 1e-9, latest, 0)]
