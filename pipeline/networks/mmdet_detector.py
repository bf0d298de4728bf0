"""People, as found by a detector of MMDetection's in its own process."""

from pathlib import Path

import numpy as np
import torch

from pipeline.mmdet_worker import Process
from pipeline.networks.checkpoints import Checkpoint
from pipeline.networks.people import People, person_classes


class MmdetDetector:
    def __init__(self, process: Process, weights: Path, name: str, device: torch.device) -> None:
        """The weights are read here as tensors. mmdet's own loader would run whatever the file holds."""
        checkpoint = Checkpoint.read(weights, "mmdet", skip_objects=True)
        self._process = process
        tensors = {key: each.numpy() for key, each in checkpoint.tensors.items()}
        stated = np.atleast_1d(np.array(checkpoint.meta.get("dataset_meta", {}).get("classes", []), str))
        classes = process.ask("load", device=str(device) if device.type == "cuda" else "cpu", classes=stated, **tensors)
        self._people = person_classes(dict(enumerate(classes["classes"].tolist())), name)

    def detect(self, frames: np.ndarray, threshold: float) -> list[People]:
        people = []
        size = np.tile(frames.shape[1:3][::-1], 2)
        for frame in frames:
            found = self._process.ask("detect", frame=frame)
            people.append(
                People.among(found["bboxes"] / size, found["scores"], found["labels"], self._people, threshold)
            )
        return people
