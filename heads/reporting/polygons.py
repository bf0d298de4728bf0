"""A formation run's sections: the worst and the best frames, with the true and the found polygon."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from heads.reporting.material import LARGE_SIDE, ReportMaterial, jpeg_uri
from heads.results.intervals import Metrics
from heads.results.outcomes import Outcome
from heads.runs import Run
from heads.tasks.polygons import OVERLAP, POLYGONS, frame_statistics
from pipeline.pictures import drawing

WORST = 4
BEST = 2


def context(run: Run, metrics: Metrics, outcomes: Sequence[Outcome], material: ReportMaterial) -> dict[str, Any]:
    frames = []
    for outcome in outcomes:
        for true, said in zip(outcome.truth, outcome.answer["polygons"], strict=True):
            statistics = frame_statistics(*(np.reshape(each["vertices"], (-1, 2)) for each in (true, said)))
            if statistics[POLYGONS]:
                frames.append((statistics[OVERLAP], outcome, true, said))
    frames.sort(key=lambda frame: frame[0])
    parts = {"The worst frames": frames[:WORST], "The best frames": frames[WORST:][-BEST:]}
    return {"parts": {title: [_picture(*each, material) for each in part] for title, part in parts.items() if part}}


def _picture(
    overlap: float, outcome: Outcome, true: dict[str, Any], said: dict[str, Any], material: ReportMaterial
) -> tuple[str, str]:
    frames = material.frames(outcome, [true["time"]], LARGE_SIDE)
    frame = np.full((LARGE_SIDE * 9 // 16, LARGE_SIDE, 3), 60, np.uint8) if frames is None else frames[0]
    drawn = drawing.with_polygon(drawing.with_polygon(frame, true["vertices"], drawing.GREEN), said["vertices"])
    return f"{outcome.id} at {true['time']:.1f} s: {overlap:.0%} overlap", jpeg_uri(drawn)
