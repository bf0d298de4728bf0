"""Examples from cache entries. Every entry is read and checked once here, before any training."""

import logging
import time
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from functools import partial

import numpy as np

from cache.entry import Arrays
from cache.store import DamagedEntry, FeatureSet
from cache.view import CacheView
from data_manifests import InputError, Row
from heads.data.examples import Example, side_by_side
from heads.data.inputs import Inputs
from heads.data.roles import backbone_roles
from heads.data.streams import FrameDraw, FrameStream, Reader, same_frames
from pipeline.extractors import Flow
from pipeline.frame_reading import read_frames
from pipeline.stages import restore_stage

log = logging.getLogger("groupact")
NOTE_EVERY_SECONDS = 15
SMALL_ARRAYS = ("times", "frame")


@dataclass(frozen=True)
class LoadedRow:
    """All that a task needs to make a row's examples, in whichever split."""

    example: Example  # without a split or a target
    view: CacheView
    row: Row
    features: FeatureSet  # the backbone's
    arrays: Arrays  # the small ones of its entry


@dataclass(frozen=True)
class Loader:
    inputs: Inputs
    features: Mapping[str, FeatureSet]
    needs_clock: bool
    guide: Callable[[Arrays], Arrays] | None = None  # turns the `guide` role's entry into that input

    def load(self) -> dict[str, LoadedRow]:
        """By id. Every damaged entry is named and set aside, and then counts as missing."""
        rows, loaded, noted = self.inputs.rows, {}, time.monotonic()
        for done, row in enumerate(rows, 1):
            try:
                loaded[row.id] = self._loaded(row)
            except DamagedEntry as error:
                log.warning(str(error))
            if time.monotonic() - noted > NOTE_EVERY_SECONDS:
                log.info(f"Reading and checking the features: {done:,} of {len(rows):,} videos")
                noted = time.monotonic()
        if len(loaded) < len(rows):
            self.inputs.gather(self.features)
        return {row.id: loaded.get(row.id) or self._loaded(row) for row in rows}

    def _loaded(self, row: Row) -> LoadedRow:
        view, needs, training = self.inputs.view, self.inputs.needs, row.split == "train"
        entries = {
            role: view.read(features, row.id, [*needs.roles[role].arrays, "times"])
            for role, features in self.features.items()
            if training or not needs.roles[role].training_only
        }
        self._require_clocks(entries)
        entries["backbone"] = backbone = side_by_side([entries.pop(role) for role in backbone_roles(entries)])
        if self.guide:
            entries["guide"] = self.guide(entries["guide"])
        example = Example(
            id=row.id,
            split="",
            category=row.category,
            target=0,
            inputs=needs.hold(entries),
            group=row.group,
            stream=_stream(self.inputs, self.features, entries, needs.draw, row) if needs.draw else None,
            times=backbone["times"],
            extra_target=needs.extra_target(view.manifest, row) if needs.extra_target and training else None,
            change=_change(backbone),
        )
        small = {name: backbone[name] for name in SMALL_ARRAYS if name in backbone}
        return LoadedRow(example, view, row, self.features["backbone"], small)

    def _require_clocks(self, entries: Mapping[str, Arrays]) -> None:
        joined = [role for role in entries if not self.inputs.needs.roles[role].if_absent]
        for role in joined if len(joined) > 1 or self.needs_clock else ():
            if not entries[role]["times"].any():
                features = self.features[role]
                raise InputError(
                    f"{features.name} was imported without a clock, so its rows cannot be matched with segments or "
                    f"other features. Import it again with --fps R (rows a second) or --spread:\n"
                    f"  {self.inputs.view.command(features.command)} --fps R"
                )


def _change(backbone: Arrays) -> float | None:
    """The features' spread over time, as a share of their size."""
    if "features" not in backbone or len(backbone["features"]) < 2:
        return None
    rows = backbone["features"].astype(np.float32)
    return float(np.linalg.norm(rows - rows.mean(axis=0)) / max(float(np.linalg.norm(rows)), 1e-30))


def widths_of(examples: Iterable[Example], expected: Mapping[str, int] | None = None) -> dict[str, int]:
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
