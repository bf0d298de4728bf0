from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any, Literal, Self

import numpy as np

from cache.arrays import Arrays, StoredEntry
from data_manifests.options import option
from pipeline.extractors.base import EntryExtractor, Upstream
from pipeline.extractors.boxes import Boxes, KeyFrameExtractor, RegionExtractor
from pipeline.extractors.tracklets import MOST_PEOPLE, Tracklets
from pipeline.people.regions import parse_region
from pipeline.people.verdicts import people_kept_and_left_out
from pipeline.sampling import KeyFrames, Sampling

EVERY = 0.5  # seconds between the detector's frames


@dataclass(frozen=True)
class PeopleExtractor(RegionExtractor):
    """The options that decide who is in the tracks. A stage that reads tracks passes them on."""

    boxes: str = option("boxes", "NAME or NAME@KEY of the boxes to use.")
    people: Literal["players", "all"] = option("players", "players leaves out spectators and passers-by.")

    def beside(self, names: Mapping[str, str], given: Collection[str]) -> Self:
        extractor = super().beside(names, given)
        if Boxes.kind in names and "boxes" not in given:
            return replace(extractor, boxes=f"{names[Boxes.kind]}@")  # these very boxes, whatever their key frames
        return extractor

    def tracks_upstream(self, placement: dict[str, Any], any_boxes: bool = False) -> Upstream:
        """Tracks that the user made will do, unless this stage's own options ask for others."""
        passed_on: dict[str, Any] = {"region": self.region, "boxes": self.boxes, "people": self.people}
        passed_on = {name: value for name, value in passed_on.items() if value}
        asked = {name: value for name, value in passed_on.items() if value != Boxes.kind}
        tracks = Tracks(precision=self.precision, any_boxes=any_boxes, **placement, **passed_on)
        return Upstream("tracks", tracks, Tracks.kind, placement, asked)


@dataclass(frozen=True)
class Tracks(PeopleExtractor, KeyFrameExtractor, EntryExtractor):
    """The group's people, each with a number that lasts, a dozen times a second. Finds the boxes too."""

    kind = "tracks"
    presets = {}  # noqa: RUF012

    every: float | None = option(None, f"Seconds between the detector's frames. [default: {EVERY}]", least=0.001)
    any_boxes: bool = option(False, "Use the boxes that you made, however far apart their key frames are.")
    tracklets: str = option("tracklets", "NAME or NAME@KEY of the tracklets to use.")

    def sampling(self) -> Sampling:
        """Only to tell whether these tracks serve another stage."""
        return super().sampling() if self.asked_placement or self.any_boxes else KeyFrames(EVERY)

    def upstreams(self) -> list[Upstream]:
        placement = self.asked_placement
        if not placement and not self.any_boxes and self.boxes == Boxes.kind:
            placement = {"every": EVERY}
        tracklets = Tracklets(precision=self.precision, boxes=self.boxes, **placement)
        return [Upstream("tracklets", tracklets, Tracklets.kind, takes_the_users=False)]

    def settings(self) -> dict[str, Any]:
        return {"region": parse_region(self.region), "people": self.people}

    def transform(self, entries: Mapping[str, StoredEntry]) -> Iterator[Arrays]:
        from pipeline.people.tracking import tracks_of

        return tracks_of(entries["tracklets"], parse_region(self.region), self.people == "players", MOST_PEOPLE)

    def counts(self, arrays: Arrays) -> np.ndarray:
        return arrays["verdicts"][arrays["is_key_frame"]]

    def summary(self, counts: np.ndarray) -> str:
        return people_kept_and_left_out(counts)
