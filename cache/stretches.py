"""Stretches of long recordings as rows of their own, served from the entries of the whole."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import TypeVar

import numpy as np

from cache.arrays import Arrays, StepChoice
from cache.identity.sources import Sources
from cache.recipe import Source
from cache.store import FeatureSet
from cache.view import CacheView
from data_manifests import InputError, Row

T = TypeVar("T")


class StretchView(CacheView):
    """For reading only: whatever is missing must be extracted through the view of the whole rows."""

    def __init__(self, whole: CacheView, rows: Sequence[Row], whole_ids: Mapping[str, str], like: FeatureSet) -> None:
        """`whole_ids` gives, for those of `rows` that are stretches, the id of the row that they are cut from."""
        self.whole = whole
        self.whole_ids = whole_ids
        self.cache = whole.cache
        self.imports = whole.imports
        self.manifest = replace(whole.manifest, rows=list(rows))
        self._rows = {row.id: row for row in rows}
        self._shared: dict[str, dict[str, Source]] = {}  # by recipe key
        known = self._inherited(whole.sources_of(like) | whole.sources.known)
        for id in whole_ids:
            known[id] = replace(known[id], start=self._rows[id].start, end=self._rows[id].end)
        stamps, absent = self._inherited(whole.sources.stamps), self._inherited(whole.sources.absent)
        self.sources = Sources(replace(self.manifest, is_file=False), known, stamps, absent)

    def _inherited(self, by_id: Mapping[str, T]) -> dict[str, T]:
        return {id: by_id[own] for id in self._rows if (own := self.whole_ids.get(id, id)) in by_id}

    def sources_of(self, features: FeatureSet) -> dict[str, Source]:
        if (key := features.recipe.key) not in self._shared:
            self._shared[key] = self._inherited(self.whole.sources_of(features))
        return self._shared[key]

    def as_made(self, features: FeatureSet) -> FeatureSet:
        return self.whole.as_made(features)

    def read(
        self, features: FeatureSet, id: str, names: Iterable[str] | None = None, rows: StepChoice = slice(None)
    ) -> Arrays:
        """The steps whose centres lie in the stretch."""
        if id not in self.whole_ids:
            return super().read(features, id, names, rows)
        row = self._rows[id]
        centres = super().read(features, id, ["times"])["times"].mean(axis=1)
        first, stop = np.searchsorted(centres, [row.start, row.end or np.inf])
        if first == stop:
            raise InputError(
                f"{features.name} has no row between {row.start:g} and {row.end:g} s. Extract denser ones."
            )
        arrays = super().read(features, id, names, slice(first, stop))
        if "times" in arrays:
            arrays["times"] = arrays["times"].clip(row.start, row.end)
        return {name: array[rows] for name, array in arrays.items()}
