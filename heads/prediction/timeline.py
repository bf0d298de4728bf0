"""A label head slid over a long video."""

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from cache.view import CacheView
from data_manifests import InputError, Row
from heads.results.outcomes import Answer
from heads.runs.model import Model
from pipeline.sampling import TIME_TOLERANCE
from pipeline.video.reading import UnreadableRow, opened

SHORTEST_SECONDS = 0.04
MOST_WINDOWS = 100_000


@dataclass(frozen=True)
class Sliding:
    window: float  # seconds
    hop: float

    @classmethod
    def of(cls, model: Model, window: float | None, hop: float | None) -> "Sliding":
        """By default a window is as long as a training clip, and overlaps the next by half."""
        if model.task.column != "label":
            raise InputError("--timeline, --window and --hop are for label heads. A segmenter always gives a timeline.")
        if any(each.imported for each in model.features_read.values()):
            raise InputError("A timeline needs features of each window, and this run's were imported.")
        window = model.description.typical_seconds if window is None else window
        hop = window / 2 if hop is None else hop
        if not SHORTEST_SECONDS / 2 <= hop <= window < math.inf:
            raise InputError(f"--window must be at least {SHORTEST_SECONDS} s, and --hop at most as long as it.")
        return cls(window, hop)

    def cut(self, view: CacheView, failures: dict[str, str]) -> tuple[CacheView, dict[str, list[Row]]]:
        """A view of all windows, and each video's own. Adds to `failures`."""
        windows = {}
        for row in view.manifest.rows:
            try:
                with opened(view, row) as (_, part):
                    windows[row.id] = self._windows(row, part.end)
            except InputError as error:
                failures[row.id] = error.reason if isinstance(error, UnreadableRow) else str(error)
        manifest = replace(view.manifest, rows=[each for rows in windows.values() for each in rows], is_file=False)
        return CacheView(manifest, view.cache), windows

    def _windows(self, row: Row, end: float) -> list[Row]:
        """The last one ends with the video."""
        last = max(row.start, end - self.window)
        if (steps := math.ceil((last - row.start) / self.hop - 1e-6)) > MOST_WINDOWS:
            raise InputError(f"it would have more than {MOST_WINDOWS:,} windows; use a longer --hop")
        starts = [round(start, 6) for start in [*(row.start + step * self.hop for step in range(steps)), last]]
        return [
            replace(row, id=f"{row.id}@{start}", start=start, end=round(min(end, start + self.window), 6))
            for start in starts
        ]


def joined(windows: Sequence[Row], answers: Sequence[Answer]) -> Answer:
    """Each moment takes the label of the window whose centre is nearest. An unfamiliar one gives no segment."""
    spans = np.array([[row.start, row.end] for row in windows], float)
    centres = spans.mean(axis=1)
    edges = np.concatenate([spans[0, :1], (centres[1:] + centres[:-1]) / 2, spans[-1, 1:]]).round(6)
    answers = _with_doubtful_neighbours(spans, answers)
    labels = [None if answer["unfamiliar"] else answer["label"] for answer in answers]
    segments = []
    for label, run in itertools.groupby(range(len(answers)), labels.__getitem__):
        places = list(run)
        if label is not None:
            probability = round(float(np.mean([answers[place]["probabilities"][label] for place in places])), 6)
            span = {"start": float(edges[places[0]]), "end": float(edges[places[-1] + 1])}
            segments.append(span | {"label": label, "probability": probability})
    listed = [{"start": row.start, "end": row.end, **answer} for row, answer in zip(windows, answers, strict=True)]
    return {"segments": segments, "windows": listed, "unfamiliar": not segments}


def _with_doubtful_neighbours(spans: np.ndarray, answers: Sequence[Answer]) -> list[Answer]:
    """A window whose centre lies in an unfamiliar one is half of that footage, though its mean may look usual."""
    centres = spans.mean(axis=1)
    marked = list(answers)
    for (start, end), answer in zip(spans, answers, strict=True):
        if not answer["unfamiliar"]:
            continue
        first, stop = np.searchsorted(centres, [start - TIME_TOLERANCE, end + TIME_TOLERANCE])
        for place in range(first, stop):
            even = dict.fromkeys(answer["probabilities"], round(1 / len(answer["probabilities"]), 6))
            marked[place] = answers[place] | {"probabilities": even, "unfamiliar": True}
    return marked
