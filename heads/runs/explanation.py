"""What a model saw in one video, on that video's clock: for reports and overlays to draw."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch

from cache.arrays import StoredEntry
from cache.view import CacheView
from data_manifests import Row
from heads.data.examples import Example, batches
from heads.data.inputs import Inputs
from heads.data.joining import averaged_down, joined_backbone
from heads.data.loading import read_entries
from heads.data.roles import backbone_roles
from heads.runs.model import Model
from heads.runs.people import entry_behind
from pipeline.people.findings import off_formation

MOST_MOMENTS = 540  # on a curve over time


@dataclass(frozen=True)
class Timed:
    seconds: np.ndarray  # (n,), ascending
    values: np.ndarray  # (n, ...)


@dataclass
class Explanation:
    people: Timed | None = None  # (key frames, slots, 4) boxes; an empty slot is NaN
    edges: np.ndarray | None = None  # (key frames, slots, slots)
    time_attention: Timed | None = None  # 1 is an even share
    moment_scores: Timed | None = None  # the linear baseline's; their mean is its score
    attention: Timed | None = None  # (frames, tokens, H, W)
    representation: np.ndarray | None = None
    tracks: StoredEntry | None = None
    off_formation: Timed | None = None
    polygons: list[dict[str, Any]] = field(default_factory=list)  # as in an answer


@torch.no_grad()
def explain(model: Model, view: CacheView, row: Row, video: Sequence[Example], with_attention: bool) -> Explanation:
    """The attention of a network that learnt nothing is noise, which would look like an explanation."""
    example = video[0]
    times = _times_or_step_numbers(example)
    explained = model.head.eval().explain(next(batches([example], 1, model.device)))
    seen = {name: each.float().cpu().numpy() for name, each in explained.items()}
    explanation = Explanation(people=_people(example), representation=seen.get("representation"))
    explanation.tracks = entry_behind(model, view, row.id, "tracks")
    if group := entry_behind(model, view, row.id, "group"):
        explanation.off_formation = Timed(group.times.mean(axis=1), off_formation(group.read()))
    if with_attention:
        explanation.edges = seen.get("actor_edges")
        if "time_attention" in seen:
            seconds = averaged_down(times, len(seen["time_attention"])).mean(axis=1)
            explanation.time_attention = Timed(seconds, seen["time_attention"])
        if "attention" in seen and model.needs.draw:
            steps, firsts = np.unique(model.needs.draw.pick(len(times), None), return_index=True)
            explanation.attention = Timed(times[steps].mean(axis=1), seen["attention"][firsts])
    if model.task.column == "score":
        seconds = averaged_down(times, MOST_MOMENTS).mean(axis=1)
        explanation.moment_scores = Timed(seconds, _moment_scores(model, view, row, example))
    if model.guide and model.guide.task.column == "polygons":
        explanation.polygons = model.guide.answer(model.guide.new_examples(view, [row], extract=False))["polygons"]
    return explanation


def _times_or_step_numbers(example: Example) -> np.ndarray:
    """An import may have no clock."""
    assert example.times is not None
    if example.times.any():
        return example.times
    return np.add.outer(np.arange(len(example.times)), [0.0, 1.0])


def _people(example: Example) -> Timed | None:
    """From whichever input has boxes."""
    inputs = example.inputs
    for name in inputs:
        role, _, array = name.partition(".")
        if array == "boxes":
            boxes = np.where(inputs[f"{role}.valid"][..., None], inputs[name], np.nan)
            return Timed(inputs[f"{role}.times"].mean(axis=1), boxes)
    return None


def _moment_scores(model: Model, view: CacheView, row: Row, example: Example) -> np.ndarray:
    """What the linear baseline would give a video that is all like each moment."""
    backbones = {role: model.features[role] for role in backbone_roles(model.features)}
    inputs = Inputs(view, [row], model.needs, extract=False, device=None)
    backbone = joined_backbone(read_entries(inputs, backbones, row, needs_clock=False))
    moments = torch.from_numpy(averaged_down(backbone["features"], MOST_MOMENTS)).float()
    categories = torch.from_numpy(example.inputs["category"]).expand(len(moments), 1)
    scores = model.baseline.predict({"mean": moments.to(model.device), "category": categories.to(model.device)})
    return scores.cpu().numpy()
