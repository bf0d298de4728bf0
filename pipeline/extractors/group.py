from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from cache.arrays import Arrays, StoredEntry
from data_manifests.options import option, with_default
from pipeline.extractors.base import EntryExtractor, Upstream
from pipeline.extractors.tracks import PeopleExtractor, Tracks


@dataclass(frozen=True)
class Group(PeopleExtractor, EntryExtractor):
    """Measures of the group's shape, travel and timing, four times a second. Makes the tracks too."""

    kind = "group"

    every: float | None = with_default(Tracks, "every", None)
    people: str | None = option(None, "players or all. [default: as in your tracks, or players]")  # type: ignore[assignment]
    tracks: str = option("tracks", "NAME or NAME@KEY of the tracks to use.")

    def upstreams(self) -> list[Upstream]:
        return [self.tracks_upstream({"every": self.every} if self.every else {})]

    def settings(self) -> dict[str, Any]:
        return {}

    def transform(self, entries: Mapping[str, StoredEntry]) -> Iterator[Arrays]:
        from pipeline.people.measures import group_measures

        return group_measures(entries["tracks"])
