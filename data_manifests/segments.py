"""Stretches of time with a label, in seconds."""

import itertools
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

COLUMNS = ("start", "end", "label")
BACKGROUND = "background"  # also what the time between segments is
ROUNDING_SECONDS = 1e-3
POINT_REACH = 0.5  # seconds to either side of a point in time
MAX_SEGMENTS = 20_000  # of one video; the edit score takes their number squared


class Segment(NamedTuple):
    start: float
    end: float  # of a point in time, the same as its start
    label: str

    @classmethod
    def of(cls, fields: Mapping[str, Any]) -> "Segment":
        """From one of an answer's, which may have more."""
        return cls(fields["start"], fields["end"], fields["label"])


def from_frame_labels(labels: Iterable[str], fps: float) -> list[Segment]:
    segments = []
    first = 0
    for label, run in itertools.groupby(labels):
        stop = first + sum(1 for _ in run)
        segments.append(Segment(round(first / fps, 6), round(stop / fps, 6), label))
        first = stop
    return segments


def widened(segments: Sequence[Segment], reach: float = POINT_REACH) -> list[Segment]:
    """Points in time become stretches, as far as their neighbours leave room."""
    spans: list[Segment] = []
    for place, each in enumerate(segments):
        if each.end > each.start:
            spans.append(each)
            continue
        start = max(each.start - reach, spans[-1].end if spans else 0.0)
        end = each.end + reach
        for later in segments[place + 1 : place + 2]:
            end = min(end, later.start if later.end > later.start else (each.end + later.start) / 2)
        spans.append(Segment(start, end, each.label))
    return spans


def labels_at(segments: Sequence[Segment], seconds: np.ndarray) -> np.ndarray:
    starts, ends, labels = zip(Segment(-np.inf, -np.inf, BACKGROUND), *segments, strict=True)
    latest = np.searchsorted(starts, seconds, side="right") - 1
    return np.array(labels)[np.where(seconds < np.array(ends)[latest] + 1e-9, latest, 0)]
