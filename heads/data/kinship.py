"""Which rows show the same footage: parts of one file, copies of it, or rows with the same features."""

import itertools
import math
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from cache.identity.fingerprints import Fingerprints, file_key
from cache.recipe import Footage, Source, key_of
from data_manifests import Row
from heads.data.twins import find_twins
from heads.data.used_rows import UsedRow
from pipeline.copies.placing import place_copies

SAME_STRETCH = 0.9  # of the union of two stretches, that both must cover


def named_part_of(row: Row) -> Source | None:
    """Without the video, its path still says which rows cut one file."""
    return Source(key_of(["path", row.video]), row.start, row.end) if row.video else None


@dataclass
class Kinship:
    """Gives a source the other names that its footage has. Two sources share footage if any of their names overlap."""

    _aliases: dict[str, list[Source]] = field(default_factory=lambda: defaultdict(list))  # by source key
    _fingerprinted: set[str] = field(default_factory=set)  # source keys

    @classmethod
    def of(cls, sources: Iterable[Source], stores: Sequence[Fingerprints]) -> "Kinship":
        """With the copies that the fingerprints in these stores reveal."""
        kinship = cls()
        by_key = {source.key: source for source in sources}
        placed = place_copies({file_key(source) for source in by_key.values()}, stores)
        for key, source in by_key.items():
            if file_key(source) in placed.fingerprinted:
                kinship._fingerprinted.add(key)
            if stretch := placed.stretch_of(source):
                kinship.add_alias(source, stretch)
        return kinship

    def add_alias(self, source: Source, alias: Source | None) -> None:
        if alias:
            self._aliases[source.key].append(alias)

    def add_twins(self, sketches: Sequence[tuple[Source, np.ndarray]], are_imported: bool) -> bool:
        """Relates sources whose features are the same, or nearly. Returns whether any were not related before.

        Where both have fingerprints, those know better: two clips of an empty hall have like features too.
        """
        if not are_imported and all(source.key in self._fingerprinted for source, _ in sketches):
            return False
        is_news = False
        for first, second, are_identical in find_twins(np.stack([sketch for _, sketch in sketches])):
            a = sketches[first][0]
            b = sketches[second][0]
            have_fingerprints = {a.key, b.key} <= self._fingerprinted
            if a == b or (have_fingerprints and not (are_identical and are_imported)):
                continue
            is_news = True
            for source in (a, b):
                self.add_alias(source, Source(f"twin of {a.key}"))
        return is_news

    def names_of(self, source: Source) -> list[Source]:
        return [source, *self._aliases.get(source.key, [])]

    def overlaps(self, sources: Iterable[Source], others: Iterable[Source]) -> dict[Source, Source]:
        """Each of `sources` that shares footage with one of `others`, with that one."""
        owner_of = {name: other for other in others for name in self.names_of(other)}
        footage = Footage(owner_of)
        found: dict[Source, Source] = {}
        for source in sources:
            for name in self.names_of(source):
                if shared := footage.overlapping(name):
                    found.setdefault(source, owner_of[shared])
        return found

    def units(self, rows: Sequence[Row | UsedRow], sources: Mapping[str, Source]) -> dict[str, str]:
        """For each id, the first id of all that are related to it: by group, by file or as copies, at any remove."""
        from scipy.cluster.hierarchy import DisjointSet  # slow to import, and prediction does without

        linked = DisjointSet(row.id for row in rows)
        first_with: dict[tuple[str, str], str] = {}
        for row in rows:
            ties = [("footage", name.footage) for name in self.names_of(sources[row.id])]
            if row.group:
                ties.append(("group", row.group))
            for tie in ties:
                linked.merge(row.id, first_with.setdefault(tie, row.id))
        return {id: first for unit in linked.subsets() for first in [min(unit)] for id in unit}

    def repeats(self, rows: Sequence[Row], sources: Mapping[str, Source]) -> list[tuple[Row, Row]]:
        """Pairs of rows that show the same stretch of footage."""
        pairs = {}
        for stretches in self._by_footage(rows, sources):
            for (extent, row), (next_extent, next_row) in itertools.pairwise(stretches):
                if row is not next_row and _are_one_stretch(extent, next_extent):
                    pairs[frozenset([row.id, next_row.id])] = row, next_row
        return list(pairs.values())

    def copies(self, rows: Sequence[Row], sources: Mapping[str, Source]) -> list[tuple[Row, Row]]:
        """Pairs of rows that show the same stretch, or whose different files share some footage."""
        pairs = {frozenset([a.id, b.id]): (a, b) for a, b in self.repeats(rows, sources)}
        for stretches in self._by_footage(rows, sources):
            longest = stretches[0]
            for (start, end), row in stretches[1:]:
                (_, until), other = longest
                if start < until and sources[row.id].footage != sources[other.id].footage:
                    pairs.setdefault(frozenset([other.id, row.id]), (other, row))
                if end > until:
                    longest = (start, end), row
        return list(pairs.values())

    def _by_footage(
        self, rows: Sequence[Row], sources: Mapping[str, Source]
    ) -> list[list[tuple[tuple[float, float], Row]]]:
        """For each footage, the stretches that rows show of it, in order."""
        by_footage = defaultdict(list)
        for row in rows:
            for name in self.names_of(sources[row.id]):
                by_footage[name.footage].append((name.extent, row))
        return [sorted(stretches, key=lambda each: each[0]) for stretches in by_footage.values()]


def _are_one_stretch(a: tuple[float, float], b: tuple[float, float]) -> bool:
    union = max(a[1], b[1]) - min(a[0], b[0])
    if math.isinf(union):
        return a == b
    return min(a[1], b[1]) - max(a[0], b[0]) >= SAME_STRETCH * union
