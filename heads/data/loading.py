"""One manifest row's cache entries, by role, read and checked."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import partial

import numpy as np
import torch

from cache.arrays import Arrays
from cache.store import FeatureSet
from cache.view import CacheView
from data_manifests import InputError, Row
from heads.data.examples import Example
from heads.data.inputs import Inputs
from heads.data.joining import averaged_onto
from heads.data.roles import backbone_roles, flag_for
from heads.data.streams import FrameStream, Reader, same_frames
from pipeline.stages import restore_stage
from pipeline.video.reading import read_frames

SMALL_ARRAYS = ("times", "frame")


@dataclass(frozen=True)
class LoadedRow:
    """All that a task needs to make a row's examples, in whichever split."""

    example: Example  # without a split or a target
    view: CacheView
    row: Row
    features: FeatureSet  # the backbone's
    arrays: Arrays  # those of its entry that are in SMALL_ARRAYS


def read_entries(inputs: Inputs, features: Mapping[str, FeatureSet], row: Row, needs_clock: bool) -> dict[str, Arrays]:
    """Maps also get `features`: each map's mean."""
    entries = {}
    for role, each in features.items():
        kind = inputs.needs.roles[role]
        if row.split == "train" or not kind.training_only:
            entries[role] = _with_means(inputs.view.read(each, row.id, [*kind.arrays, "times"]))
    joined = [role for role in entries if not inputs.needs.roles[role].if_absent]
    if len(joined) > 1 or needs_clock:
        for role in joined:
            _require_clock(inputs.view, features[role], entries[role])
    for role in backbone_roles(entries)[1:]:
        if inputs.needs.averages_denser_sets and len(entries[role]["times"]) > len(entries["backbone"]["times"]):
            entries[role] = averaged_onto(entries[role], entries["backbone"]["times"])
    return entries


def frame_stream(
    inputs: Inputs, features: Mapping[str, FeatureSet], entries: Mapping[str, Arrays], row: Row
) -> FrameStream | None:
    """None unless the head streams frames. Other streamed inputs are read at the backbone's frames."""
    if not (draw := inputs.needs.draw):
        return None
    times = entries["backbone"]["times"]
    readers: dict[str, Reader] = {}
    for role in entries:
        if array := inputs.needs.roles[role].streamed:
            steps = same_frames(times, entries[role]["times"])
            if steps is None:
                raise _other_frames(inputs, features, entries, role, row)
            readers[role] = partial(_read_steps, inputs.view, features[role], row.id, array, steps)
    frames = readers.pop("backbone")
    if draw.from_video:
        frames = partial(read_frames, inputs.view, row, restore_stage(features["backbone"]).extractor)
    return FrameStream(len(times), draw, frames, readers)


def change_over_time(backbone: Arrays) -> float | None:
    """The features' spread over time, as a share of their size."""
    if "features" not in backbone or len(backbone["features"]) < 2:
        return None
    steps = backbone["features"].astype(np.float32)
    return float(np.linalg.norm(steps - steps.mean(axis=0)) / max(float(np.linalg.norm(steps)), 1e-30))


def widths_of_sets(example: Example) -> dict[str, int]:
    """Of each feature set of the backbone, under the names by which the kernel heads look for them."""
    return {f"set {number}": width for number, width in enumerate(example.set_widths, 1)}


def widths_of(examples: Iterable[Example], expected: Mapping[str, int] | None = None) -> dict[str, int]:
    """The last axis of each held input, which imports can get wrong."""
    widths = dict(expected or {})
    for example in examples:
        for name, array in example.inputs.items():
            if array.dtype.kind == "f" and widths.setdefault(name, array.shape[-1]) != array.shape[-1]:
                raise InputError(
                    f"The features of {example.id} are {array.shape[-1]} wide ({name}), but "
                    f"{'the run has' if expected else 'other videos have'} {widths[name]}. Import them again; "
                    "or, in a head of your own, hold a number for each time step as (steps, 1)."
                )
    return widths


def _with_means(arrays: Arrays) -> Arrays:
    if "maps" not in arrays:
        return arrays
    means = torch.stack([frame.float().mean((1, 2)) for frame in torch.from_numpy(arrays["maps"])])
    return arrays | {"features": means.numpy()}


def _require_clock(view: CacheView, features: FeatureSet, arrays: Arrays) -> None:
    if not arrays["times"].any():
        raise InputError(
            f"{features.name} was imported without a clock, so its rows cannot be matched with segments or "
            f"other features. Import it again with --fps R (rows a second) or --spread:\n"
            f"  {view.command(features.command)} --fps R"
        )


def _read_steps(
    view: CacheView, features: FeatureSet, id: str, array: str, own_steps: np.ndarray, picked: np.ndarray
) -> np.ndarray:
    """`own_steps` has this input's step for each of the backbone's, of which some are `picked`."""
    return view.read(features, id, [array], own_steps[picked])[array]


def _other_frames(
    inputs: Inputs, features: Mapping[str, FeatureSet], entries: Mapping[str, Arrays], role: str, row: Row
) -> InputError:
    backbone = features["backbone"]
    problem = (
        f"{backbone.handle} and {features[role].handle} were taken at different frames "
        f"({len(entries['backbone']['times'])} and {len(entries[role]['times'])} of {row.id}), "
        "but this head reads them frame for frame."
    )
    maker = inputs.needs.roles[role].maker(role, None, {name: each.options for name, each in features.items()})
    if not maker:
        return InputError(problem)
    name = f"{role}-{backbone.options.get('frames', 'all')}"
    command = inputs.view.command(maker.command(name))
    return InputError(f"{problem} Make {role} at the backbone's frames, and add {flag_for(role)}{name}:\n  {command}")
