"""Boxes, and the camera's moves. A move is a 3x3 matrix that takes a fixed thing's place in one frame to the next."""

import numpy as np


def centres(boxes: np.ndarray) -> np.ndarray:
    return (boxes[..., :2] + boxes[..., 2:]) / 2


def feet(boxes: np.ndarray) -> np.ndarray:
    return np.stack([centres(boxes)[..., 0], boxes[..., 3]], axis=-1)


def heights(boxes: np.ndarray) -> np.ndarray:
    return np.maximum(boxes[..., 3] - boxes[..., 1], 1e-3)


def areas(boxes: np.ndarray) -> np.ndarray:
    return (boxes[..., 2:] - boxes[..., :2]).clip(min=1e-4).prod(axis=-1)


def shared_areas(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """(n, 4) and (m, 4) to (n, m)."""
    starts = np.maximum(first[:, None, :2], second[None, :, :2])
    ends = np.minimum(first[:, None, 2:], second[None, :, 2:])
    return (ends - starts).clip(min=0).prod(axis=-1)


def overlaps(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Intersection over union, (n, m)."""
    shared = shared_areas(first, second)
    return shared / (areas(first)[:, None] + areas(second) - shared)


def distances(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Between (n, 2) and (m, 2) points."""
    return np.linalg.norm(first[:, None] - second[None], axis=-1)


def moved(points: np.ndarray, move: np.ndarray) -> np.ndarray:
    """(..., 2) points or (..., 4) boxes, under one move or one for each of the first axis."""
    pairs = points.reshape(*points.shape[:-1], points.shape[-1] // 2, 2)
    turned = pairs @ np.swapaxes(move[..., :2, :2], -1, -2) + move[..., None, :2, 2]
    return turned.reshape(points.shape)


def picture_scale(aspect: float) -> np.ndarray:
    """What turns a box in 0..1 into picture heights."""
    return np.array([aspect, 1, aspect, 1])
