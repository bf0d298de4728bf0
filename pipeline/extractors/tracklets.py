import math
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from data_manifests.options import option
from pipeline.extractors.base import Arrays, Batch, Compute, Upstream, half
from pipeline.extractors.boxes import Boxes, KeyFrameExtractor
from pipeline.people.geometry import heights
from pipeline.sampling import Part, Steps
from pipeline.video.base import Size, View

if TYPE_CHECKING:
    import torch

MOST_PEOPLE = 64  # in a frame; of more, the tallest
STEPS_PER_SECOND = 12
REACH = 0.55  # seconds for which flow is trusted to carry a box
LONGER_SIDE = 640
LEAST_SIDE = 32  # that DIS takes


@dataclass(frozen=True)
class Tracklets(KeyFrameExtractor):
    """Each box of a key frame, followed by optical flow halfway to the key frames beside it, for tracks."""

    kind = "tracklets"
    gpu_batch_size = 1
    presets = {}  # noqa: RUF012

    boxes: str = option("boxes", "NAME or NAME@KEY of the boxes to use.")

    def upstreams(self) -> list[Upstream]:
        return [Upstream("boxes", Boxes(precision=self.precision, **self.placement), Boxes.kind, self.asked_placement)]

    @property
    def cpu_only(self) -> bool:
        return True

    def settings(self) -> dict[str, Any]:
        return {}

    def frame_view(self, size: Size) -> View:
        factor = min(1, LONGER_SIDE / max(size))
        return View((max(LEAST_SIDE, round(size[0] * factor)), max(LEAST_SIDE, round(size[1] * factor))))

    def frames_for(self, steps: Steps, part: Part) -> Steps:
        """Neighbours share the frame that lies between them, unless they are too far apart."""
        keys = steps.times.mean(axis=1)
        borders = np.concatenate([[part.start], (keys[1:] + keys[:-1]) / 2, [part.end]])
        starts = np.maximum(borders[:-1], keys - REACH)
        ends = np.minimum(borders[1:], keys + REACH)
        each_side = max(1, math.ceil(np.median(ends - starts) / 2 * STEPS_PER_SECOND - 0.25))
        before = np.linspace(starts, keys, each_side + 1, axis=1)
        after = np.linspace(keys, ends, each_side + 1, axis=1)
        return Steps(part.frames_at(np.hstack([before, after[:, 1:]])), steps.times)

    def load(self, device: "torch.device") -> Compute:
        import cv2

        cv2.setNumThreads(1)  # the runner already keeps every core busy

        def compute(batch: Batch) -> Arrays:
            steps = [_tracklets(batch, step) for step in range(len(batch.frames))]
            return {name: np.stack([each[name] for each in steps]) for name in steps[0]}

        return compute


def _tracklets(batch: Batch, step: int) -> Arrays:
    from pipeline.people import following

    frames = batch.frames[step]
    height, width = frames.shape[1:3]
    pixels = np.array([width, height, width, height])
    boxes = batch.upstream["boxes"][step][batch.upstream["valid"][step]].astype(float)
    kept = np.sort(np.argsort(-heights(boxes), kind="stable")[:MOST_PEOPLE])
    boxes = boxes[kept]
    scores = np.ones(len(boxes))
    if "scores" in batch.upstream:
        scores = batch.upstream["scores"][step][batch.upstream["valid"][step]][kept]

    followed = following.follow(frames, batch.frame_times[step, :, 0], boxes * pixels)
    colours = [following.colours(frames[len(frames) // 2], box * pixels) for box in boxes]
    camera = followed["camera"]
    camera[:, :2, 2] /= height
    of_people = {
        "boxes": boxes.astype(np.float32),
        "scores": half(scores),
        "valid": np.ones(len(boxes), bool),
        "paths": half(followed["paths"] / pixels),
        "motion": half(followed["motion"].clip(-1000, 1000)),
        "colours": half(np.reshape(colours, (len(boxes), following.COLOURS_WIDTH))),
    }
    return {name: _in_slots(array, MOST_PEOPLE) for name, array in of_people.items()} | {
        "camera": camera.astype(np.float32),
        "beyond": np.array(batch.upstream["valid"][step].sum() - len(boxes), np.int32),  # boxes that found no slot
        "reached": followed["reached"],
        "frame_times": batch.frame_times[step],
        "aspect": np.array(width / height, np.float32),
    }


def _in_slots(people: np.ndarray, slots: int) -> np.ndarray:
    """Empty ones are zero."""
    filled = np.zeros((slots, *people.shape[1:]), people.dtype)
    filled[: len(people)] = people
    return filled
