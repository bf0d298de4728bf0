"""Ways for a head to join a video's inputs by time. Until it does, each role's entry stands apart."""

from collections.abc import Mapping

import numpy as np
import torch
import torch.nn.functional as F

from cache.arrays import Arrays
from heads.data.roles import backbone_roles
from pipeline.sampling import nearest_steps

Entries = Mapping[str, Arrays]  # by role. A backbone `a+b` has the roles `backbone` and `backbone+1`.


def joined_backbone(entries: Entries) -> Arrays:
    """The first feature set's time steps, each followed by the others' nearest in time."""
    first, *others = (entries[role] for role in backbone_roles(entries))
    if not others:
        return first
    centres = first["times"].mean(axis=1)
    nearest = [each["features"][nearest_steps(each["times"], centres)] for each in others]
    return {"features": np.hstack([first["features"], *nearest]), "times": first["times"]}


def averaged_onto(arrays: Arrays, times: np.ndarray) -> Arrays:
    """Each of these steps gets the mean of the features to which it is the nearest; without any, its own nearest."""
    features = arrays["features"][nearest_steps(arrays["times"], times.mean(axis=1))]
    owners = nearest_steps(times, arrays["times"].mean(axis=1))
    steps, firsts, counts = np.unique(owners, return_index=True, return_counts=True)
    features[steps] = np.add.reduceat(arrays["features"], firsts, dtype=np.float32) / counts[:, None]
    return {"features": features, "times": times}


def mean_features(entries: Entries) -> Arrays:
    """`mean` (width,)."""
    return {"mean": joined_backbone(entries)["features"].mean(axis=0, dtype=np.float32)}


def span_means(entries: Entries, spans: int) -> Arrays:
    """`mean`, and `spans` (spans * width,). Where the steps do not divide evenly, two spans share one."""
    steps = torch.from_numpy(joined_backbone(entries)["features"]).float()
    return {
        "mean": steps.mean(0).numpy().copy(),
        "spans": F.adaptive_avg_pool1d(steps.T, spans).T.flatten().numpy().copy(),
    }


def join_by_time(entries: Entries, most_steps: int | None) -> Arrays:
    """The backbone's time steps are the grid, and every other input gives its step that is nearest.

    Gives `clips` (steps, width), averaged down to `most_steps`, and `present` (steps,), all true until padded. For each
    further input `<role>.<array>` (its own steps, ...), and `<role>.row` (steps,): which of those goes with each clip.
    """
    backbone = joined_backbone(entries)
    clips = averaged_down(backbone["features"], most_steps)
    centres = averaged_down(backbone["times"], most_steps).mean(axis=1)
    inputs = {"clips": clips, "present": np.ones(len(clips), bool)}
    for role, arrays in entries.items():
        if role not in backbone_roles(entries):
            used, inputs[f"{role}.row"] = np.unique(nearest_steps(arrays["times"], centres), return_inverse=True)
            own = _without_empty_slots({name: array[used] for name, array in arrays.items()})
            inputs |= {f"{role}.{name}": array for name, array in own.items()}
    return inputs


def _without_empty_slots(arrays: Arrays) -> Arrays:
    """An entry of people has room for more than most videos show."""
    if "valid" not in arrays:
        return arrays
    slots = 1 + np.flatnonzero(arrays["valid"].any(axis=0)).max(initial=0)
    return {name: array if name == "times" else array[:, :slots].copy() for name, array in arrays.items()}


def set_widths(entries: Entries) -> tuple[int, ...]:
    """Of the feature sets that `joined_backbone` puts side by side."""
    return tuple(entries[role]["features"].shape[-1] for role in backbone_roles(entries) if "features" in entries[role])


def averaged_down(steps: np.ndarray, most_steps: int | None) -> np.ndarray:
    if not most_steps or len(steps) <= most_steps:
        return steps
    firsts = np.arange(most_steps) * len(steps) // most_steps
    sums = np.add.reduceat(steps, firsts, dtype=np.promote_types(steps.dtype, np.float32))
    return (sums / np.diff(firsts, append=len(steps))[:, None]).astype(steps.dtype)
