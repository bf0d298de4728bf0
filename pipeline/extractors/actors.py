from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from data_manifests import InputError
from data_manifests.options import option
from pipeline.extractors.base import Arrays, Batch, Compute, Extractor, Upstream, half, path_option
from pipeline.extractors.boxes import SLOTS, Boxes, KeyFrameExtractor
from pipeline.extractors.weights import HubWeights, own_file
from pipeline.video.base import Size, View

if TYPE_CHECKING:
    import torch

    from pipeline.networks.actor_encoder import ActorEncoder

INCEPTION = HubWeights(
    "timm/inception_v3.tv_in1k",
    "393d84cc85c467d8fbc0dc81a65c04e87a32572c",
    "9c452c63a67fd03a38a78c401ba12d4be0e926df63c93403de3a29f6df20fefb",
)
SIDE = 224


def load_inception(extractor: Extractor, device: "torch.device") -> "ActorEncoder":
    from pipeline.hardware.devices import pick_dtype
    from pipeline.networks.actor_encoder import ActorEncoder
    from pipeline.networks.checkpoints import Checkpoint

    checkpoint = Checkpoint.read(extractor.weight_files()[0], "Inception-v3")
    return ActorEncoder(checkpoint, device, pick_dtype(device, extractor.precision))


@dataclass(frozen=True)
class Actors(KeyFrameExtractor):
    """Inception-v3 features of each person: 1056 for each box. Finds the boxes too, if they are missing."""

    kind = "actors"
    version = 3
    gpu_batch_size = 32

    boxes: str = option("boxes", "NAME or NAME@KEY of the boxes to use.")
    max_actors: int = option(8, "How many of the most confident people to keep.", least=1, most=SLOTS)
    region: str = option("0,0,1,1", "x1,y1,x2,y2 in 0..1. People whose centre lies outside are left out.")
    crops: bool = option(False, "Keep each person's whole 5x5 crop, 26,400 wide, in place of its mean.")
    weights: str | None = path_option(None, "timm's or torchvision's Inception-v3 weights, in place of the download.")

    def __post_init__(self) -> None:
        super().__post_init__()
        self._corners()

    def _corners(self) -> list[float]:
        try:
            left, top, right, bottom = map(float, self.region.split(","))
            if 0 <= left < right <= 1 and 0 <= top < bottom <= 1:
                return [left, top, right, bottom]
        except ValueError:
            pass
        raise InputError(f"region = {self.region}: expected x1,y1,x2,y2 in 0..1, such as 0,0.3,1,1.")

    def upstreams(self) -> list[Upstream]:
        placement: dict[str, Any] = {"every": self.every, "clips": self.clips, "stretch": self.stretch}
        required = placement if self.every or self.clips else {}
        return [Upstream("boxes", Boxes(precision=self.precision, **placement), Boxes.kind, required)]

    def frame_view(self, size: Size) -> View:
        return View((SIDE, SIDE))

    def settings(self) -> dict[str, Any]:
        return {"max_actors": self.max_actors, "region": self._corners(), "crops": self.crops, **super().settings()}

    def weight_files(self) -> list[Path]:
        return [own_file(self.weights) if self.weights else INCEPTION.fetch()]

    def load(self, device: "torch.device") -> Compute:
        encoder = load_inception(self, device)

        def compute(batch: Batch) -> Arrays:
            boxes, valid = self._choose(batch.upstream["boxes"], batch.upstream["valid"])
            features = encoder.encode(batch.frames[:, 0], boxes, self.crops) * valid[..., None]
            return {"features": half(features), "boxes": boxes, "valid": valid}

        return compute

    def _choose(self, boxes: np.ndarray, valid: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The first `max_actors` boxes inside the region; empty slots are zero."""
        corners = np.array(self._corners())
        centres = (boxes[..., :2] + boxes[..., 2:]) / 2
        wanted = valid & ((centres >= corners[:2]) & (centres <= corners[2:])).all(axis=-1)
        order = np.argsort(~wanted, axis=1, kind="stable")[:, : self.max_actors]
        kept = np.take_along_axis(wanted, order, axis=1)
        return np.take_along_axis(boxes, order[..., None], axis=1) * kept[..., None], kept
