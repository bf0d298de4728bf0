"""A score run's sections: predicted against true, the worst cases, and a close look at two videos."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from heads.reporting.material import LARGE_SIDE, ReportMaterial, jpeg_uri, svg_uri
from heads.results.intervals import Metrics
from heads.results.outcomes import Outcome
from heads.runs import Run
from heads.runs.explanation import Explanation, Timed
from pipeline.people.findings import OUT_OF_FORMATION, out_of_time
from pipeline.people.tracks import TrackTable
from pipeline.pictures import drawing
from pipeline.pictures.charts import FAINT, chart
from pipeline.pictures.drawing import PALETTE
from pipeline.pictures.people import TRAIL_SECONDS, with_tracks

WORST = 4
MOST_DOTS = 2000


def context(run: Run, metrics: Metrics, outcomes: Sequence[Outcome], material: ReportMaterial) -> dict[str, Any]:
    worst = sorted(outcomes, key=lambda each: -abs(each.answer["score"] - each.truth))[:WORST]
    ranked = sorted(outcomes, key=lambda each: -each.answer["score"])
    colours = drawing.class_colours(sorted({each.category or "(none)" for each in outcomes}))
    looks = [_close_look(what, each, material) for what, each in (("highest", ranked[0]), ("lowest", ranked[-1]))]
    return {
        "scatter": _scatter(outcomes[:MOST_DOTS], worst, colours, metrics["mae"]),
        "colours": colours if len(colours) > 1 else {},
        "worst": [(each, material.thumbnails(each)) for each in worst],
        "looks": [each for each in looks[: len(outcomes)] if each["charts"] or each["frames"]],
    }


def _scatter(outcomes: Sequence[Outcome], worst: Sequence[Outcome], colours: dict[str, str], error: float) -> str:
    true, said = np.array([(each.truth, each.answer["score"]) for each in outcomes]).T
    low = min(true.min(), said.min())
    high = max(true.max(), said.max())
    ends = np.array([low, high]) + np.array([-0.06, 0.06]) * (high - low or 1)
    with chart(4.6, 4.4) as figure:
        axes = figure.subplots()
        axes.fill_between(ends, ends - error, ends + error, color=FAINT, alpha=0.15, linewidth=0)
        axes.plot(ends, ends, color=FAINT, linewidth=1)
        dots = [colours[each.category or "(none)"] for each in outcomes]
        axes.scatter(true, said, s=np.clip(1500 / len(true), 10, 45), c=dots, alpha=0.85, linewidths=0)
        for place, each in enumerate(worst, 1):
            axes.annotate(str(place), (each.truth, each.answer["score"]), (5, 4), textcoords="offset points")
        axes.set(xlim=ends, ylim=ends, xlabel="true score", ylabel="predicted score")
        return svg_uri(figure)


def _close_look(what: str, outcome: Outcome, material: ReportMaterial) -> dict[str, Any]:
    explanation = material.explanation(outcome)
    charts = []
    if (scores := explanation.moment_scores) and len(scores.values) > 1:
        title = "What each moment is worth to the linear baseline. Its score is their mean, the dashed line."
        charts.append((title, _over_time(scores, float(scores.values.mean()), "score", PALETTE[0])))
    if (attention := explanation.time_attention) and len(attention.values) > 1:
        title = "GOAT's attention to each moment. The dashed line is an even share."
        charts.append((title, _over_time(attention, 1, "attention", PALETTE[5])))
    if (distances := explanation.off_formation) and len(distances.values) > 1:
        title = "The distance from a regular formation. Above the dashed line, it counts as broken."
        charts.append((title, _over_time(distances, OUT_OF_FORMATION, "body heights", PALETTE[2], fill_from=0)))
    return {"what": what, "outcome": outcome, "charts": charts, "frames": _frames(outcome, explanation, material)}


def _over_time(curve: Timed, level: float, label: str, colour: str, fill_from: float | None = None) -> str:
    with chart(4.6, 1.7) as figure:
        axes = figure.subplots()
        axes.fill_between(
            curve.seconds, level if fill_from is None else fill_from, curve.values, color=colour, alpha=0.2, linewidth=0
        )
        axes.plot(curve.seconds, curve.values, color=colour, marker="." if len(curve.values) < 20 else "")
        axes.axhline(level, color=FAINT, linestyle="--", linewidth=1)
        axes.set(xlabel="seconds", ylabel=label)
        axes.ticklabel_format(useOffset=False)
        return svg_uri(figure)


def _frames(outcome: Outcome, explanation: Explanation, material: ReportMaterial) -> list[tuple[str, str]]:
    """Each picture's caption, and the picture."""
    pictures = []
    if tracks := explanation.tracks:
        worst = next(iter(out_of_time(tracks)), None)
        moment = (worst["start"] + worst["end"]) / 2 if worst else float(np.median(tracks.times))
        if (frames := material.frames(outcome, [moment], LARGE_SIDE)) is not None:
            table = TrackTable.between(tracks, moment - TRAIL_SECONDS, moment + 1)
            caption = f"The group at {moment:.1f} s, with each person's number and any delay."
            pictures.append((caption, jpeg_uri(with_tracks(frames[0], table, moment))))
    if explanation.people and explanation.edges is not None and (attention := explanation.time_attention):
        present = ~np.isnan(explanation.people.values[..., 0])
        weights = np.interp(explanation.people.seconds, attention.seconds, attention.values)
        key = int(np.argmax(weights * (present.sum(1) > 1)))  # the most attended frame that has a group in it
        seconds = explanation.people.seconds[key]
        here = present[key]
        if (frames := material.frames(outcome, [seconds], LARGE_SIDE)) is not None:
            graph = drawing.with_graph(
                frames[0], explanation.people.values[key][here], explanation.edges[key][here][:, here]
            )
            caption = f"The actor graph at {seconds:.1f} s. The thicker a line, the more two people inform each other."
            pictures.append((caption, jpeg_uri(graph)))
    if found := [each for each in explanation.polygons if each["vertices"]]:
        for polygon in found[len(found) // 4 :: max(1, len(found) // 2)][:2]:
            if (frames := material.frames(outcome, [polygon["time"]], LARGE_SIDE)) is not None:
                drawn = drawing.with_polygon(frames[0], polygon["vertices"])
                pictures.append((f"The formation that guides GOAT at {polygon['time']:.1f} s", jpeg_uri(drawn)))
    return pictures
