from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, Self

import numpy as np

from cache.arrays import StoredEntry
from data_manifests.options import option
from pipeline.extractors.base import Arrays, Batch, Compute, Extractor, Upstream, half, path_option
from pipeline.extractors.boxes import SLOTS, Boxes, KeyFrameExtractor
from pipeline.extractors.tracks import EVERY, PeopleExtractor
from pipeline.extractors.weights import HubWeights, own_file
from pipeline.people.geometry import heights
from pipeline.people.regions import inside, parse_region
from pipeline.people.verdicts import Verdict, people_found, people_kept_and_left_out
from pipeline.sampling import Part
from pipeline.video.base import Size, View, scaled

if TYPE_CHECKING:
    import torch

    from pipeline.networks.actor_encoder import ActorEncoder

INCEPTION = HubWeights(
    "timm/inception_v3.tv_in1k",
    "393d84cc85c467d8fbc0dc81a65c04e87a32572c",
    "9c452c63a67fd03a38a78c401ba12d4be0e926df63c93403de3a29f6df20fefb",
)
SIDE = 224  # of the whole frame, by the paper's rule
LONGER_SIDE = 1280  # of the frame that people are cut out of
PAPERS_ACTORS, MOST_PLAYERS = 8, 24


def load_inception(extractor: Extractor, device: "torch.device") -> "ActorEncoder":
    from pipeline.networks.actor_encoder import ActorEncoder
    from pipeline.networks.checkpoints import Checkpoint
    from pipeline.networks.precision import Formats

    checkpoint = Checkpoint.read(extractor.weight_files()[0], "Inception-v3")
    return ActorEncoder(checkpoint, device, Formats.of(device, extractor.precision))


@dataclass(frozen=True)
class Actors(PeopleExtractor, KeyFrameExtractor):
    """Inception-v3 features of each player in each key frame: 1056 for each box. Finds and tracks them too."""

    kind = "actors"
    version = 3
    presets = {"logo": {**KeyFrameExtractor.presets["logo"], "people": "confident"}}  # noqa: RUF012

    people: Literal["players", "all", "confident"] = option(  # type: ignore[assignment]
        "players", "players leaves out spectators; confident is the paper's rule, which needs no tracks."
    )
    tracks: str = option("tracks", "NAME or NAME@KEY of the tracks to use.")
    max_actors: int | None = option(
        None, f"At most so many people. [default: {MOST_PLAYERS}; {PAPERS_ACTORS} if confident]", least=1, most=SLOTS
    )
    crops: bool = option(False, "Keep each person's whole 5x5 crop, 26,400 wide, in place of its mean.")
    weights: str | None = path_option(None, "timm's or torchvision's Inception-v3 weights, in place of the download.")

    @property
    def is_as_published(self) -> bool:
        return self.people == "confident"

    @property
    def slots(self) -> int:
        return self.max_actors or (PAPERS_ACTORS if self.is_as_published else MOST_PLAYERS)

    def upstreams(self) -> list[Upstream]:
        if not self.is_as_published:
            return [replace(self.tracks_upstream(self.asked_placement, any_boxes=True), made_as="actor-tracks")]
        return [Upstream("boxes", Boxes(precision=self.precision, **self.placement), Boxes.kind, self.asked_placement)]

    def beside(self, names: Mapping[str, str], given: Collection[str]) -> Self:
        """It takes the key frames of the group's measures, so that nobody is detected twice."""
        shares_key_frames = "group" in names and not names.keys() & {"boxes", "tracks"} and "boxes" not in given
        if shares_key_frames and not self.asked_placement:
            return replace(self, every=EVERY)
        return super().beside(names, given)

    def steps_among(self, upstream: StoredEntry, part: Part) -> np.ndarray:
        if self.is_as_published:
            return super().steps_among(upstream, part)
        return np.flatnonzero(upstream.read(["is_key_frame"])["is_key_frame"])

    def frame_view(self, size: Size) -> View:
        return View((SIDE, SIDE) if self.is_as_published else scaled(size, min(1, LONGER_SIDE / max(size))))

    def settings(self) -> dict[str, Any]:
        own = {"max_actors": self.slots, "region": parse_region(self.region), "crops": self.crops}
        return own | super().settings()

    def weight_files(self) -> list[Path]:
        return [own_file(self.weights) if self.weights else INCEPTION.fetch()]

    def load(self, device: "torch.device") -> Compute:
        return partial(self._confident if self.is_as_published else self._tracked, load_inception(self, device))

    def counts(self, arrays: Arrays) -> np.ndarray:
        return arrays["valid"].sum(axis=1) if self.is_as_published else arrays["verdicts"]

    def summary(self, counts: np.ndarray) -> str:
        return people_found(counts) if self.is_as_published else people_kept_and_left_out(counts)

    def _confident(self, encoder: "ActorEncoder", batch: Batch) -> Arrays:
        """The first boxes inside the region, cut from the maps of the whole frame."""
        wanted = batch.upstream["valid"] & inside(parse_region(self.region), batch.upstream["boxes"])
        chosen = self._first({"boxes": batch.upstream["boxes"]}, wanted, ranks=~wanted)
        features = encoder.encode(batch.frames[:, 0], chosen["boxes"], self.crops) * chosen["valid"][..., None]
        return {"features": half(features), **chosen}

    def _tracked(self, encoder: "ActorEncoder", batch: Batch) -> Arrays:
        """The tallest of the tracks' people, each cut out and enlarged on their own."""
        tracks = batch.upstream
        people = {"boxes": tracks["boxes"], "person": tracks["person"]}
        chosen = self._first(people, tracks["valid"], ranks=-heights(tracks["boxes"]) * tracks["valid"])
        features = encoder.encode_close_ups(batch.frames[:, 0], chosen["boxes"], chosen["valid"], self.crops)
        verdicts = tracks["verdicts"].copy()
        verdicts[:, Verdict.KEPT] = chosen["valid"].sum(axis=1)
        verdicts[:, Verdict.TOO_MANY] += tracks["valid"].sum(axis=1) - verdicts[:, Verdict.KEPT]
        return {"features": half(features), **chosen, "verdicts": verdicts}

    def _first(self, people: Arrays, wanted: np.ndarray, ranks: np.ndarray) -> Arrays:
        """Those of the lowest ranks, with `valid`. Empty slots are zero."""
        steps = np.arange(len(wanted))[:, None]
        order = np.argsort(ranks, axis=1, kind="stable")[:, : self.slots]
        valid = wanted[steps, order]
        chosen = {name: array[steps, order] for name, array in people.items()}
        for array in chosen.values():
            array[~valid] = 0
        return chosen | {"valid": valid}
