"""Examples from cache entries. Every entry is read and checked once here, before any training."""

import logging
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from cache.entry import Arrays
from cache.store import DamagedEntry, FeatureSet
from data_manifests import InputError, Row
from heads.data.examples import Example, side_by_side
from heads.data.inputs import Inputs
from heads.data.roles import backbone_roles
from heads.data.streams import FrameDraw, FrameStream, Reader, same_frames
from heads.tasks import Loaded, Task
from pipeline.extractors import Flow
from pipeline.frame_reading import read_frames
from pipeline.stages import restore_stage

log = logging.getLogger("groupact")
NOTE_EVERY_SECONDS = 15


@dataclass(frozen=True)
class Loader:
    inputs: Inputs
    features: Mapping[str, FeatureSet]
    task: Task
    truths: Mapping[str, Any]  # by id; none in prediction
    guide: Callable[[Arrays], Arrays] | None = None  # turns the `guide` role's entry into that input

    def load(self) -> list[Example]:
        """Every damaged entry is named and set aside, and then counts as missing."""
        rows, examples, noted = self.inputs.rows, {}, time.monotonic()
        for done, row in enumerate(rows, 1):
            try:
                examples[row.id] = self._examples(row)
            except DamagedEntry as error:
                log.warning(str(error))
            if time.monotonic() - noted > NOTE_EVERY_SECONDS:
                log.info(f"Reading and checking the features: {done:,} of {len(rows):,} videos")
                noted = time.monotonic()
        if len(examples) < len(rows):
            self.inputs.gather(self.features)
        return [example for row in rows for example in examples.get(row.id) or self._examples(row)]

    def _examples(self, row: Row) -> list[Example]:
        view, needs, training = self.inputs.view, self.inputs.needs, row.split == "train"
        entries = {
            role: view.read(features, row.id, [*needs.roles[role].arrays, "times"])
            for role, features in self.features.items()
            if training or not needs.roles[role].training_only
        }
        self._require_clocks(entries)
        entries["backbone"] = side_by_side([entries.pop(role) for role in backbone_roles(entries)])
        if self.guide:
            entries["guide"] = self.guide(entries["guide"])
        stream = _stream(self.inputs, self.features, entries, needs.draw, row) if needs.draw else None
        extra = needs.extra_target(view.manifest, row) if needs.extra_target and training else None
        held, truth, times = needs.hold(entries), self.truths.get(row.id), entries["backbone"]["times"]
        plain = Example(row.id, row.split or "", row.category, 0, held, truth, row.group, stream, times, extra)
        return self.task.examples(plain, Loaded(view, row, self.features["backbone"], entries["backbone"]))

    def _require_clocks(self, entries: Mapping[str, Arrays]) -> None:
        joined = [role for role in entries if not self.inputs.needs.roles[role].if_absent]
        for role in joined if len(joined) > 1 or self.task.needs_clock else ():
            if not entries[role]["times"].any():
                features = self.features[role]
                raise InputError(
                    f"{features.name} was imported without a clock, so its rows cannot be matched with segments or "
                    f"other features. Import it again with --fps R (rows a second) or --spread:\n"
                    f"  {self.inputs.view.command(features.command)} --fps R"
                )


def widths_of(examples: Sequence[Example], expected: Mapping[str, int] | None = None) -> dict[str, int]:
    """The last axis of each held input, which imports can get wrong."""
    widths = dict(expected or {})
    for example in examples:
        for name, array in example.inputs.items():
            if array.dtype.kind == "f" and widths.setdefault(name, array.shape[-1]) != array.shape[-1]:
                raise InputError(
                    f"The features of {example.id} are {array.shape[-1]} wide, but "
                    f"{'the run has' if expected else 'other videos have'} {widths[name]}. Import them again."
                )
    return widths


def _stream(
    inputs: Inputs, features: Mapping[str, FeatureSet], entries: Mapping[str, Arrays], draw: FrameDraw, row: Row
) -> FrameStream:
    view, backbone, times = inputs.view, features["backbone"], entries["backbone"]["times"]

    def cached(role: str, array: str, own_rows: np.ndarray) -> Reader:
        return lambda rows: view.read(features[role], row.id, [array], own_rows[rows])[array]

    frames = cached("backbone", "maps", np.arange(len(times)))
    if draw.from_video:
        frames = partial(read_frames, view, row, restore_stage(backbone).extractor)
    if "flow" not in entries:
        return FrameStream(len(times), draw, frames)
    flow, flow_rows = features["flow"], same_frames(times, entries["flow"]["times"])
    if flow_rows is None:
        frames_held = backbone.options.get("frames", "all")
        name, matching = f"flow-{frames_held}", Flow.configure(flow.options | {"frames": frames_held})
        raise InputError(
            f"{backbone.handle} and {flow.handle} were taken at different frames ({len(times)} and "
            f"{len(entries['flow']['times'])} of {row.id}), and flow can only guide the map of its own frame. "
            f"Make flow at the maps' frames, and add --flow {name}:\n  {view.command(matching.command(name))}"
        )
    return FrameStream(len(times), draw, frames, cached("flow", "magnitude", flow_rows))
