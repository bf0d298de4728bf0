"""A segmenter's sections: timelines of prediction against truth, the worst first."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from data_manifests.segments import Segment, labels_at, widened
from heads.reporting import events
from heads.reporting.material import THUMBNAIL_SIDE, ReportMaterial, jpeg_uri
from heads.results.intervals import Metrics
from heads.results.outcomes import Outcome
from heads.runs import Run
from heads.tasks.segment_metrics import RIGHT, SECONDS, runs_of
from pipeline.pictures import drawing
from pipeline.sampling import middles

WORST = 2
MISTAKES = 3
MOST_TIMELINES = 30
STEPS = 1000


def context(run: Run, metrics: Metrics, outcomes: Sequence[Outcome], material: ReportMaterial) -> dict[str, Any]:
    ranked = sorted(outcomes, key=lambda each: each.statistics[RIGHT] / each.statistics[SECONDS])
    chosen = [ranked[place] for place in sorted({*range(len(ranked))[:WORST], *middles(len(ranked), MOST_TIMELINES)})]
    used = {part["label"] for each in chosen for part in [*each.truth, *each.answer["segments"]]}
    labels = run.description.labels + sorted(used - set(run.description.labels))
    return {
        "colours": drawing.class_colours(labels, run.description.background),
        "timelines": [_timeline(each, material if place < WORST else None) for place, each in enumerate(chosen)],
        "videos": len(outcomes),
        "events": events.context(metrics, outcomes, run.description.background, material),
    }


def _timeline(outcome: Outcome, material: ReportMaterial | None) -> dict[str, Any]:
    """Each bar's parts have their left end and width, in percent."""
    true, said = (widened(list(map(Segment.of, parts))) for parts in (outcome.truth, outcome.answer["segments"]))
    start = said[0].start
    end = said[-1].end
    edges = np.linspace(start, end, STEPS + 1)
    seconds = (edges[1:] + edges[:-1]) / 2
    bars = {}
    for name, segments in (("true", true), ("predicted", said)):
        names, steps = np.unique(labels_at(segments, seconds), return_inverse=True)
        bars[name] = [
            (100 * first / STEPS, 100 * (stop - first) / STEPS, Segment(edges[first], edges[stop], str(names[label])))
            for first, stop, label in runs_of(steps)
        ]
    return {
        "id": outcome.id,
        "accuracy": 100 * outcome.statistics[RIGHT] / outcome.statistics[SECONDS],
        "span": (start, end),
        "bars": bars,
        "mistakes": _mistakes(outcome, seconds, labels_at(true, seconds), labels_at(said, seconds), material)
        if material
        else [],
    }


def _mistakes(
    outcome: Outcome, seconds: np.ndarray, true: np.ndarray, said: np.ndarray, material: ReportMaterial
) -> list[tuple[str, str]]:
    """A frame from the middle of each of the longest wrong stretches, with its caption."""
    wrong = [run for run in runs_of((true != said).astype(int)) if run[2]]
    steps = sorted((first + stop) // 2 for first, stop, _ in sorted(wrong, key=lambda run: run[0] - run[1])[:MISTAKES])
    if not steps or (frames := material.frames(outcome, seconds[steps], THUMBNAIL_SIDE)) is None:
        return []
    captions = [f"{seconds[step]:.1f} s: {true[step]}, taken for {said[step]}" for step in steps]
    return list(zip(captions, map(jpeg_uri, frames), strict=True))
