"""A formation run's sections: the worst and the best frames, with the true and the found polygon."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from heads.reporting.evidence import LARGE_SIDE, Evidence, jpeg_uri
from heads.results.intervals import Metrics
from heads.results.outcomes import Outcome
from heads.runs import Run
from heads.tasks.polygons import OVERLAP, POLYGONS, frame_tally
from pipeline.pictures import drawing

WORST, BEST = 4, 2


def context(run: Run, metrics: Metrics, outcomes: Sequence[Outcome], evidence: Evidence) -> dict[str, Any]:
    frames = []
    for outcome in outcomes:
        for true, said in zip(outcome.truth, outcome.answer["polygons"], strict=True):
            tally = frame_tally(*(np.reshape(each["vertices"], (-1, 2)) for each in (true, said)))
            frames += [(tally[OVERLAP], outcome, true, said)] * bool(tally[POLYGONS])
    frames.sort(key=lambda frame: frame[0])
    parts = {"The worst frames": frames[:WORST], "The best frames": frames[WORST:][-BEST:]}
    return {"parts": {title: [_picture(*each, evidence) for each in part] for title, part in parts.items() if part}}


def _picture(
    overlap: float, outcome: Outcome, true: dict[str, Any], said: dict[str, Any], evidence: Evidence
) -> tuple[str, str]:
    frames = evidence.frames(outcome, [true["time"]], LARGE_SIDE)
    frame = np.full((LARGE_SIDE * 9 // 16, LARGE_SIDE, 3), 60, np.uint8) if frames is None else frames[0]
    drawn = drawing.with_polygon(drawing.with_polygon(frame, true["vertices"], drawing.GREEN), said["vertices"])
    return f"{outcome.id} at {true['time']:.1f} s: {overlap:.0%} overlap", jpeg_uri(drawn)
