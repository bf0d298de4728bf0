"""A label run's sections: confusion, recall, a map of the clips, attention beside flow, and the worst cases."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from heads.reporting.material import THUMBNAIL_SIDE, ReportMaterial, jpeg_uri, svg_uri
from heads.results.intervals import Metrics
from heads.results.outcomes import Outcome
from heads.results.wording import shown
from heads.runs import Run
from pipeline.extractors.flow import dis_flow
from pipeline.pictures import drawing
from pipeline.pictures.charts import chart
from pipeline.sampling import middles, nearest_steps

WORST = 4
MAPPED_CLIPS = 400
FEWEST_MAPPED = 5
PERPLEXITY = 30
ATTENTION_CLIPS = 2
ATTENTION_FRAMES = 4
SINGLE_TOKENS = 3
MOST_CLASSES_IN_MATRIX = 40


def context(run: Run, metrics: Metrics, outcomes: Sequence[Outcome], material: ReportMaterial) -> dict[str, Any]:
    labels, counts = metrics["confusion"]["labels"], metrics["confusion"]["counts"]
    colours = drawing.class_colours(labels)
    by_belief = sorted(outcomes, key=lambda each: each.answer["probabilities"].get(each.truth, 0))
    wrong = [each for each in by_belief if each.answer["label"] != each.truth]
    right = [each for each in by_belief if each.answer["label"] == each.truth]
    surest = {each.truth: each for each in by_belief}  # of each class
    shown_clips = sorted(surest.values(), key=by_belief.index, reverse=True)[:ATTENTION_CLIPS]
    return {
        "colours": colours,
        "confusion": list(zip(labels, counts, strict=True)) if len(labels) <= MOST_CLASSES_IN_MATRIX else None,
        "recalls": [
            (name, each, shown(each, "recall", 0), shown(each, "precision", 0))
            for name, each in metrics["per_class"].items()
        ],
        "map": _map([outcomes[place] for place in np.unique(middles(len(outcomes), MAPPED_CLIPS))], colours, material),
        "attention": [(each, rows) for each in shown_clips if (rows := _attention(each, material))],
        "worst": [(each, material.thumbnails(each)) for each in [*wrong, *right][:WORST]],
        "wrong": len(wrong),
    }


def _map(outcomes: Sequence[Outcome], colours: dict[str, str], material: ReportMaterial) -> str | None:
    clips = [(each, vector) for each in outcomes if (vector := material.explanation(each).representation) is not None]
    if len(clips) < FEWEST_MAPPED or not np.ptp(vectors := np.stack([vector for _, vector in clips]), axis=0).any():
        return None
    from sklearn.manifold import TSNE  # slow to import

    start = "pca" if vectors.shape[1] > 1 else "random"
    points = TSNE(perplexity=min(PERPLEXITY, (len(clips) - 1) / 3), init=start, random_state=0).fit_transform(vectors)
    with chart(4.6, 3.8) as figure:
        axes = figure.subplots()
        is_right = np.array([each.truth == each.answer["label"] for each, _ in clips])
        dots = np.array([colours[each.truth] for each, _ in clips])
        size = np.clip(2000 / len(clips), 14, 70)
        for chosen, marker, area in ((is_right, "o", size), (~is_right, "X", 1.5 * size)):
            axes.scatter(points[chosen, 0], points[chosen, 1], area, dots[chosen].tolist(), marker=marker, linewidths=0)
        axes.set_axis_off()
        return svg_uri(figure)


def _attention(outcome: Outcome, material: ReportMaterial) -> list[tuple[str, list[str]]]:
    """Rows of pictures, each with its title."""
    if not (attention := material.explanation(outcome).attention):
        return []
    chosen = np.unique(middles(len(attention.seconds), ATTENTION_FRAMES))
    seconds = attention.seconds[chosen]
    maps = attention.values[chosen]
    if (frames := material.frames(outcome, seconds, THUMBNAIL_SIDE)) is None:
        return []
    speeds = _flow(outcome, seconds, frames, material)
    rows = {
        "Motion (optical flow)": map(partial(drawing.with_heat, top=drawing.high_speed(speeds)), frames, speeds),
        "Attention": map(drawing.with_heat, frames, maps.mean(axis=1)),
        "Three single tokens, in red, green and blue": map(drawing.with_glows, frames, maps[:, _unlike_tokens(maps)]),
    }
    return [(title, list(map(jpeg_uri, pictures))) for title, pictures in rows.items()]


def _unlike_tokens(maps: np.ndarray) -> list[int]:
    """Many tokens look at the same places. The first, and then each time the one least like those chosen."""
    gazes = maps.swapaxes(0, 1).reshape(maps.shape[1], -1)
    chosen = [0]
    while len(chosen) < min(SINGLE_TOKENS, len(gazes)):
        chosen.append(int(abs(gazes[:, None] - gazes[chosen]).sum(-1).min(1).argmax()))
    return chosen


def _flow(outcome: Outcome, seconds: np.ndarray, frames: np.ndarray, material: ReportMaterial) -> np.ndarray:
    """The run's own flow. Where only its training clips have any, DIS on these few frames."""
    view = material.view
    flow = material.model and material.model.features.get("flow")
    if view and flow and view.holds(flow, outcome.id):
        rows = nearest_steps(view.read(flow, outcome.id, ["times"])["times"], seconds)
        return view.read(flow, outcome.id, ["magnitude"], rows)["magnitude"]
    following = material.frames(outcome, seconds, THUMBNAIL_SIDE, later=1)
    return np.linalg.norm(dis_flow(np.stack([frames, frames if following is None else following], axis=1)), axis=1)
