"""The people among a detector's finds."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from data_manifests import InputError

PERSON_NAMES = {"person", "people", "human", "pedestrian", "player"}


class People(NamedTuple):
    boxes: np.ndarray  # x1, y1, x2, y2 in 0..1, most confident first
    scores: np.ndarray

    @classmethod
    def among(
        cls, boxes: np.ndarray, scores: np.ndarray, labels: np.ndarray, classes: list[int], threshold: float
    ) -> "People":
        if not (np.isfinite(boxes).all() and np.isfinite(scores).all()):
            return cls.not_finite()
        order = np.argsort(-scores, kind="stable")
        order = order[np.isin(labels[order], classes) & (scores[order] > threshold)]
        return cls(boxes[order].clip(0, 1), scores[order])

    @classmethod
    def not_finite(cls) -> "People":
        """The cache refuses this, so that it never passes for nobody."""
        return cls(np.full((1, 4), np.nan), np.ones(1))


def person_classes(labels: Mapping[int, str] | Mapping[str, str], model: str) -> list[int]:
    if not (classes := [int(index) for index, label in labels.items() if label.lower() in PERSON_NAMES]):
        raise InputError(
            f"--model {model} has no class named {' or '.join(sorted(PERSON_NAMES))}. "
            f"Its classes begin: {', '.join(list(labels.values())[:10])}."
        )
    return classes
