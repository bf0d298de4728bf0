"""How like a query each row of features is."""

from collections.abc import Sequence

import numpy as np
import torch

from cache.store import FeatureSet
from cache.view import CacheView
from data_manifests import InputError, Row
from pipeline.sampling import middles

VIDEOS_FOR_USUAL, STEPS_FOR_USUAL = 100, 100_000
FEWEST_STEPS = 20  # with fewer, their mean is mostly the moments themselves
CHUNK = 512  # rows, which then stay in the processor's cache


def usual_vector(view: CacheView, features: FeatureSet, rows: Sequence[Row]) -> np.ndarray:
    """What all the footage shares, such as the hall and the camera. It says nothing of one moment."""
    chosen = [rows[place] for place in np.unique(middles(len(rows), VIDEOS_FOR_USUAL))]
    sums = []
    steps = 0
    for row in chosen:
        vectors = view.read(features, row.id, ["features"]).get("features")
        if vectors is None or vectors.ndim != 2:
            raise InputError(f"{features.name} has no vector for each moment. Give another --backbone, such as i3d.")
        some = vectors[:: 1 + len(vectors) * len(chosen) // STEPS_FOR_USUAL]
        sums.append(_widened(some).mean(axis=0) * len(vectors))
        steps += len(vectors)
    return np.sum(sums, axis=0) / max(steps, FEWEST_STEPS)


def similarities(vectors: np.ndarray, query: np.ndarray, usual: np.ndarray) -> np.ndarray:
    """The cosine between the query and each row's difference from the usual."""
    direction = (query / max(float(np.linalg.norm(query)), 1e-30)).astype(np.float32)
    cosines = np.empty(len(vectors), np.float32)
    for first in range(0, len(vectors), CHUNK):
        chunk = _widened(vectors[first : first + CHUNK])
        chunk -= usual
        cosines[first : first + CHUNK] = chunk @ direction / np.sqrt(np.vecdot(chunk, chunk)).clip(min=1e-30)
    return cosines


def _widened(vectors: np.ndarray) -> np.ndarray:
    """A float32 copy. numpy converts float16 ten times more slowly."""
    return torch.from_numpy(vectors).to(torch.float32, copy=True).numpy()
