"""What a model saw in one video, on that video's clock: for reports and overlays to draw."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import torch

from cache.view import CacheView
from data_manifests import Row
from heads.data.examples import Example, averaged_down, batches, side_by_side
from heads.data.roles import backbone_roles
from heads.models.goat import CLIPS
from heads.models.score.ridge import Ridge
from heads.runs.model import Model


@dataclass(frozen=True)
class Timed:
    seconds: np.ndarray  # (n,), ascending
    values: np.ndarray  # (n, ...)


@dataclass(frozen=True)
class Marks:
    people: Timed | None = None  # (key frames, slots, 4) boxes; an empty slot is NaN
    edges: np.ndarray | None = None  # (key frames, slots, slots)
    time_attention: Timed | None = None  # 1 is an even share
    moment_scores: Timed | None = None  # the linear baseline's; their mean is its score
    attention: Timed | None = None  # (frames, tokens, H, W)
    representation: np.ndarray | None = None
    polygons: list[dict[str, Any]] = field(default_factory=list)  # as in an answer


@torch.no_grad()
def marks_of(model: Model, view: CacheView, row: Row, video: Sequence[Example], with_attention: bool) -> Marks:
    """The attention of a network that learnt nothing is noise, which would look like an explanation."""
    example, head = video[0], model.head.eval()
    assert example.times is not None
    explained = head.explain(next(batches([example], 1, model.device)))
    seen = {name: each.float().cpu().numpy() for name, each in explained.items()}
    if not with_attention:
        seen = {name: each for name, each in seen.items() if name == "representation"}
    times = example.times if example.times.any() else np.add.outer(np.arange(len(example.times)), [0.0, 1.0])
    marks = Marks(edges=seen.get("actor_edges"), representation=seen.get("representation"))
    if "actors.boxes" in example.inputs:
        boxes = np.where(example.inputs["actors.valid"][..., None], example.inputs["actors.boxes"], np.nan)
        marks = replace(marks, people=Timed(example.inputs["actors.times"].mean(axis=1), boxes))
    if "time_attention" in seen:
        seconds = averaged_down(times, len(seen["time_attention"])).mean(axis=1)
        marks = replace(marks, time_attention=Timed(seconds, seen["time_attention"]))
    if "attention" in seen and (draw := model.needs.draw):
        rows, firsts = np.unique(draw.pick(len(times), None), return_index=True)
        marks = replace(marks, attention=Timed(times[rows].mean(axis=1), seen["attention"][firsts]))
    if isinstance(ridge := model.baseline, Ridge):
        backbones = [view.read(model.features[role], row.id) for role in backbone_roles(model.features)]
        clips = averaged_down(side_by_side(backbones)["features"], CLIPS)
        moments = {"mean": clips.astype(np.float32), "category": np.tile(example.inputs["category"], (len(clips), 1))}
        scores = ridge.predict({name: torch.from_numpy(each).to(model.device) for name, each in moments.items()})
        marks = replace(marks, moment_scores=Timed(averaged_down(times, CLIPS).mean(axis=1), scores.cpu().numpy()))
    if (guide := model.guide) and guide.task.column == "polygons":
        frames = guide.new_examples(view, [row], consent=lambda _: False)
        marks = replace(marks, polygons=guide.answer(frames)["polygons"])
    return marks
