"""Examples from cache entries. Every entry is read and checked once here, before any training."""

import logging
import time
from collections.abc import Mapping
from functools import partial

import numpy as np

from cache.entry import Arrays
from cache.store import DamagedEntry, FeatureSet
from data_manifests import InputError, Row
from heads.data.examples import Example, join_by_time, span_means
from heads.data.inputs import Inputs
from heads.data.streams import FrameDraw, Reader, Stream, same_frames
from heads.tasks import Task
from pipeline.extractors import Flow
from pipeline.frame_reading import read_frames
from pipeline.stages import restore_stage

log = logging.getLogger("groupact")
NOTE_EVERY_SECONDS = 15


def load_examples(inputs: Inputs, features: Mapping[str, FeatureSet], task: Task) -> list[Example]:
    """Every damaged entry is named and set aside, and then counts as missing."""
    examples, noted = {}, time.monotonic()
    for done, row in enumerate(inputs.rows, 1):
        try:
            examples[row.id] = _example(inputs, features, task, row)
        except DamagedEntry as error:
            log.warning(str(error))
        if time.monotonic() - noted > NOTE_EVERY_SECONDS:
            log.info(f"Reading and checking the features: {done:,} of {len(inputs.rows):,} videos")
            noted = time.monotonic()
    if len(examples) < len(inputs.rows):
        inputs.gather(features)
    return [examples.get(row.id) or _example(inputs, features, task, row) for row in inputs.rows]


def _example(inputs: Inputs, features: Mapping[str, FeatureSet], task: Task, row: Row) -> Example:
    needs, truth = inputs.needs, getattr(row, task.column)
    entries = {
        name: inputs.view.read(features[name], row.id, [*role.arrays, "times"])
        for name, role in needs.roles.items()
        if row.split == "train" or not role.training_only
    }
    held = span_means(entries["backbone"], needs.spans) if needs.spans else join_by_time(entries, needs.max_rows)
    stream = _stream(inputs, features, entries, needs.draw, row) if needs.draw else None
    return Example(row.id, row.split or "", row.category, task.encode(truth), held, truth, row.group, stream)


def _stream(
    inputs: Inputs, features: Mapping[str, FeatureSet], entries: Mapping[str, Arrays], draw: FrameDraw, row: Row
) -> Stream:
    view, backbone, times = inputs.view, features["backbone"], entries["backbone"]["times"]

    def cached(role: str, array: str, own_rows: np.ndarray) -> Reader:
        return lambda rows: view.read(features[role], row.id, [array], own_rows[rows])[array]

    frames = cached("backbone", "maps", np.arange(len(times)))
    if draw.from_video:
        frames = partial(read_frames, view, row, restore_stage(backbone).extractor)
    if "flow" not in entries:
        return Stream(len(times), draw, frames)
    flow, flow_rows = features["flow"], same_frames(times, entries["flow"]["times"])
    if flow_rows is None:
        frames_held = backbone.options.get("frames", "all")
        name, matching = f"flow-{frames_held}", Flow.configure(flow.options | {"frames": frames_held})
        raise InputError(
            f"{backbone.handle} and {flow.handle} were taken at different frames ({len(times)} and "
            f"{len(entries['flow']['times'])} of {row.id}), and flow can only guide the map of its own frame. "
            f"Make flow at the maps' frames, and add --flow {name}:\n  {view.command(matching.command(name))}"
        )
    return Stream(len(times), draw, frames, cached("flow", "magnitude", flow_rows))
