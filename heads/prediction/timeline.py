"""A label head slid over a long video."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from cache.view import CacheView
from data_manifests import InputError, Row
from data_manifests.segments import BACKGROUND
from heads.results.outcomes import Answer
from heads.runs.model import Model
from heads.tasks.classes import Classes, listed
from heads.tasks.events import EventRule, Steps
from heads.tasks.segment_metrics import runs_of
from pipeline.sampling import TIME_TOLERANCE, edges_between
from pipeline.video.reading import UnreadableRow, opened

SHORTEST_SECONDS = 0.04
MOST_WINDOWS = 100_000


@dataclass(frozen=True)
class Sliding:
    window: float  # seconds
    hop: float
    background: list[str]  # of the head's classes
    rule: EventRule

    @classmethod
    def of(cls, model: Model, window: float | None, hop: float | None, background: Sequence[str] = ()) -> "Sliding":
        """By default a window is as long as a training clip, and overlaps the next by half."""
        if model.task.column != "label":
            raise InputError("--timeline, --window and --hop are for label heads. A segmenter always gives a timeline.")
        if any(each.imported for each in model.features_read.values()):
            raise InputError("A timeline needs features of each window, and this run's were imported.")
        window = model.description.typical_seconds if window is None else window
        hop = window / 2 if hop is None else hop
        if not SHORTEST_SECONDS / 2 <= hop <= window < math.inf:
            raise InputError(f"--window must be at least {SHORTEST_SECONDS} s, and --hop at most as long as it.")
        classes = Classes(model.description.labels)
        if unknown := [name for name in background if classes.number(name) is None]:
            raise InputError(f"--background {unknown[0]}: the run has no such label. It has {listed(classes.names)}.")
        named = [classes.spelling(name) for name in [*background, BACKGROUND] if classes.number(name) is not None]
        if model.rule.threshold is not None and not named:
            raise InputError("--threshold needs --background LABEL: the class that means that nothing happens.")
        return cls(window, hop, list(dict.fromkeys(named)), model.rule)

    def cut(
        self, view: CacheView, rows: Sequence[Row], failures: dict[str, str]
    ) -> tuple[CacheView, dict[str, list[Row]]]:
        """A view of all windows, and each video's own. Adds to `failures`."""
        windows = {}
        for row in rows:
            try:
                with opened(view, row) as (_, part):
                    windows[row.id] = self._windows(row, part.end)
            except InputError as error:
                failures[row.id] = error.reason if isinstance(error, UnreadableRow) else str(error)
        manifest = replace(view.manifest, rows=[each for own in windows.values() for each in own], is_file=False)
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

    def steps(self, windows: Sequence[Row], answers: Sequence[Answer]) -> Steps:
        """Each moment goes by the window whose centre is nearest. An unfamiliar one is background, if there is any."""
        spans = np.array([[row.start, row.end] for row in windows], float)
        answers = _with_doubtful_neighbours(spans, answers)
        names = list(answers[0]["probabilities"])
        probabilities = np.array([list(each["probabilities"].values()) for each in answers])
        background = [names.index(name) for name in self.background]
        if background:
            probabilities[[each["unfamiliar"] for each in answers]] = np.eye(len(names))[background[0]]
        return Steps(probabilities, edges_between(spans), names, background)

    def joined(self, windows: Sequence[Row], answers: Sequence[Answer]) -> Answer:
        """An unfamiliar window gives no segment."""
        steps = self.steps(windows, answers)
        answers = _with_doubtful_neighbours(np.array([[row.start, row.end] for row in windows], float), answers)
        classes = np.where([each["unfamiliar"] for each in answers], -1, steps.classes(self.rule))
        segments = []
        for first, stop, label in runs_of(classes):
            if label >= 0:
                probability = round(float(steps.probabilities[first:stop, label].mean()), 6)
                span = {"start": float(steps.edges[first]), "end": float(steps.edges[stop])}
                segments.append(span | {"label": steps.names[label], "probability": probability})
        timed = [{"start": row.start, "end": row.end, **answer} for row, answer in zip(windows, answers, strict=True)]
        return {"segments": segments, "windows": timed, "unfamiliar": not segments}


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
