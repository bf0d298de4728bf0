"""A segmenter's events: precision against recall, and frames of the worst misses and false alarms."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from data_manifests.segments import Segment, widened
from heads.reporting.material import THUMBNAIL_SIDE, ReportMaterial, jpeg_uri, svg_uri
from heads.results.intervals import Metrics
from heads.results.outcomes import Outcome
from heads.tasks.segment_metrics import events_among, matches
from pipeline.pictures.charts import FAINT, chart
from pipeline.pictures.drawing import PALETTE
from pipeline.sampling import three_moments

WORST = 4
NAMED_THRESHOLDS = (0.1, 0.5, 0.9)


class Mistake(NamedTuple):
    badness: float
    outcome: Outcome
    event: Segment
    note: str


def context(
    metrics: Metrics, outcomes: Sequence[Outcome], background: Sequence[str], material: ReportMaterial
) -> dict[str, Any]:
    misses, alarms = [], []
    for outcome in outcomes:
        true = events_among([Segment(**each) for each in outcome.truth], background)
        answered = {Segment.of(each): each.get("probability") for each in outcome.answer["segments"]}
        said = events_among(list(answered), background)
        pairs = dict(matches(true, said))
        for place, event in enumerate(true):
            if place not in pairs:
                misses.append(Mistake(event.end - event.start, outcome, event, ""))
        for place in sorted(set(range(len(said))) - set(pairs.values())):
            probability = answered.get(said[place])
            note = f", {probability:.0%} sure" if probability else ""
            alarms.append(Mistake(probability or 0, outcome, said[place], note))
    return {
        "curve": _curve(metrics) if "event_curve" in metrics else None,
        "mistakes": {
            "The longest missed events": _worst(misses, material),
            "The surest false alarms": _worst(alarms, material),
        },
    }


def _worst(mistakes: Sequence[Mistake], material: ReportMaterial) -> list[dict[str, Any]]:
    cases = []
    for _, outcome, event, note in sorted(mistakes, key=lambda each: -each.badness)[:WORST]:
        start, end, label = widened([event])[0]
        frames = material.frames(outcome, three_moments(start, end), THUMBNAIL_SIDE)
        pictures = [] if frames is None else list(map(jpeg_uri, frames))
        caption = f"{label} in {outcome.id}, {event.start:.1f} to {event.end:.1f} s{note}"
        cases.append({"caption": caption, "frames": pictures})
    return cases


def _curve(metrics: Metrics) -> str:
    points = [each for each in metrics["event_curve"] if each["precision"] is not None]
    with chart(4.8, 3.4) as figure:
        axes = figure.subplots()
        axes.plot([each["recall"] for each in points], [each["precision"] for each in points], ".-", color=PALETTE[0])
        named = {(each["recall"], each["precision"]): each for each in points if each["threshold"] in NAMED_THRESHOLDS}
        for place, each in named.items():
            axes.annotate(f"{each['threshold']:g}", place, xytext=(-18, -13), textcoords="offset points", size=9)
        if metrics["event_precision"] is not None:
            axes.plot(metrics["event_recall"], metrics["event_precision"], "o", color=PALETTE[5], label="this run")
            axes.legend(loc="lower left")
        axes.set(xlim=(-3, 104), ylim=(-3, 104), xlabel="events found, %", ylabel="precision, %")
        axes.grid(color=FAINT, alpha=0.2)
        return svg_uri(figure)
