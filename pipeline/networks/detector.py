"""People, as found by a detector that was saved for transformers."""

from pathlib import Path
from typing import Protocol

import numpy as np
import torch

from pipeline.extractors.weights import read_settings
from pipeline.networks import detr
from pipeline.networks.checkpoints import Checkpoint
from pipeline.networks.layers import IMAGENET_MEAN, IMAGENET_STD, Normalise
from pipeline.networks.people import People, person_classes
from pipeline.networks.precision import Formats, Trial, lowered, trial_picture

# Of the backbone's last maps, on the test picture. The published weights get 0.9991 in int8, and keep their boxes.
LEAST_COSINE = 0.9985


class Detector(Protocol):
    def detect(self, frames: np.ndarray, threshold: float) -> list[People]:
        """In each (height, width, RGB) frame."""


def load_detector(files: list[Path], name: str, device: torch.device, formats: Formats) -> Detector:
    """From its configuration, preprocessor and weights."""
    config, preprocessor = map(read_settings, files[:2])
    if detr.has_published_settings(config, preprocessor):
        checkpoint = Checkpoint.read(files[2], "DETR")
        if detr.has_published_names(checkpoint):
            return DetrDetector(checkpoint, person_classes(config["id2label"], name), device, formats)
    from pipeline.networks.transformers_detector import TransformersDetector

    return TransformersDetector(files[0].parent, name, device, formats)


class DetrDetector:
    def __init__(self, checkpoint: Checkpoint, people: list[int], device: torch.device, formats: Formats) -> None:
        self.people = people
        self.normalise = Normalise(IMAGENET_MEAN, IMAGENET_STD, device)
        network = detr.Detr(checkpoint)
        trial = Trial(network.stem(trial_picture()), (0,), LEAST_COSINE, pointwise_in_int8=True)
        network.stages = lowered(network.stages, device, formats, trial)
        self.network = lowered(network, device, formats, exact=[network.stages, *network.exact_modules()])

    def detect(self, frames: np.ndarray, threshold: float) -> list[People]:
        probabilities, boxes = self.network(self.normalise(frames).movedim(-1, 1))
        scores, labels = probabilities.max(dim=-1)
        boxes, scores, labels = (each.cpu().numpy() for each in (boxes, scores, labels))
        return [People.among(boxes[n], scores[n], labels[n], self.people, threshold) for n in range(len(frames))]
