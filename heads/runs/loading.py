"""From cache entries to what a head keeps in memory. Every entry is read and checked here, before any training."""

import logging
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np

from cache.arrays import Arrays
from cache.store import DamagedEntry, FeatureSet
from data_manifests import InputError, Row
from data_manifests.progress import with_progress
from heads.data.examples import Example
from heads.data.inputs import Inputs
from heads.data.joining import joined_backbone, set_widths
from heads.data.loading import SMALL_ARRAYS, LoadedRow, change_over_time, frame_stream, read_entries
from heads.models import head_named
from heads.models.base import Head

log = logging.getLogger("groupact")
RESERVED = ("mean", "rows")  # the baseline, and the checks for copies and unfamiliar footage, read these


class Guide(Protocol):
    def embed(self, arrays: Arrays) -> Arrays: ...


@dataclass(frozen=True)
class RowLoader:
    head_type: type[Head]
    settings: Any
    inputs: Inputs
    features: Mapping[str, FeatureSet]  # by role
    guide: Guide | None

    def load(self) -> dict[str, LoadedRow]:
        """By id. Every damaged entry is named and set aside, and then counts as missing."""
        rows = self.inputs.rows
        loaded = {}
        for row in with_progress(rows, "Reading and checking the features"):
            try:
                loaded[row.id] = self._loaded(row)
            except DamagedEntry as error:
                log.warning(str(error))
        if len(loaded) < len(rows):
            self.inputs.gather(self.features)
        return {row.id: loaded.get(row.id) or self._loaded(row) for row in rows}

    def _loaded(self, row: Row) -> LoadedRow:
        view = self.inputs.view
        task = self.head_type.task_type
        entries = read_entries(self.inputs, self.features, row, task.needs_clock)
        for role in entries:
            if self.guide and self.inputs.needs.roles[role].guide_run:
                entries[role] = self.guide.embed(entries[role])

        held = self.head_type.hold(self.settings, entries)
        baseline = head_named(task.baseline)
        if baseline is not self.head_type:
            for_baseline = baseline.hold(baseline.settings_type(), entries)
            _refuse_reserved_names(held, for_baseline)
            held = for_baseline | held
        example = Example(
            id=row.id,
            split="",
            category=row.category,
            target=0,
            inputs=held,
            group=row.group,
            stream=frame_stream(self.inputs, self.features, entries, row),
            times=entries["backbone"]["times"],
            extra_target=self.head_type.extra_target(view.manifest, row) if row.split == "train" else None,
            set_widths=set_widths(entries),
            change=change_over_time(joined_backbone(entries)),
        )
        small = {name: array for name, array in entries["backbone"].items() if name in SMALL_ARRAYS}
        return LoadedRow(example, view, row, self.features["backbone"], small)


def _refuse_reserved_names(held: Arrays, for_baseline: Arrays) -> None:
    for name in RESERVED:
        if name in held and name in for_baseline and not np.array_equal(held[name], for_baseline[name]):
            raise InputError(f"This head's `hold` gives its own {name!r}, which is the baseline's. Use another name.")
