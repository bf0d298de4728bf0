"""From an array made elsewhere to an entry's arrays. Its number of axes says what it is."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from cache.arrays import Arrays
from data_manifests import InputError
from pipeline.extractors.boxes import SLOTS
from pipeline.sampling import nearest_steps

PERSON = "person"
LARGEST = 1e15


def numbers(value: Any) -> np.ndarray:
    """float16 stays as it is. All else becomes float32, since another maker's range is unknown."""
    if hasattr(value, "detach"):  # a tensor
        value = (value.detach() if str(value.dtype) == "torch.float16" else value.detach().float()).numpy()
    try:
        array = np.asarray(value)
    except ValueError:
        raise InputError("its rows differ in length") from None
    if array.dtype.kind not in "fiub" or not array.ndim:
        raise InputError(f"it holds {type(value).__name__} data, not an array of numbers")
    with np.errstate(over="ignore"):
        array = array if array.dtype == np.float16 else array.astype(np.float32)
    if not np.isfinite(array).all():
        raise InputError("it holds NaN or infinite values")
    if float(max(array.max(initial=0), -array.min(initial=0))) > LARGEST:
        raise InputError(f"it holds values beyond {LARGEST:g}, whose squares would not be finite")
    return array


def main_array(value: Any, channels_first: bool, of_actors: bool) -> Arrays:
    array = numbers(value)
    shape = array.shape
    if array.ndim == (4 if of_actors else 3) and len(array) == 1:  # saved as a batch of one
        array = array[0]
    if channels_first and array.ndim > 1:
        array = array.swapaxes(0, 1) if array.ndim > 3 else np.moveaxis(array, 0, -1)
    if not array.size or (array.ndim == 3) != of_actors or array.ndim > 5:
        expected = (
            "(rows, actors, width)" if of_actors else "(rows, width) or maps; (rows, actors, width) needs --boxes"
        )
        raise InputError(f"its shape is {shape}; expected {expected}")
    if array.ndim > 3:  # a video network's maps also have a few steps of time
        return {"maps": array if array.ndim == 4 else array.mean(axis=2, dtype=np.float32).astype(array.dtype)}
    return {"features": np.atleast_2d(array)}


def detections(by_frame: Mapping[Any, Any], fps: float) -> Arrays:
    """LOGO's form: for each frame number, `boxes` as centre x, y, width and height in 0..1, and `box_label`."""
    try:
        frames = dict(sorted((int(number), each) for number, each in by_frame.items()))
        people = [
            numbers(each["boxes"]).reshape(-1, 4)[np.array([name == PERSON for name in each["box_label"]], bool)]
            for each in frames.values()
        ]
    except (KeyError, ValueError, TypeError, IndexError):
        raise InputError("expected an array, or `boxes` and a `box_label` for each, by frame number") from None
    if not people or max(each.max(initial=0) for each in people) > 1.5:
        raise InputError("its boxes are not centres and sizes in 0..1")
    people = [each[:SLOTS] for each in people]
    valid = np.arange(SLOTS) < np.array([len(each) for each in people])[:, None]
    boxes = np.zeros((*valid.shape, 4), np.float32)
    found = np.concatenate(people)
    boxes[valid] = np.hstack([found[:, :2] - found[:, 2:] / 2, found[:, :2] + found[:, 2:] / 2]).clip(0, 1)
    times = np.add.outer(list(frames), [0, 1]) / fps
    return {"boxes": boxes, "scores": valid.astype(np.float16), "valid": valid, "times": times}


def with_boxes(actors: Arrays, found: Arrays) -> Arrays:
    """Each row of actors gets the first boxes of the nearest frame. Slots past those are padding, and masked."""
    rows = nearest_steps(found["times"], actors["times"].mean(axis=1))
    slots = actors["features"].shape[1]
    missing = max(0, slots - found["valid"].shape[1])
    boxes = np.pad(found["boxes"][rows, :slots], [(0, 0), (0, missing), (0, 0)])
    valid = np.pad(found["valid"][rows, :slots], [(0, 0), (0, missing)])
    return {"features": actors["features"], "boxes": boxes, "valid": valid, "times": actors["times"]}
