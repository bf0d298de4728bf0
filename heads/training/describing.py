"""From a request and its data to the description of each run."""

from collections.abc import Sequence
from dataclasses import asdict, replace
from importlib.metadata import version

import numpy as np

from cache.recipe import key_of
from cache.stretches import StretchView
from data_manifests import Row
from heads.data.inputs import imports_of
from heads.data.kinship import named_part_of
from heads.data.loading import widths_of, widths_of_sets
from heads.data.used_rows import UsedRow
from heads.runs.description import Description, Location
from heads.runs.folder import WEIGHTS
from heads.training.data_set import DataSet
from heads.training.request import Request
from pipeline.extractors.code_keys import code_key

LIBRARIES = ("groupact", "torch", "numpy", "scipy")


def describe(request: Request, data: DataSet, seed: int, fold: int | None) -> Description:
    view = request.view
    choices = request.choices
    head_type = request.choices.head_type
    settings = choices.settings(data.features)
    rows = data.parts[fold - 1 if fold else 0]
    used = [_used(request, data, row) for row in rows]
    task = head_type.task_type([row for row in used if row.split == "train"], settings)
    first = data.loaded[rows[0].id].example
    return Description(
        head=request.head,
        network=choices.head,
        options=asdict(settings),
        preset=choices.preset,
        departures=choices.departures(data.features),
        seed=seed,
        fold=fold,
        task=task.column,
        target=request.target or task.column,
        features=data.features,
        guide_run=view.cache.digests.of_weights(request.guide_run / WEIGHTS) if request.guide_run else None,
        rows=used,
        command=request.command(data.features),
        manifest=Location.of(view.manifest.path),
        cache=Location.of(view.cache.root),
        versions={name: version(name) for name in LIBRARIES},
        widths=widths_of(each.example for each in data.loaded.values()) | widths_of_sets(first),
        typical_seconds=_typical_seconds(data, rows),
        adapts_to=head_type.adapts_to(settings),
        keeps_outliers=request.keep_outliers,
        code=code_key(head_type) if head_type.is_plugin() else None,
        **task.described(),
    )


def _used(request: Request, data: DataSet, row: Row) -> UsedRow:
    task = request.choices.head_type.task_type
    truth = data.truths[row.id]
    return replace(
        UsedRow.of(row, task.remembered(truth), data.sources[row.id]),
        truth_key=key_of(repr([truth, data.loaded[row.id].example.extra_target]), length=12),
        imports=imports_of(request.view, data.features, row.id),
        named_part=named_part_of(row) if data.features["backbone"].imported else None,
        stretch_of=request.view.whole_ids.get(row.id) if isinstance(request.view, StretchView) else None,
    )


def _typical_seconds(data: DataSet, rows: Sequence[Row]) -> float:
    """The training videos' median length. Rows lie evenly, so the last is as far from the end as the first is in."""
    lengths = [
        data.loaded[row.id].arrays["times"][[0, -1]].sum() / 2 - 2 * row.start for row in rows if row.split == "train"
    ]
    return round(max(0.0, float(np.median(lengths))), 2)
